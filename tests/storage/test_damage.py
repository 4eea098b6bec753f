"""Damaged files give an error, never a wrong value."""

import re

import numpy as np
import pytest

import tql
from tests.storage import rich
from tests.storage.checking import contents, files_in, objects_of, plain, stored
from tests.storage.nested import unnested
from tests.storage.plain_reader import read_record
from tql.storage.providers import provider_for


def everything(url):
    ds = tql.open(url)
    return contents(ds), [tensor.shapes().tolist() for tensor in ds.tensors.values()], ds.log()


def fill(url):
    rng = np.random.default_rng(0)
    with tql.create(url) as ds:
        ds.create_tensor("images", htype="image", sample_compression="png")
        ds.create_tensor("numbers", max_chunk_size=64)
        ds.create_tensor("words")
        for row in range(17):
            image = rng.integers(256, size=(2, row + 1, 3))
            ds.append({"images": image if row % 4 else None, "numbers": rng.random(5), "words": ["a", "é"][: row % 3]})
    return everything(url)


def test_a_flipped_bit_anywhere_is_an_error(memory_url):
    rng, provider = np.random.default_rng(1), provider_for(memory_url)
    fill(memory_url)
    for key in provider.list():
        if key not in ("refs/999999999999", "newest"):  # which no reader needs
            data = provider.get(key)
            for position in [0, len(data) - 1, *rng.integers(len(data), size=12)]:
                flipped = bytes([data[position] ^ 1 << rng.integers(8)])
                provider.put(key, [data[:position], flipped, data[position + 1 :]])
                with pytest.raises(tql.CorruptionError):
                    everything(memory_url)
            provider.put(key, [data])


@pytest.mark.parametrize("damage", ["emptied", "halved", "lengthened", "zeroed", "deleted", "swapped"])
def test_a_spoilt_file_anywhere_is_an_error_that_names_it(tmp_path, damage):
    expected, files = fill(tmp_path), files_in(tmp_path)
    for path, data in files.items():
        others = [files[other] for other in path.parent.iterdir() if other != path and other in files]
        spoilt = {"emptied": b"", "halved": data[: len(data) // 2], "lengthened": data + b"\n"}
        spoilt |= {"zeroed": bytes(len(data)), "swapped": others[0] if others else b"{}"}
        path.unlink()
        if damage != "deleted":
            path.write_bytes(spoilt[damage])
        if path.name in ("999999999999", "newest"):
            assert everything(tmp_path) == expected
        else:
            with pytest.raises(tql.CorruptionError, match=path.name):
                everything(tmp_path)
        path.write_bytes(data)
    assert everything(tmp_path) == expected


@pytest.mark.parametrize("ragged", [False, True])
def test_only_rows_in_a_damaged_block_fail_however_they_are_chosen(tmp_path, ragged):
    samples = [np.full(3000 + ragged * (row % 5), float(row)) for row in range(30)]
    stored(tmp_path, samples)
    chunk = max(tmp_path.glob("tensors/*/chunks/*"), key=lambda path: path.stat().st_size)
    data = bytearray(chunk.read_bytes())
    data[data.rindex(np.float64(13).tobytes())] ^= 1
    chunk.write_bytes(data)
    tensor = tql.open(tmp_path)["x"]
    assert plain(tensor[[29, 0]]) == plain([samples[29], samples[0]])
    for rows in ((13, -1), np.s_[13, ::-1], 13, slice(None), slice(13, 14), [0, 13], [29, 13, 13], 13):
        with pytest.raises(tql.CorruptionError, match=f'tensor "x", rows 0 to 29: .*{chunk.name}'):
            tensor[rows]


@pytest.mark.parametrize("keep", [0, 0.5])
@pytest.mark.parametrize("victim", ["commit", "ref"])
def test_a_damaged_newest_version_names_the_way_back(tmp_path, victim, keep):
    behind, ds = stored(tmp_path, [1]), tql.open(tmp_path)
    ds.append({"x": 2})
    ds.commit()
    path = tmp_path / "commits" / ds.commit_id if victim == "commit" else min((tmp_path / "refs").iterdir())
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * keep)])
    for use in (behind.reset, lambda: tql.open(tmp_path)):
        with pytest.raises(tql.CorruptionError, match=f'version="{behind.commit_id}"') as caught:
            use()
    assert plain(tql.open(tmp_path, version=behind.commit_id)["x"][:]) == [1]
    for key in re.search(r"delete these from the dataset: (.*)\.", str(caught.value))[1].split(", "):
        (tmp_path / key).unlink()
    with tql.open(tmp_path) as repaired:
        repaired.append({"x": 3})
    with ds:  # from before the repair: it must not overwrite what was committed since
        ds.append({"x": 4})
    assert plain(tql.open(tmp_path)["x"][:]) == [1, 3, 4]


def test_a_commit_does_not_vanish_into_the_gap_of_a_lost_entry(tmp_path):
    behind, ds = stored(tmp_path, [1]), tql.open(tmp_path)
    old_hint = (tmp_path / "newest").read_bytes()
    for value in (2, 3):
        with ds:
            ds.append({"x": value})
    (tmp_path / "newest").write_bytes(old_hint)
    sorted((tmp_path / "refs").iterdir())[1].unlink()
    with behind:
        behind.append({"x": 4})
    assert plain(tql.open(tmp_path)["x"][:]) == [1, 2, 3, 4]


def flipped(data, position, bit=0):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position:][1:]


