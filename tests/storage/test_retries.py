"""Faults between the providers and real servers, injected by a relay."""

import pickle
import random
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import tql
from tests import relay as faults
from tests.servers import BUCKET, PASSWORD, USER, free_port
from tql.storage.errors import StorageError
from tql.storage.providers import provider_for
from tql.storage.providers.faults import pause_after
from tql.storage.providers.provider import UNFINISHED, MissingObjectError

pytestmark = pytest.mark.usefixtures("short_pauses")

DATA = random.Random(0).randbytes(200_000)
BUSY = faults.reply(503, "SlowDown")


def through(relay, **options):
    return provider_for(relay.url, relay.options | options)


def failure_of(call, *arguments):
    """The message of an error that must be neither a missing object nor corruption."""
    with pytest.raises(StorageError) as caught:
        call(*arguments)
    assert type(caught.value) is StorageError
    return str(caught.value)


@pytest.mark.parametrize("fault", [faults.reset_in_body, faults.short_body, faults.stall], ids=lambda f: f.__name__)
def test_a_body_that_breaks_off_is_read_again(bucket_relay, fault):
    provider = through(bucket_relay, timeout=0.5)
    provider.put("a/key", [DATA])
    rule = bucket_relay.inject(fault, method="GET")
    assert provider.get("a/key", 10, 150_000) == DATA[10:150_000]
    listing_rule = bucket_relay.inject(fault, method="GET")
    assert list(provider.list("a")) == ["a/key"]
    assert rule.hits == listing_rule.hits == 1


def test_every_call_outlasts_errors_and_resets(bucket_relay):
    provider = through(bucket_relay)
    calls = [
        (lambda: provider.put("key", [DATA]), None),
        (lambda: provider.get("key"), DATA),
        (lambda: provider.size("key"), len(DATA)),
        (lambda: provider.put_if_absent("key", [b"other"]), False),
        (lambda: list(provider.list()), ["key"]),
        (lambda: provider.delete("key"), None),
        (lambda: provider.put_if_absent("key", [b"other"]), True),
    ]
    for call, expected in calls:
        rules = [bucket_relay.inject(each) for each in (BUSY, faults.reply(500), faults.reply(429, "TooMany"))]
        rules.append(bucket_relay.inject(faults.drop_request))
        assert call() == expected
        assert [rule.hits for rule in rules] == [1, 1, 1, 1]


def test_threads_get_the_same_bytes_from_a_flaky_server(relay):
    provider = through(relay)
    rules = [relay.inject(each, times=None, share=0.1) for each in (BUSY, faults.reset_in_body, faults.drop_reply)]

    def write_and_read(number):
        provider.put(f"{number}", [DATA[number:]])
        return provider.get(f"{number}", 5, 100_000) == DATA[number:][5:100_000]

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(write_and_read, range(40)))
    assert all(rule.hits for rule in rules)


def test_each_lasting_fault_has_its_own_message_and_number_of_attempts(bucket_relay):
    provider = through(bucket_relay, max_attempts=4)
    cases = [
        (faults.reply(500), "the server failed (HTTP 500", 4),
        (BUSY, "the server is busy or unavailable (HTTP 503", 4),
        (faults.reply(403, "AccessDenied"), "access is denied (HTTP 403", 2),
        (faults.reply(400, "Odd", "no such luck"), "the request was refused (HTTP 400", 1),
        (faults.drop_request, "the connection broke or stalled", 4),
    ]
    for fault, words, attempts in cases:
        bucket_relay.clear()
        bucket_relay.inject(fault, times=None)
        assert failure_of(provider.get, "key").startswith(f"cannot read {provider.url}/key: {words}")
        assert len(bucket_relay.log) == attempts
        assert words in failure_of(provider.put, "key", [b"x"])
        assert words in failure_of(provider.put_if_absent, "key", [b"x"])
        assert words in failure_of(next, provider.objects())
        assert words in failure_of(provider.delete, "key")


def test_a_body_that_never_arrives_whole_is_an_error_and_not_a_short_read(relay):
    provider = through(relay, max_attempts=2)
    provider.put("key", [DATA])
    relay.inject(faults.short_body, times=None)
    assert "the connection broke" in failure_of(provider.get, "key", 0, 999_999)


