"""What merges and rebases do where two sides meet: the cases and their messages. The state machine has the rest."""

import numpy as np
import pytest

import tql
from tests.storage.checking import contents, plain, stored
from tql.storage.providers import provider_for
from tql.storage.writing.rechunking import rechunked


def forked(url, ours, theirs, values=(0, 1, 2, 3), **options):
    """A handle on main, after each function has changed one of the branches main and side."""
    ds = stored(url, list(values), **options)
    ds.checkout("side", create=True)
    with ds:
        theirs(ds)
    ds.checkout("main")
    with ds:
        ours(ds)
    return ds


def setting(row, value, name="x"):
    return lambda ds: ds[name].__setitem__(row, value)


def deleting(row):
    return lambda ds: ds.delete(row)


def both(*changes):
    return lambda ds: [change(ds) for change in changes]


def rechunking(ds):
    ds.rechunk()


CONFLICTS = [
    (setting(1, 10), setting(1, 20), 'both changed "x" in row 1', [0, 10, 2, 3], [0, 20, 2, 3]),
    (setting(1, None), setting(1, 20), 'both changed "x" in row 1', [0, None, 2, 3], [0, 20, 2, 3]),
    (setting(1, 10), deleting(1), 'deleted: row 1, in "x"', [0, 10, 2, 3], [0, 2, 3]),
    (deleting(1), setting(1, 20), 'deleted: row 1, in "x"', [0, 2, 3], [0, 2, 3, 20]),
    (both(deleting(0), setting(1, 10), rechunking), setting(2, 20), 'both changed "x"', [1, 10, 3], [1, 20, 3]),
    (both(deleting(1), rechunking), setting(1, 20), 'deleted: row 1, in "x"', [0, 2, 3], [0, 2, 3, 20]),
    (lambda ds: ds.delete_tensor("x"), setting(1, 20), 'deleted: the tensor "x"', None, [0, 20, 2, 3]),
    (lambda ds: ds.append({"x": 4}), lambda ds: ds.delete_tensor("x"), 'the tensor "x"', [0, 1, 2, 3, 4], None),
]


@pytest.mark.parametrize("policy", ["ours", "theirs"])
@pytest.mark.parametrize(("ours", "theirs", "message", "if_ours", "if_theirs"), CONFLICTS)
def test_a_conflict_has_no_silent_winner(memory_url, ours, theirs, message, if_ours, if_theirs, policy):
    ds = forked(memory_url, ours, theirs)
    before = ds.commit_id, contents(ds)
    with pytest.raises(tql.ConflictError, match=f'"side" conflicts with "main": .*{message}.*\n.*conflict_resolution'):
        ds.merge("side")
    assert (tql.open(memory_url).commit_id, contents(ds)) == before
    merge = ds.merge("side", conflict_resolution=policy)
    assert (plain(ds["x"][:]) if ds.columns else None) == (if_ours if policy == "ours" else if_theirs)
    assert ds.log()[0].parents == (before[0], ds.branches["side"]) and ds.merge("side") == merge


@pytest.mark.parametrize(
    ("first", "second", "message"), [case[:3] for case in CONFLICTS] + [(setting(1, 9), setting(1, 9), "both")]
)
def test_transactions_conflict_where_branches_do_and_on_equal_values_too(memory_url, first, second, message):
    winner, loser = stored(memory_url, [0, 1, 2, 3]), tql.open(memory_url)
    second(loser)
    with winner:
        first(winner)
    staged = contents(loser)
    with pytest.raises(tql.ConflictError, match=f"this commit conflicts with another writer's commit: .*{message}"):
        loser.commit()
    assert contents(loser) == staged and contents(tql.open(memory_url)) == contents(winner)
    loser.checkout("kept", create=True)
    loser.commit()
    assert contents(tql.open(memory_url, version="kept")) == staged


def test_rows_that_were_assigned_past_the_end_are_never_moved_by_a_rebase(memory_url):
    stored(memory_url, [0])
    first, second, third = (tql.open(memory_url, strict=False) for _ in range(3))
    first["x"][0], second["x"][2], third["x"][3] = 10, 12, 13
    first.commit()
    second.commit()
    with pytest.raises(tql.ConflictError, match="assigns past the end"):
        third.commit()
    third.reset()
    assert plain(third["x"][:]) == [10, None, 12]


def test_edits_follow_their_rows_and_tensors_through_deletes_renames_and_rechunking(memory_url):
    ours = both(deleting(0), lambda ds: ds.rename_tensor("x", "y"), setting(0, 9, "y"), rechunking)
    ds = forked(memory_url, ours, both(setting(1, 9), setting(3, 30), deleting([0, 2]), lambda ds: ds.append({"x": 4})))
    ds.merge("side")
    assert ds.columns == ["y"] and plain(ds["y"][:]) == [9, 30, 4]
    expected = 'renamed tensor "x" to "y"\nadded row 2\ndeleted 2 rows (0, 2)\nupdated "y" in 2 rows (0 to 1)'
    assert repr(ds.diff("main~2")) == expected


def test_class_ids_are_renumbered_by_name(memory_url):
    ours, theirs = (both(lambda ds, a=a: ds.append({"x": a}), setting(0, "cow")) for a in ("ant", "bee"))
    ds = forked(memory_url, ours, theirs, ["dog"], htype="class_label")
    ds.merge("side")
    assert list(ds.query("SELECT CLASS_NAME(x) AS x")["x"][:]) == ["cow", "ant", "bee"]
    assert not ds.diff("side").updated_rows


