"""Two handles write, commit, branch, merge, re-chunk and clean up at random, beside a model made of dicts."""

import itertools
import os
import uuid
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import tql
from tests.storage import version_model as model
from tests.storage.plain_reader import reachable_keys, read_dataset
from tql.storage.index import tree
from tql.storage.providers import provider_for
from tql.storage.writing import defragmenting, draft, tensor_edits

# A tensor's first letter says what it holds. Some of the images and grids are large enough to be tiled.
DEFINITIONS = {
    "n": {"dtype": "int64", "max_chunk_size": 64},
    "v": {"dtype": "float32", "max_chunk_size": 256, "chunk_compression": "lz4"},
    "l": {"htype": "class_label"},
    "s": {"htype": "text", "max_chunk_size": 512},
    "i": {"htype": "image", "sample_compression": "png", "max_chunk_size": 2048},
    "g": {"dtype": "uint16", "max_chunk_size": 1024, "chunk_compression": "zstd"},
}
NAMES = [f"{letter}{number}" for letter in DEFINITIONS for number in (0, 1)]
SEEDS = st.integers(0, 2**32).map(np.random.default_rng)
WHO = st.sampled_from([0, 0, 1])
EXAMPLES = int(os.environ.get("TQL_TEST_EXAMPLES", "40"))


def random_value(rng, name):
    """In the model's form: an array is its dtype, shape and bytes. Few values, so that two sides often agree."""
    if rng.random() < 0.15:
        return None
    match name[0]:
        case "n":
            return int(rng.choice([0, 1, 2, -1, 200, -300, 2**40], p=[0.3, 0.3, 0.2, 0.07, 0.07, 0.03, 0.03]))
        case "l" | "s":
            return str(rng.choice(["ant", "bee", "cow", "dog", ""]))
        case "v":
            return contiguous(rng.choice(np.float32([0, 1, np.nan]), rng.integers(3)))
    side = rng.choice([1, 2, 50], p=[0.45, 0.45, 0.1])
    dtype, shape = ("uint8", (side, side + 1, 3)) if name[0] == "i" else ("uint16", (side, side + 1))
    return contiguous((np.arange(np.prod(shape)).reshape(shape) * rng.integers(1, 3)).astype(dtype))


def contiguous(sample):
    if isinstance(sample, np.ndarray) and sample.ndim:
        return sample.dtype.name, sample.shape, sample.tobytes()
    return sample.item() if isinstance(sample, np.generic | np.ndarray) else sample


def thawed(value):
    return np.frombuffer(value[2], value[0]).reshape(value[1]).copy() if isinstance(value, tuple) else value


def columns_of(table):
    columns = {}
    for name in table.columns:
        samples, classes = map(contiguous, table[name].numpy(aslist=True)), table[name].class_names
        columns[name] = [classes[sample] if classes and sample is not None else sample for sample in samples]
    return columns


def pick(rng, items):
    items = list(items)
    return items[rng.integers(len(items))] if items else None