def test_a_missing_bucket_is_not_a_missing_key(bucket_relay):
    provider = provider_for(bucket_relay.url.replace(BUCKET, "absent"), bucket_relay.options)
    assert "the bucket does not exist" in failure_of(next, provider.objects("refs"))
    assert "the bucket does not exist" in failure_of(provider.put, "key", [b"x"])
    if provider.url.startswith("gs"):  # the emulator's 404 has no words, so it is given those of GCS
        words = b'{"error": {"code": 404, "message": "The specified bucket does not exist."}}'
        bucket_relay.inject(lambda exchange: exchange.send(404, [], words), times=None)
    assert "the bucket does not exist" in failure_of(provider.get, "key")
    assert "the bucket does not exist" in failure_of(provider.size, "key")


def test_an_endpoint_that_is_down_is_reported_soon(bucket):
    provider = provider_for(bucket.url, bucket.options | {"endpoint_url": f"http://127.0.0.1:{free_port()}"})
    assert "cannot be reached (Connection refused, after 3 attempts)" in failure_of(provider.get, "key")


def test_an_endpoint_that_has_answered_gets_every_attempt(relay):
    provider = through(relay, max_attempts=6)
    provider.put("key", [b"x"])
    relay.close()
    assert "after 6 attempts" in failure_of(provider.get, "key")


def test_a_web_page_is_not_an_empty_listing(relay):
    relay.inject(lambda exchange: exchange.send(200, [], b"<html><body>Sign in</body></html>"))
    assert "not an S3 listing" in failure_of(next, through(relay).objects())


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_a_range_past_the_end_is_empty_on_gcs_too(bucket_relay):
    bucket_relay.inject(faults.reply(416))  # as GCS answers; the emulator does not
    assert through(bucket_relay).get("key", 50, 60) == b""


def test_pauses_grow_to_a_limit_and_differ(monkeypatch):
    monkeypatch.undo()
    state = random.getstate()
    assert 0.05 <= pause_after(1) <= 0.1 and 0.4 <= pause_after(4) <= 0.8 and 5 <= pause_after(5000) <= 10
    assert pause_after(3) != pause_after(3)
    assert random.getstate() == state


def test_a_conflict_on_s3_is_tried_again(relay):
    rule = relay.inject(faults.reply(409, "ConditionalRequestConflict"), path="refs/1")
    assert through(relay).put_if_absent("refs/1", [b"mine"])
    assert [each.status for each in relay.log if "refs/1" in each.path] == [409, 200]
    rule.times = None
    assert "HTTP 409" in failure_of(through(relay).put_if_absent, "refs/1", [b"mine"])


@pytest.mark.parametrize("bucket", ["azure"], indirect=True)
def test_a_conflict_on_azure_means_that_it_exists_only_if_it_says_so(bucket_relay):
    provider = through(bucket_relay)
    assert provider.put_if_absent("key", [b"1"]) and not provider.put_if_absent("key", [b"2"])
    assert bucket_relay.log[-1].status == 409
    bucket_relay.inject(faults.reply(409, "ContainerBeingDeleted"))
    assert "ContainerBeingDeleted" in failure_of(provider.put_if_absent, "other", [b"1"])


@pytest.mark.parametrize("bucket", ["gcs"], indirect=True)
def test_gcs_is_sent_its_generation_precondition(bucket_relay):
    # The emulator ignores it, so the relay plays that part.
    provider = through(bucket_relay, single_writer=False)
    bucket_relay.inject(lambda exchange: exchange.send(*exchange.forward()), method="POST")
    bucket_relay.inject(faults.reply(412), method="POST")
    assert provider.put_if_absent("refs/1", [b"1"])
    bucket_relay.inject(faults.reply(412), method="POST")
    assert not provider.put_if_absent("refs/1", [b"2"])
    provider.put("other", [b"3"])
    writes = [each.query.get("ifGenerationMatch") for each in bucket_relay.log if each.method == "POST"]
    assert writes == ["0", "0", "0", "0", None]
    assert provider.get("refs/1") == b"1"


