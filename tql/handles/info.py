"""Users' metadata on a dataset or a tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from tql.storage.columns.json_text import json_text
from tql.storage.errors import ArgumentError, SampleError, UnknownNameError, suggest
from tql.storage.versions.diff import same_json


class Info(MutableMapping[str, Any]):
    """A dict of JSON values. A value that is read is a copy, so a change within it must be assigned back."""

    def __init__(self, read: Callable[[], Mapping[str, Any]], write: Callable[[Mapping[str, Any]], None]) -> None:
        self._read, self._write = read, write

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dict, since changing it could not change the dataset."""
        return dict, (dict(self),)

    def __getitem__(self, key: str) -> Any:
        return json.loads(json.dumps(self._having(key)[key]))

    def __setitem__(self, key: str, value: Any) -> None:
        self.update([(key, value)])

    def __delitem__(self, key: str) -> None:
        self._write({other: value for other, value in self._having(key).items() if other != key})

    def update(self, *given: Any, **named: Any) -> None:
        """All of it, or none."""
        try:
            values = json.loads(json_text(dict(*given, **named)))
        except SampleError as error:
            raise ArgumentError(f"info holds JSON values under string keys: {error.message}", hint=error.hint) from None
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"info is updated as a dict is, under string keys: {error}") from None
        info = self._read()
        if not all(same_json(info.get(key, ...), value) for key, value in values.items()):  # no empty commits
            self._write({**info, **values})

    def __iter__(self) -> Iterator[str]:
        return iter(self._read())

    def __len__(self) -> int:
        return len(self._read())

    def __repr__(self) -> str:
        return repr(dict(self._read()))

    def _having(self, key: str) -> Mapping[str, Any]:
        info = self._read()
        if not isinstance(key, str) or key not in info:
            raise UnknownNameError(f"info has no key {key!r}", hint=suggest(str(key), info, "keys"))
        return info