@dataclass
class Handle:
    ds: tql.Dataset
    branch: str
    base: model.Commit
    state: model.State
    has_assigned_past_the_end: bool = False

    def move_to(self, commit, branch=None):
        self.branch, self.base, self.state = branch or self.branch, commit, commit.state.copy()
        self.has_assigned_past_the_end = False
        assert (self.ds.commit_id, self.ds.branch) == (commit.id, self.branch)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.url, self.count = f"mem://{uuid.uuid4().hex}", itertools.count(1)
        ds = tql.create(self.url, strict=False)
        root = model.Commit(ds.commit_id, model.State(), (), 0)
        self.branches, self.tags, self.views, self.expired = {"main": root}, {}, {}, set()
        self.handles = [Handle(each, "main", root, model.State()) for each in (ds, tql.open(self.url, strict=False))]

    def teardown(self):
        for handle in self.handles:
            handle.ds._transaction.discard()
        provider = provider_for(self.url)
        for key in provider.list():
            provider.delete(key)

    @initialize(rng=SEEDS)
    def start(self, rng):
        for _ in range(3):
            self.create_tensor(0, rng)
        for _ in range(rng.integers(1, 4)):
            self.extend(0, rng)
            self.commit(0)
        self.reset(1)
        self.branch(0)

    @rule(who=WHO, rng=SEEDS)
    def create_tensor(self, who, rng):
        handle, name = self.handles[who], pick(rng, NAMES)
        if name not in handle.state.names.values():
            handle.ds.create_tensor(name, **DEFINITIONS[name[0]])
            handle.state.names[tensor := next(self.count)], handle.state.aliases[tensor] = name, set()

    @rule(who=WHO, rng=SEEDS)
    def change_schema(self, who, rng):
        ds, state = self.handles[who].ds, self.handles[who].state
        tensor, choice = pick(rng, state.names), rng.random()
        if tensor is None or choice < 0.3:
            key = pick(rng, "ab")
            ds.info[key] = state.info[key] = pick(rng, "xyz")
        elif choice < 0.6:
            ds.delete_tensor(state.names[tensor])
            state.drop(tensor)
        elif (name := state.names[tensor][0] + pick(rng, "01")) not in state.names.values():
            ds.rename_tensor(state.names[tensor], name)
            state.names[tensor] = name

    @rule(who=WHO, rng=SEEDS)
    def extend(self, who, rng):
        ds, state = self.handles[who].ds, self.handles[who].state
        rows = [{t: random_value(rng, name) for t, name in state.names.items()} for _ in range(rng.integers(1, 12))]
        given = [{state.names[tensor]: thawed(value) for tensor, value in row.items()} for row in rows]
        if state.names and rng.random() < 0.5:
            ds.extend(given)
        else:
            for row in given:
                ds.append(row)
        for row in rows:
            state.rows[next(self.count)] = {tensor: value for tensor, value in row.items() if value is not None}

    @rule(who=WHO, rng=SEEDS)
    def update(self, who, rng):
        ds, state = self.handles[who].ds, self.handles[who].state
        if (tensor := pick(rng, state.names)) is None:
            return
        name, reach = state.names[tensor], len(state.rows) + (8 if rng.random() < 0.2 else 0)
        rows = rng.integers(max(1, reach), size=rng.choice([1, 1, 2, 20])).tolist()
        values, way = [random_value(rng, name) for _ in rows], rng.random()
        if way < 0.4:
            ds[name][rows] = list(map(thawed, values))
        elif way < 0.8 or name[0] in "ivg":
            for row, value in zip(rows, values, strict=True):
                ds[name][row] = thawed(value)
        else:
            ds[name][rows], values = values[0], [values[0]] * len(rows)
        self.handles[who].has_assigned_past_the_end |= max(rows) >= len(state.rows)
        state.rows |= {next(self.count): {} for _ in range(max(rows) + 1 - len(state.rows))}
        for row, value in zip(rows, values, strict=True):
            state.set(list(state.rows)[row], tensor, value)

    @rule(who=WHO, rng=SEEDS)
    def update_part(self, who, rng):
        ds, state = self.handles[who].ds, self.handles[who].state
        cells = [(row, t) for row, each in state.rows.items() for t in each if state.names[t][0] in "ig"]
        if cell := pick(rng, sorted(cells, key=lambda cell: -len(state.cell(*cell)[2]))[:4]):
            sample, key = thawed(state.cell(*cell)), np.s_[rng.integers(2) : rng.integers(60), :: rng.choice([-7, 1])]
            ds[state.names[cell[1]]][list(state.rows).index(cell[0]), *key] = sample[key] = rng.integers(250, 256)
            state.set(*cell, contiguous(sample))

    @rule(who=WHO, rng=SEEDS)
    def delete(self, who, rng):
        ds, state = self.handles[who].ds, self.handles[who].state
        mask = rng.random(len(state.rows)) < rng.choice([0.05, 0.2, 0.6])
        ds.delete(mask)
        state.rows = dict(itertools.compress(state.rows.items(), ~mask))

    def _record(self, handle, state, *parents):
        self.branches[handle.branch] = model.Commit(handle.ds.commit_id, state, parents, next(self.count))
        handle.move_to(self.branches[handle.branch])

    @rule(who=WHO)
    def commit(self, who):
        handle = self.handles[who]
        newest = self.branches[handle.branch]
        if not handle.ds.has_changes:
            assert handle.state.columns() == handle.base.state.columns()
            return
        try:
            if handle.has_assigned_past_the_end and len(newest.state.rows) != len(handle.base.state.rows):
                raise model.Conflict
            expected = model.merge(handle.base.state, newest.state, handle.state, None, is_rebase=True)
        except model.Conflict:
            with pytest.raises(tql.ConflictError):
                handle.ds.commit()
            self.agrees()
            return self.reset(who)
        handle.ds.commit()
        self._record(handle, handle.state if newest is handle.base else expected, newest)

    @rule(who=WHO)
    def reset(self, who):
        self.handles[who].ds.reset()
        self.handles[who].move_to(self.branches[self.handles[who].branch])

    @rule(who=WHO)
    def branch(self, who):
        handle, name = self.handles[who], f"branch{next(self.count)}"
        if len(self.branches) < 3:
            handle.ds.checkout(name, create=True)
            handle.branch, self.branches[name] = name, handle.base

    @rule(who=WHO, rng=SEEDS)
    def checkout(self, who, rng):
        self.commit(who)
        self.handles[who].ds.checkout(name := pick(rng, self.branches))
        self.handles[who].move_to(self.branches[name], name)

    @rule(who=WHO, rng=SEEDS)
    def work_and_merge(self, who, rng):
        """Changes on two branches, which random single steps seldom line up."""
        for _ in range(2):
            self.checkout(who, rng)
            for _ in range(rng.integers(1, 4)):
                steps = [self.update, self.update, self.delete, self.extend, self.create_tensor, self.change_schema]
                pick(rng, [*steps, self.update_part, lambda *_: self.rechunk(who)])(who, rng)
        self.merge(who, rng)

    @rule(who=WHO, rng=SEEDS)
    def merge(self, who, rng):
        self.commit(who)
        handle, policy = self.handles[who], pick(rng, [None, "ours", "theirs"])
        name = pick(rng, [each for each in [*self.branches, *self.tags] if each != handle.branch] or ["main"])
        ours, theirs = self.branches[handle.branch], (self.branches | self.tags)[name]
        if len(bases := model.merge_bases(ours, theirs)) > 1:
            return  # merges that crossed have tests of their own
        if bases[0] in (ours, theirs):
            handle.ds.merge(name, policy)
            self.branches[handle.branch] = theirs if bases[0] is ours else ours
            return handle.move_to(self.branches[handle.branch])
        try:
            expected = model.merge(bases[0].state, ours.state, theirs.state, policy)
        except model.Conflict:
            with pytest.raises(tql.ConflictError):
                handle.ds.merge(name, policy)
            return
        handle.ds.merge(name, policy)
        self._record(handle, expected, ours, theirs)

    @rule(who=WHO)
    def rechunk(self, who):
        handle = self.handles[who]
        had_changes, newest = handle.ds.has_changes, self.branches[handle.branch]
        handle.ds.rechunk()
        if not had_changes:
            handle.move_to(newest) if handle.ds.commit_id == newest.id else self._record(handle, newest.state, newest)

    @rule(who=WHO, rng=SEEDS)
    def name_a_version(self, who, rng):
        self.commit(who)
        handle, name, choice = self.handles[who], f"name{next(self.count)}", rng.random()
        idle = set(self.branches) - {"main", *(each.branch for each in self.handles)}
        if choice < 0.3:
            handle.ds.tag(name)
            self.tags[name] = handle.base
        elif choice < 0.5 and handle.state.names:
            rows = rng.permutation(len(handle.ds))[:5]
            handle.ds[rows].save(name)
            self.views[name] = handle.base, {n: [c[row] for row in rows] for n, c in handle.state.columns().items()}
        elif choice < 0.6 and (tag := pick(rng, self.tags)):
            handle.ds.reset(tag)
            self.branches[handle.branch] = self.tags[tag]
            handle.move_to(self.tags[tag])
        elif name := pick(rng, [*self.tags, *self.views, *sorted(idle)]):
            kinds = {"tag": self.tags, "view": self.views, "branch": self.branches}
            kind = next(kind for kind, names in kinds.items() if name in names)
            getattr(handle.ds, f"delete_{kind}")(name)
            del kinds[kind][name]

    @rule(who=WHO, rng=SEEDS)
    def diff(self, who, rng):
        handle, name = self.handles[who], pick(rng, [*self.branches, *self.tags])
        old, new, found = (self.branches | self.tags)[name].state, handle.state, handle.ds.diff(name)
        assert found.added_rows.tolist() == [at for at, row in enumerate(new.rows) if row not in old.rows]
        assert found.deleted_rows.tolist() == [at for at, row in enumerate(old.rows) if row not in new.rows]
        before = {after: each for each, after in model.pair(old, old.names, new, new.names).items()}
        assert sorted(found.added_tensors) == sorted(name for each, name in new.names.items() if each not in before)
        assert len(found.deleted_tensors) == len(old.names) - len(before)
        for tensor, name in new.names.items():
            shared = [(at, row) for at, row in enumerate(new.rows) if row in old.rows]
            changed = [at for at, row in shared if new.cell(row, tensor) != old.cell(row, before.get(tensor))]
            assert list(found.updated_rows.get(name, [])) == changed

    @rule(rng=SEEDS)
    def clean_up(self, rng):
        # A handle that is behind its branch may stand on a commit that is about to go.
        self.reset(1)
        ds = self.handles[0].ds
        if self.handles[0].base is not self.branches[self.handles[0].branch] or rng.random() < 0.5:
            self.commit(0)
            self.reset(0)
            self.reset(1)
        if rng.random() < 0.5:
            ds.expire(before=pick(rng, self.branches))
        ds.gc(older_than=0)
        provider = provider_for(self.url)
        objects = {key: provider.get(key) for key in provider.list()}
        assert ds.has_changes or objects.keys() == reachable_keys(objects)
        ds.verify()
        for name, commit in (self.branches | self.tags).items():
            other = tql.open(self.url, version=name)
            assert columns_of(other) == commit.state.columns()
            history = {each.id: each for each in commit.ancestors()}
            entry = pick(rng, other.log())
            assert columns_of(tql.open(self.url, version=entry.id)) == history[entry.id].state.columns()
        for name, (_, columns) in self.views.items():
            assert columns_of(ds.load_view(name)) == columns
        by_the_specification = read_dataset(objects)
        for name, values in self.branches["main"].state.columns().items():
            assert name[0] == "l" or list(map(contiguous, by_the_specification[name])) == values

    @invariant()
    def agrees(self):
        for handle in self.handles:
            ds, columns = handle.ds, handle.state.columns()
            assert (len(ds), columns_of(ds), dict(ds.info)) == (len(handle.state.rows), columns, handle.state.info)
            for name, values in columns.items():
                if name[0] in "vig" and any(values):
                    assert [tuple(s) if s[0] >= 0 else None for s in ds[name].shapes()] == [v and v[1] for v in values]
                elif name[0] == "n":
                    found = ds.query(f"SELECT {name} WHERE {name} = 1 OR {name} IS NULL").source_rows
                    assert found.tolist() == [at for at, value in enumerate(values) if value in (1, None)]


