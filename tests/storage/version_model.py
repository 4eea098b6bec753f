"""Versions as plain dicts, and the three-way merge of them cell by cell. It knows nothing of TQL."""

import copy
from dataclasses import dataclass, field


class Conflict(Exception):
    """No policy was given, or none can help."""


@dataclass
class State:
    names: dict = field(default_factory=dict)
    """Each tensor's identity, to its name."""
    aliases: dict = field(default_factory=dict)
    rows: dict = field(default_factory=dict)
    """Each row's identity, in order, to its samples by tensor. A NULL is absent."""
    info: dict = field(default_factory=dict)

    def copy(self):
        return copy.deepcopy(self)

    def cell(self, row, tensor):
        return self.rows[row].get(tensor)

    def set(self, row, tensor, value):
        self.rows[row].pop(tensor, None)
        if value is not None:
            self.rows[row][tensor] = value

    def drop(self, tensor):
        del self.names[tensor], self.aliases[tensor]
        for samples in self.rows.values():
            samples.pop(tensor, None)

    def columns(self):
        return {name: [row.get(tensor) for row in self.rows.values()] for tensor, name in self.names.items()}


@dataclass(eq=False)
class Commit:
    id: str
    state: State
    parents: tuple
    order: int

    def ancestors(self):
        found, pending = {self}, [self]
        while pending:
            fresh = set(pending.pop().parents) - found
            found |= fresh
            pending += fresh
        return found


def merge_bases(ours, theirs):
    common = ours.ancestors() & theirs.ancestors()
    return [commit for commit in common if not any(commit in other.parents for other in common)]


def pair(a, of_a, b, of_b, by_name=False):
    tests = [lambda x, y: x == y, lambda x, y: {x, *a.aliases[x]} & {y, *b.aliases[y]}]
    pairs = {}
    for is_same in tests + [lambda x, y: a.names[x] == b.names[y]] * by_name:
        for x in of_a:
            for y in of_b:
                if x not in pairs and y not in pairs.values() and is_same(x, y):
                    pairs[x] = y
    return pairs


def merge(base, ours, theirs, policy, is_rebase=False):
    def they_win():
        if policy is None:
            raise Conflict
        return policy == "theirs"

    def three_way(before, our, their, equal_conflicts=False):
        if their == before or (our == their and not equal_conflicts):
            return our
        return their if our == before or they_win() else our

    def is_touched(side, before, after):
        changed = any(side.cell(row, after) != base.rows.get(row, {}).get(before) for row in side.rows)
        return changed or side.names[after] != base.names[before]

    # Each tensor of the result, as its identities in the base, ours and theirs.
    to_ours, to_theirs = (pair(base, base.names, side, side.names) for side in (ours, theirs))
    new_ours = [tensor for tensor in ours.names if tensor not in to_ours.values()]
    new_theirs = [tensor for tensor in theirs.names if tensor not in to_theirs.values()]
    twins = pair(ours, new_ours, theirs, new_theirs, by_name=True)
    lines = [(None, tensor, twins.get(tensor)) for tensor in new_ours]
    lines += [(None, None, tensor) for tensor in new_theirs if tensor not in twins.values()]
    for tensor in base.names:
        our, their = to_ours.get(tensor), to_theirs.get(tensor)
        we_keep = our and not their and is_touched(ours, tensor, our) and not they_win()
        they_keep = their and not our and is_touched(theirs, tensor, their) and they_win()
        if (our and their) or we_keep or they_keep:
            lines.append((tensor, our, their))

    result = State()
    for before, our, their in lines:
        name = ours.names[our] if our else theirs.names[their]
        if our and their:
            name = three_way(base.names.get(before), name, theirs.names[their])
        if name in result.names.values() or (our or their) in result.names:
            raise Conflict
        result.names[our or their] = name
        result.aliases[our or their] = {*ours.aliases.get(our, ()), *theirs.aliases.get(their, ()), their} - {None}
    for key in {**base.info, **ours.info, **theirs.info}:
        if (value := three_way(base.info.get(key), ours.info.get(key), theirs.info.get(key))) is not None:
            result.info[key] = value

    def is_edited(side, row, place):
        return any(line[place] and side.cell(row, line[place]) != base.cell(row, line[0]) for line in lines)

    for row in ours.rows:
        if row in base.rows and row not in theirs.rows and (not is_edited(ours, row, 1) or they_win()):
            continue
        result.rows[row] = {}
        for before, our, their in lines:
            value = ours.cell(row, our)
            if their and row in theirs.rows:
                other = theirs.cell(row, their)
                if row not in base.rows:
                    value = value if value == other or not they_win() else other
                else:
                    value = three_way(base.cell(row, before), value, other, is_rebase) if our else other
            result.set(row, our or their, value)
    for row in theirs.rows:
        if row not in ours.rows and (row not in base.rows or (is_edited(theirs, row, 2) and they_win())):
            result.rows[row] = {}
            for _, our, their in lines:
                result.set(row, our or their, theirs.cell(row, their))
    return result
