"""Datasets and loaders on object stores, also on ones that misbehave."""

import shutil

import numpy as np
import pytest

import tql
from tests import relay as faults
from tests.servers import PASSWORD, USER
from tests.storage import rich
from tests.storage.checking import objects_of, plain
from tests.storage.forking import FORKS, in_processes
from tests.storage.plain_reader import reachable_keys

pytestmark = [FORKS, pytest.mark.usefixtures("short_pauses")]

CHUNK = 32 << 10
ROWS = np.random.default_rng(0).random((160, 512))  # eight to a chunk


def create(place, rows=ROWS, **options):
    with tql.create(place.url, storage_options=place.options | options) as ds:
        ds.create_tensor("x", max_chunk_size=CHUNK)
        ds.extend({"x": rows})
    return ds


def opened(place, cache=None, **options):
    return tql.open(place.url, storage_options=place.options | options, cache=cache)


def batches_of(ds):
    """Without workers or memory, the loader fetches little ahead."""
    return (batch["x"].tobytes() for batch in ds.batches(8, shuffle=True, seed=1, num_workers=0, memory_budget=1))


def is_log_write(request):
    return request.method != "GET" and "refs/" in request.path + request.query.get("name", "")


@pytest.mark.slow
def test_the_whole_life_of_a_dataset(bucket, tmp_path, memory_url):
    ds, twin = rich.create(bucket.url, tmp_path, bucket.options), rich.create(memory_url, tmp_path)
    for each in (ds, twin):
        each.merge("side")
        each.delete_branch("side")
        each.rename_tensor("zstd", "packed")
        each.delete_tensor("lz4")
        each.commit()
        each.rechunk()
        each.delete_tag("first")
        assert each.expire("main") > 0 and each.gc(0).files
    ds = opened(bucket, cache={"memory": 1 << 20, "folder": tmp_path / "cache"})
    assert rich.values_of(ds) == rich.values_of(twin)
    assert rich.values_of(ds.load_view("chosen")) == rich.values_of(twin.load_view("chosen"))
    query = "SELECT label, COUNT(*) AS n, SUM(number) AS total GROUP BY label ORDER BY label"
    assert rich.values_of(ds.query(query)) == rich.values_of(twin.query(query))
    assert sorted(n for batch in ds.batches(50, shuffle=True, tensors=["sparse"]) for n in batch["sparse"] if n) == [
        n for n in twin["sparse"] if n
    ]
    assert set(objects := objects_of(bucket.url, bucket.options)) == reachable_keys(objects)
    assert ds.verify().files == len(objects)
    with pytest.raises(tql.StorageError, match="already exists"):
        tql.create(bucket.url, storage_options=bucket.options)
    twin.query("SELECT number LIMIT 3").materialize(bucket.url, overwrite=True, storage_options=bucket.options)
    assert rich.values_of(opened(bucket)) == {"number": plain(twin["number"][:3])}
    assert set(objects := objects_of(bucket.url, bucket.options)) == reachable_keys(objects)
    assert len(tql.create(bucket.url, overwrite=True, storage_options=bucket.options)) == len(opened(bucket)) == 0


@pytest.mark.parametrize("bucket", ["s3", "azure"], indirect=True)
@pytest.mark.parametrize("max_attempts", [1, 5])
def test_a_commit_whose_reply_is_dropped_succeeds_once(bucket, bucket_relay, max_attempts):
    ds = create(bucket_relay, [1], max_attempts=max_attempts)
    rule = bucket_relay.inject(faults.drop_reply, when=is_log_write)
    ds.append({"x": 2})
    if max_attempts == 1:
        with pytest.raises(tql.StorageError, match="connection broke"):
            ds.commit()
    assert ds.commit() == opened(bucket).commit_id
    assert (rule.hits, plain(opened(bucket)["x"][:]), len(ds.log())) == (1, [1, 2], 3)


