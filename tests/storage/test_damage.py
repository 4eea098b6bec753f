"""Damaged files give an error, never a wrong value."""

import re

import numpy as np
import pytest

import tql
from tests.storage.checking import contents, files_in, plain, stored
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
        if key != "refs/999999999999":  # an older entry of the log, which no reader needs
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
        # Without its newest entry the log is whole, and one commit shorter.
        if path.name == "999999999999" or (path.parent.name, damage) == ("refs", "deleted"):
            continue
        spoilt = {"emptied": b"", "halved": data[: len(data) // 2], "lengthened": data + b"\n"}
        spoilt |= {"zeroed": bytes(len(data)), "swapped": others[0] if others else b"{}"}
        path.unlink()
        if damage != "deleted":
            path.write_bytes(spoilt[damage])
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
    (tmp_path / re.search(r"delete (refs/\d+)", str(caught.value))[1]).unlink()
    with tql.open(tmp_path) as repaired:
        repaired.append({"x": 3})
    with ds:  # from before the repair: it must not overwrite what was committed since
        ds.append({"x": 4})
    assert plain(tql.open(tmp_path)["x"][:]) == [1, 3, 4]


def test_a_commit_does_not_vanish_into_the_gap_of_a_lost_entry(tmp_path):
    behind, ds = stored(tmp_path, [1]), tql.open(tmp_path)
    for value in (2, 3):
        with ds:
            ds.append({"x": value})
    sorted((tmp_path / "refs").iterdir())[1].unlink()
    with behind:
        behind.append({"x": 4})
    assert plain(tql.open(tmp_path)["x"][:]) == [1, 2, 3, 4]