@pytest.mark.parametrize("entry_cost", [8, 400])
@pytest.mark.slow
def test_a_dataset_behaves_as_the_model_does(monkeypatch, entry_cost):
    # Every threshold is brought down to where a few dozen rows cross it.
    monkeypatch.setattr(tree, "_PAGE_WEIGHT", 24)
    monkeypatch.setattr(tree, "_LEAVES_KEPT_IN_ROOT", 3)
    monkeypatch.setattr(defragmenting, "_WINDOW", 4)
    monkeypatch.setattr(draft, "_MOST_LOOSE", 5)
    monkeypatch.setattr(tensor_edits, "_MOST_HELD_ENTRIES", 6)
    monkeypatch.setattr(tensor_edits, "_FEWEST_RUNS_TO_BRIDGE", 3)
    monkeypatch.setattr(tensor_edits, "_BATCH_BYTES", 2000)
    monkeypatch.setattr(tensor_edits, "ENTRY_COST", entry_cost)
    monkeypatch.setattr(defragmenting, "ENTRY_COST", 12 * entry_cost)
    options = {"deadline": None, "database": None, "suppress_health_check": list(HealthCheck)}
    options |= {"derandomize": "TQL_TEST_EXAMPLES" not in os.environ}
    run_state_machine_as_test(Machine, settings=settings(max_examples=EXAMPLES, stateful_step_count=25, **options))