def test_a_dropped_reply_is_recognised_after_another_writer_has_committed(s3, relay):
    ds, other = create(relay, [1]), opened(s3)

    def overtake(exchange):
        exchange.forward()
        with other:
            other.append({"x": 3})
        exchange.reset()

    relay.inject(overtake, when=is_log_write)
    with ds:
        ds.append({"x": 2})
    assert plain(opened(s3)["x"][:]) == [1, 2, 3]


def test_a_409_from_s3_is_tried_again(s3, relay):
    ds = create(relay, [1])
    relay.clear()
    relay.inject(faults.reply(409, "ConditionalRequestConflict"), when=is_log_write, times=2)
    with ds:
        ds.append({"x": 2})
    assert [each.status for each in relay.log if is_log_write(each)] == [409, 409, 200]
    assert (plain(opened(s3)["x"][:]), len(ds.log())) == ([1, 2], 3)


@pytest.mark.parametrize(("bucket", "statuses"), [("s3", [412, 200]), ("azure", [409, 201])], indirect=["bucket"])
def test_the_loser_of_a_race_commits_after_the_winner(bucket, bucket_relay, statuses):
    ds, other = create(bucket_relay, [1]), opened(bucket)

    def overtake(exchange):
        with other:
            other.append({"x": 2})
        exchange.send(*exchange.forward())

    bucket_relay.clear()
    bucket_relay.inject(overtake, when=is_log_write)
    with ds:
        ds.append({"x": 3})
    assert [each.status for each in bucket_relay.log if is_log_write(each)] == statuses
    assert plain(opened(bucket)["x"][:]) == [1, 2, 3]


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_a_commit_to_gcs_has_the_generation_precondition(bucket, bucket_relay):
    """The emulator ignores it, so the relay refuses the second write of a name in its stead."""
    names = set()

    def enforce(exchange):
        if (name := exchange.entry.query.get("name") or exchange.body.split(b'"')[3]) in names:
            return faults.reply(412, "conditionNotMet")(exchange)
        names.add(name)
        exchange.send(*exchange.forward())

    bucket_relay.inject(enforce, when=lambda request: request.is_conditional, times=None)
    create(bucket_relay, [1], single_writer=False)
    assert len([name for name in names if "refs/" in str(name)]) == len(opened(bucket).log()) == 2


def test_a_server_that_ignores_the_precondition_is_refused_unless_there_is_one_writer(s3, relay):
    create(s3, [1])
    before = objects_of(s3.url, s3.options)
    relay.inject(faults.ignore_precondition, method="PUT", times=None)
    with pytest.raises(tql.UnsupportedError, match="single_writer=True"):
        tql.create(f"{s3.url}/new", storage_options=relay.options)
    assert objects_of(s3.url, s3.options) == before
    with pytest.raises(tql.UnsupportedError, match="single_writer=True"), opened(relay) as ds:
        ds.append({"x": 2})
        ds.commit()
    assert not any(map(is_log_write, relay.log)) and plain(opened(relay)["x"][:]) == [1]
    with opened(relay, single_writer=True) as ds:
        ds.append({"x": 3})
    assert plain(opened(s3)["x"][:]) == [1, 3]


def test_each_fault_at_each_request_has_its_own_message_and_is_not_corruption(bucket_relay):
    def read():
        return opened(bucket_relay, max_attempts=2)["x"][0]

    create(bucket_relay, [7])
    bucket_relay.clear()
    assert read() == 7
    requests = len(bucket_relay.log)
    for fault, words in [
        (faults.reply(500), "the server failed"),
        (faults.reply(403, "AccessDenied"), "access is denied"),
        (faults.drop_request, "the connection broke"),
    ]:
        for nth in range(requests):
            bucket_relay.clear()
            bucket_relay.inject(fault, when=lambda _, nth=nth: len(bucket_relay.log) > nth, times=None)
            with pytest.raises(tql.StorageError, match=words) as caught:
                read()
            assert not isinstance(caught.value, tql.CorruptionError)