@pytest.mark.parametrize("policy", [None, "ours", "theirs"])
@pytest.mark.parametrize(("ours", "theirs", "what"), [(1, 0.5, "dtype"), (1, [1], "number of axes")])
def test_no_policy_settles_diverging_types(memory_url, ours, theirs, what, policy):
    ds = forked(memory_url, setting(0, ours), setting(1, theirs), [None, None])
    with pytest.raises(tql.ConflictError, match=f'define the tensor "x" differently \\(its {what} is'):
        ds.merge("side", policy)


def creating(row, sample, **options):
    return both(lambda ds: ds.create_tensor("new", **options), setting(row, sample, "new"))


OPTIONS = [
    ("image", np.ones((4, 4, 3), np.uint8), "downsample", 2),
    ("audio", [0.5], "sample_rate", 8000),
    ("segment_mask", [[1]], "ignore_index", 255),
    ("keypoints", [[1, 2]], "keypoint_names", ["nose"]),
    ("keypoints", [[1, 2]], "connections", [[0, 0]]),
]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("htype", "sample", "option", "value"), OPTIONS)
def test_an_option_that_was_left_out_is_open_only_until_a_sample(memory_url, htype, sample, option, value, order):
    stating = creating(0, sample, htype=htype, **{option: value})
    ds = forked(memory_url, *[stating, creating(1, sample, htype=htype)][::order])
    with pytest.raises(tql.ConflictError, match=f'define the tensor "new" differently \\(its {option} is'):
        ds.merge("side", "theirs")
    ds = forked(memory_url, *[stating, creating(1, None, htype=htype)][::order])
    ds.merge("side")
    assert ds._transaction.draft.specs["new"].options[option] is not None and ds["new"][0] is not None


@pytest.mark.parametrize(
    ("htype", "first", "second"),
    [("sequence", [np.ones(2)], [np.ones(2), np.ones(3)]), ("sequence[embedding]", [], [np.ones(2)])],
)
def test_options_that_samples_settle_do_not_conflict(memory_url, htype, first, second):
    ds = forked(memory_url, setting(1, first), setting(2, second), [first, None, None], htype=htype)
    ds.merge("side")
    assert [len(sample) for sample in ds["x"]] == [len(first), len(first), len(second)]


def test_tensors_created_under_one_name_are_one_from_then_on(memory_url):
    def adding(row):
        return both(lambda ds: ds.create_tensor("new"), setting(row, [row], "new"))

    ds = forked(memory_url, adding(0), adding(1))
    ds.merge("side")
    with tql.open(memory_url, version="side") as side:
        side["new"][1:3] = [[10], [20, 30]]
    ds.merge("side")
    side.merge("main")
    assert plain(ds["new"][:]) == plain(side["new"][:]) == [[0], [10], [20, 30], None]


def test_a_merge_shares_their_chunks_and_reads_no_sample(memory_url):
    rng = np.random.default_rng(0)
    column, more = rng.random((400, 1000)), rng.random((300, 1000))

    def theirs(ds):
        ds.create_tensor("e")
        ds["e"][:] = column
        ds.extend({"e": more})

    forked(memory_url, both(lambda ds: ds.append({"x": -1}), setting(5, -5)), theirs, range(400))
    size, ds = sum(each.size for each in provider_for(memory_url).objects()), tql.open(memory_url)
    ds.merge("side")
    assert ds.diff("side").added_rows.tolist() == [400] and ds.io_stats().bytes_read < 50_000
    assert sum(each.size for each in provider_for(memory_url).objects()) - size < 20_000
    assert plain(ds["e"][:]) == [*column.tolist(), None, *more.tolist()]


def crossed(url, ours, theirs, policies=(None, None)):
    """Each branch has merged the other as it was, so they have two newest common ancestors."""
    ds, side = forked(url, ours, theirs), tql.open(url, version="side")
    ds.tag("before")
    ds.merge("side", policies[0])
    side.merge("before", policies[1])
    return ds, side


def test_after_merges_that_crossed_both_ancestors_count(memory_url):
    ds, side = crossed(memory_url, both(setting(0, 10), lambda ds: ds.append({"x": 4})), setting(1, 11))
    with ds, side:
        ds["x"][1], side["x"][0] = 1, 0  # each undoes what the other began with
        side.delete(4)
    ds.merge("side")
    assert plain(ds["x"][:]) == [0, 1, 2, 3]


@pytest.mark.parametrize("policy", ["ours", "theirs"])
def test_a_conflict_that_each_side_settled_its_own_way_is_still_one(memory_url, policy):
    ds, side = crossed(memory_url, setting(0, 10), setting(0, 20), ("ours", "ours"))
    with ds, side:
        ds["x"][1], side["x"][2] = 11, 22
    with pytest.raises(tql.ConflictError, match=r'its own way \(updated "x" in row 0\)'):
        ds.merge("side")
    ds.merge("side", policy)
    assert plain(ds["x"][:]) == [10 if policy == "ours" else 20, 11, 22, 3]


def test_a_conflict_that_both_sides_settled_alike_is_none(memory_url):
    ds, _ = crossed(memory_url, setting(0, 10), setting(0, 20), ("ours", "theirs"))
    ds.merge("side")
    assert plain(ds["x"][:]) == [10, 1, 2, 3]


def test_rechunking_survives_a_commit_that_lands_meanwhile(memory_url, monkeypatch):
    with stored(memory_url, range(10)) as ds:
        ds.delete([0, 4])

    def interrupted(*arguments):
        with tql.open(memory_url) as other:
            both(setting(0, -1), deleting(1), lambda ds: ds.append({"x": 10}))(other)
        return rechunked(*arguments)

    monkeypatch.setattr("tql.handles.dataset.rechunked", interrupted)
    ds.rechunk()
    assert plain(ds["x"][:]) == [-1, 3, 5, 6, 7, 8, 9, 10]
    assert ds._transaction.head.commit.version.positions == 9