def test_an_old_hint_that_leads_to_a_damaged_old_entry_bars_nothing(tmp_path):
    ds = stored(tmp_path, [1])
    old_hint, old_entry = (tmp_path / "newest").read_bytes(), min((tmp_path / "refs").iterdir())
    with ds:
        ds.append({"x": 2})
    (tmp_path / "newest").write_bytes(old_hint)
    old_entry.write_bytes(b"")
    assert plain(tql.open(tmp_path)["x"][:]) == [1, 2]
    with pytest.raises(tql.CorruptionError, match=old_entry.name):
        ds.verify()


@pytest.mark.parametrize("cache", [None, 1 << 20])
def test_a_handle_reads_a_file_again_once_it_is_restored(memory_url, cache):
    stored(memory_url, [0.5, 1.5])
    provider, tensor = provider_for(memory_url), tql.open(memory_url, cache=cache)["x"]
    [(key, data)] = [each for each in objects_of(memory_url).items() if "/chunks/" in each[0]]
    provider.put(key, [flipped(data, -1)])
    with pytest.raises(tql.CorruptionError):
        tensor[:]
    provider.put(key, [data])
    assert plain(tensor[:]) == [0.5, 1.5]


@pytest.mark.parametrize("damage", ["deleted", "flipped"])
@pytest.mark.parametrize(("commit", "rows"), [(0, "rows 0 to 2, 4 to 88, 90 to 98"), (1, "rows 3, 89")])
def test_verify_names_the_rows_of_a_chunk_that_updates_have_scattered(memory_url, damage, commit, rows):
    ds, provider = stored(memory_url, np.arange(100.0)), provider_for(memory_url)
    chunks = [key for key in provider.list() if "/chunks/" in key]
    with ds:
        ds["x"][4] = ds["x"][90] = -1
    [key] = {key for key in provider.list() if "/chunks/" in key} - set(chunks) if commit else chunks
    with ds:
        ds.delete(0)
    provider.delete(key) if damage == "deleted" else provider.put(key, [flipped(provider.get(key), -1)])
    with pytest.raises(tql.CorruptionError, match=f'tensor "x", {rows} \\(commit {ds.commit_id}\\): .*{key}'):
        ds.verify()
    for read in (lambda ds: ds["x"][:], lambda ds: list(ds.batches(7)), lambda ds: ds.query("SELECT SUM(x)")[0]):
        with pytest.raises(tql.CorruptionError, match=key):
            read(tql.open(memory_url))


def columns_in(url):
    """Each column of each version, by the commit's id and the column's name."""
    ds = tql.open(url)
    views = {each.commit_id: each for each in (ds, tql.open(url, version="side"), tql.open(url, version="first"))}
    views["chosen"] = ds.load_view("chosen")
    columns = {(label, name): view[name] for label, view in views.items() for name in view.columns}
    return columns | {("small", "photo"): ds["photo"].downsampled(2)}


def seen_in(tensor):
    return unnested(tensor.numpy(aslist=True)), tensor.shapes().tolist()


def rows_named(text):
    spans = re.findall(r"(\d+)(?: to (\d+))?", text.rpartition("row")[2])
    return {row for first, last in spans for row in range(int(first), int(last or first) + 1)}


@pytest.mark.parametrize("half", [0, 1])
@pytest.mark.slow
def test_random_bit_flips_give_no_wrong_value_and_verify_places_them(memory_url, tmp_path, half):
    rng, provider, ds = np.random.default_rng(half), provider_for(memory_url), rich.create(memory_url, tmp_path)
    expected = {place: seen_in(tensor) for place, tensor in columns_in(memory_url).items()}
    objects, failed_reads = objects_of(memory_url), 0
    keys, commit = list(objects), read_record(objects[f"commits/{ds.commit_id}"])
    names = {each["spec"]["id"]: each["spec"]["name"] for each in commit["tensors"] if not each["spec"]["hidden"]}
    assert 100 < len(keys) <= 200
    for key in [*keys[half::2], *rng.choice(keys, 100)][:100]:
        provider.put(key, [flipped(objects[key], rng.integers(len(objects[key])), rng.integers(8))])
        # To save time, a file of one tensor or of its companions is tried on that tensor alone.
        owner = names.get(key.removeprefix("tensors/")[:24])
        failed = assert_no_wrong_value(memory_url, {at: expected[at] for at in expected if owner in (at[1], None)}, key)
        failed_reads += bool(failed)
        if key == "newest":  # a power cut may spoil it, so that is no damage
            assert ds.verify() and not failed
        else:
            assert_placed(ds, key, failed)
        provider.put(key, [objects[key]])
    assert failed_reads > 50 and ds.verify().files == len(objects) - 1


def assert_no_wrong_value(url, expected, key):
    """Returns the rows that fail in each column, among the first few."""
    try:
        columns = columns_in(url)
    except tql.CorruptionError as error:
        assert key in str(error)
        return {}
    failed = {}
    for place in expected:
        try:
            assert seen_in(tensor := columns[place]) == expected[place], (key, place)
        except tql.CorruptionError as error:
            assert key in str(error)
            failed[place] = set()
            for row, sample in enumerate(expected[place][0][:12]):
                try:
                    assert unnested(tensor[row]) == sample, (key, place, row)
                except tql.CorruptionError:
                    failed[place].add(row)
    return failed


def assert_placed(ds, key, failed):
    with pytest.raises(tql.CorruptionError, match="has 1 damaged") as caught:
        ds.verify()
    line = caught.value.message.splitlines()[1]
    assert key in line
    if key.startswith("tensors/"):
        name, rows, label = re.match(r'  tensor "(.+?)", (.*?rows?.*?) \((?:commit )?(.+?)\): ', line).groups()
        if not name.startswith("_tql/"):
            assert {column for _, column in failed} <= {name}
            assert failed.get((label, name), set()) <= rows_named(rows), line  # the bit may be a deleted row's