@pytest.mark.parametrize("bucket", ["s3", "azure"], indirect=True)
def test_a_conditional_put_whose_reply_is_lost_is_applied_once(bucket_relay):
    provider = through(bucket_relay)
    rules = [bucket_relay.inject(faults.drop_reply, method="PUT", path=path) for path in (UNFINISHED, "refs/1")]
    assert not provider.put_if_absent("refs/1", [b"mine"])
    assert provider.get("refs/1") == b"mine"
    assert [each.key for each in provider.objects()] == ["refs/1"]
    assert [rule.hits for rule in rules] == [1, 1]


@pytest.mark.parametrize("fault", [faults.ignore_precondition, faults.reply(501, "NotImplemented")])
def test_a_server_without_conditional_writes_is_refused_unless_there_is_one_writer(relay, fault):
    relay.inject(fault, when=lambda request: request.is_conditional, times=None)
    provider = through(relay)
    for _ in range(2):
        with pytest.raises(tql.UnsupportedError, match="single_writer=True"):
            provider.put_if_absent("refs/1", [b"1"])
    assert list(provider.objects()) == []
    alone = through(relay, single_writer=True)
    assert alone.put_if_absent("refs/1", [b"1"]) and not alone.put_if_absent("refs/1", [b"2"])
    assert provider.get("refs/1") == b"1"


def test_the_gcs_emulator_is_found_to_ignore_preconditions(gcs_server):
    bucket = gcs_server.new_bucket()
    with pytest.raises(tql.UnsupportedError, match="does not enforce conditional writes"):
        provider_for(bucket.url, bucket.options | {"single_writer": False}).put_if_absent("key", [b"1"])


def test_a_server_is_tested_once_in_a_process_and_never_by_a_reader(relay):
    provider = through(relay)
    with pytest.raises(MissingObjectError):
        provider.get("key")
    assert [each.method for each in relay.log] == ["GET"]
    relay.inject(faults.reply(403, "AccessDenied"), method="DELETE", times=None)
    assert provider.put_if_absent("refs/2", [b"1"])
    relay.clear()
    assert pickle.loads(pickle.dumps(provider)).put_if_absent("refs/1", [b"1"])
    assert len(relay.log) == 1
    assert list(provider.list()) == ["refs/1", "refs/2"]


@pytest.mark.parametrize("refusal", [faults.reply(400, "ExpiredToken"), faults.reply(403, "InvalidAccessKeyId")])
def test_credentials_that_expire_are_looked_up_again(relay, refusal, tmp_path, monkeypatch):
    file = tmp_path / "credentials"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(file))
    file.write_text("[job]\naws_access_key_id = old-user\naws_secret_access_key = old-password\n")
    provider = provider_for(relay.url, {"endpoint_url": relay.options["endpoint_url"], "profile": "job"})

    def is_old(request):
        return "old-user" in request.headers["authorization"]

    relay.inject(lambda exchange: exchange.send(200, [], b"before"), when=is_old)
    relay.inject(refusal, when=is_old, times=None)
    assert provider.get("key") == b"before"
    through(relay).put("key", [b"after"])
    file.write_text(f"[job]\naws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n")
    assert provider.get("key") == b"after"
    assert [is_old(each) for each in relay.log if each.method == "GET"] == [True, True, False]


def test_credentials_that_cannot_be_renewed_are_said_to_have_expired(relay):
    relay.inject(faults.reply(400, "ExpiredToken"), times=None)
    assert "the credentials have expired" in failure_of(through(relay, max_attempts=2).get, "key")


def test_no_error_shows_a_credential(bucket_relay):
    options = bucket_relay.options | {"max_attempts": 1}
    if options.pop("account_key", None):
        options["sas_token"] = "sv=2024&sig=dummy-signature"  # it travels in each request's URL
    secrets = [PASSWORD, "dummy-token", "dummy-signature"]
    quoted = " ".join(value for value in options.values() if isinstance(value, str))
    provider = provider_for(bucket_relay.url, options)
    for fault in (faults.reply(400, "Odd", quoted.replace("&", "&amp;")), faults.reply(403, "No"), faults.drop_request):
        bucket_relay.inject(fault)
        with pytest.raises(StorageError) as caught:
            provider.get("key")
        shown = "".join(traceback.format_exception(caught.value)) + repr(provider) + repr(vars(provider))
        assert [secret for secret in secrets if secret in shown] == []
        assert caught.value.__context__.__context__ is None