def test_a_missing_key_is_named_for_what_it_is(s3, relay):
    with pytest.raises(tql.StorageError, match=r"no dataset at .*: nothing is there"):
        opened(relay)
    ds = create(s3, [7])
    for key in ("dataset.json", f"commits/{ds.commit_id}", "chunks/"):
        relay.clear()
        relay.inject(faults.reply(404, "NoSuchKey"), path=key, times=None)
        with pytest.raises(tql.CorruptionError, match=f"{key}\\S* is missing"):
            opened(relay)["x"][0]


def test_a_network_fault_stops_verify_and_gc_and_is_no_damage(s3, relay):
    create(s3)
    before, ds = objects_of(s3.url, s3.options), opened(relay, max_attempts=2)
    relay.inject(faults.short_body, method="GET", path="/commits/", times=None)
    for call in (ds.verify, lambda: ds.gc(0)):
        with pytest.raises(tql.StorageError, match="connection broke") as caught:
            call()
        assert not isinstance(caught.value, tql.CorruptionError)
    assert before.items() <= objects_of(s3.url, s3.options).items()


def test_bytes_that_were_spoilt_on_their_way_are_not_kept(s3, relay, tmp_path):
    def spoil(exchange):
        status, headers, body = exchange.forward()
        exchange.send(status, headers, body[:-9] + bytes(9))

    create(s3)
    ds = opened(relay, cache={"memory": 1 << 20, "folder": tmp_path})
    relay.inject(spoil, path="/chunks/")
    with pytest.raises(tql.CorruptionError):
        ds["x"][7]
    assert (ds["x"][7] == ROWS[7]).all()


def test_a_flaky_server_gives_the_same_dataset_and_epoch(bucket, bucket_relay):
    rules = [
        bucket_relay.inject(faults.stall, method="GET", when=lambda request: "/chunks/" in request.path),
        bucket_relay.inject(faults.reply(503, "SlowDown"), share=0.1, times=None),
        bucket_relay.inject(faults.reset_in_body, method="GET", share=0.15, times=None),
        bucket_relay.inject(faults.drop_reply, share=0.1, times=None),
    ]
    create(bucket_relay)
    assert list(batches_of(opened(bucket_relay, timeout=1))) == list(batches_of(opened(bucket)))
    assert (opened(bucket_relay)["x"][:] == ROWS).all() and len(opened(bucket_relay).log()) == 2
    assert all(rule.hits for rule in rules)


def test_credentials_that_expire_in_mid_epoch_are_renewed(s3, relay, tmp_path, monkeypatch):
    expected, file = list(batches_of(create(s3, np.tile(ROWS, (4, 1))))), tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    profile = f"[job]\naws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n"
    # The server knows one user, so the relay tells the two sets of credentials by the region that they sign for.
    file.write_text(f"{profile}region = old-1\n")
    ds = tql.open(s3.url, storage_options={"endpoint_url": relay.options["endpoint_url"], "profile": "job"})
    found = [next(batches := batches_of(ds[:]))]
    file.write_text(f"{profile}region = new-1\n")
    rule = relay.inject(
        faults.reply(400, "ExpiredToken"),
        when=lambda request: "/old-1/" in request.headers["authorization"],
        times=None,
    )
    assert [*found, *batches] == expected and rule.hits


def test_four_processes_share_a_cache_of_two_chunks_that_is_wiped_in_mid_epoch(s3, tmp_path):
    create(s3)
    expected, folder = list(batches_of(opened(s3))), tmp_path / "cache"

    def read(number):
        found, was_used = [], False
        for _ in range(2):
            for step, batch in enumerate(batches_of(opened(s3, {"folder": folder, "disk": 2 * CHUNK + 4096}))):
                found.append(batch)
                if step % 8 == number:
                    was_used |= folder.exists()
                    shutil.rmtree(folder, ignore_errors=True)
        return found == expected * 2, was_used

    same, was_used = zip(*in_processes(read, 4), strict=True)
    assert all(same) and any(was_used)
