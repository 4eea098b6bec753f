"""What a merge does where both sides changed one thing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from tql.storage.errors import ConflictError
from tql.storage.versions.diff import same_json

Policy = Literal["ours", "theirs"] | None

_MOST_NAMED = 10


@dataclass
class Conflicts:
    """Collects what no policy settles, so that one error names it all."""

    policy: Policy
    ours: str
    theirs: str
    """How messages name each side."""
    hint: str
    is_rebase: bool = False
    """Two transactions that write one value to a cell conflict too: each may have computed it from the old one."""
    _open: list[str] = field(default_factory=list, init=False)

    def theirs_win(self, conflict: str) -> bool:
        if self.policy is None:
            self._open.append(conflict)
        return self.policy == "theirs"

    def theirs_win_deleted(self, what: str, changed_by_us: bool) -> bool:
        changer, deleter = (self.ours, self.theirs) if changed_by_us else (self.theirs, self.ours)
        return self.theirs_win(f"{changer} changed what {deleter} deleted: {what}")

    def refuse(self, conflict: str) -> ConflictError:
        """The error for a conflict that no policy can settle."""
        hint = self.hint if self.is_rebase else "Nothing was merged. Rename or delete the tensor on one side first."
        return self._error([conflict], hint)

    def raise_any(self) -> None:
        if self._open:
            raise self._error(self._open, self.hint)

    def _error(self, conflicts: list[str], hint: str) -> ConflictError:
        lines = conflicts[:_MOST_NAMED] + [f"and {len(conflicts) - _MOST_NAMED} more"] * (len(conflicts) > _MOST_NAMED)
        return ConflictError(f"{self.theirs} conflicts with {self.ours}: {'; '.join(lines)}", hint=hint)

    def value(self, what: str, base: Any, ours: Any, theirs: Any) -> Any:
        """The three-way merge of a JSON value. `...` stands for none."""
        if same_json(base, theirs) or same_json(ours, theirs):
            return ours
        return theirs if same_json(base, ours) or self.theirs_win(f"both changed {what}") else ours

    def info(self, what: str, base: Mapping[str, Any], ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> Any:
        sides = base, ours, theirs
        merged = {
            key: self.value(f"{what}[{key!r}]", *(side.get(key, ...) for side in sides)) for key in {**ours, **theirs}
        }
        return {key: value for key, value in merged.items() if value is not ...}
