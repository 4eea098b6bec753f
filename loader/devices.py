"""Batches into pinned memory and onto a device. Workers copy on a stream of their own, ahead of the training loop."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

from tql.loader.torch_support import require_torch
from tql.storage.errors import ArgumentError


class Sent(NamedTuple):
    batch: Any
    arrival: Any = None
    """A CUDA event that follows the copies."""


class Mover:
    def __init__(self, device: Any, pin_memory: bool) -> None:
        torch = self._torch = require_torch()
        try:
            # This also turns "cuda" into the calling thread's device, which is not the workers'.
            self._device = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, TypeError, ImportError) as error:
            raise ArgumentError(f"the device {device!r} cannot be used: {str(error).splitlines()[0]}") from None
        self._is_moved = device is not None
        self._stream = torch.cuda.Stream(self._device) if self._is_moved and self._device.type == "cuda" else None
        self._pins_for = None
        if self._stream is not None or (pin_memory and torch.cuda.is_available()):
            self._pins_for = torch.cuda.current_device() if self._stream is None else self._device
        elif pin_memory:
            warnings.warn("pin_memory has no effect without a CUDA device", stacklevel=4)

    def send(self, batch: Any) -> Sent:
        """On a worker's thread."""
        if self._pins_for is not None:
            with self._torch.cuda.device(self._pins_for):
                batch = self._each_tensor(batch, lambda each: each.pin_memory() if each.is_cpu else each)
        if self._stream is None:
            return Sent(self._each_tensor(batch, lambda each: each.to(self._device)) if self._is_moved else batch)
        with self._torch.cuda.stream(self._stream):
            batch = self._each_tensor(batch, lambda each: each.to(self._device, non_blocking=True))
            return Sent(batch, self._stream.record_event())

    def receive(self, sent: Sent) -> Any:
        """On the training loop's thread, whose stream waits for the copies. The thread itself does not."""
        if sent.arrival is not None:
            stream = self._torch.cuda.current_stream(self._device)
            stream.wait_event(sent.arrival)
            # Or the memory could go to the next copy while that stream still reads it.
            self._each_tensor(sent.batch, lambda each: each.record_stream(stream))
        return sent.batch

    def _each_tensor(self, value: Any, change: Callable[[Any], Any]) -> Any:
        if isinstance(value, self._torch.Tensor):
            return change(value)
        if isinstance(value, dict):
            changed = value.copy()
            changed.update({key: self._each_tensor(item, change) for key, item in value.items()})
            return changed
        if isinstance(value, list | tuple):
            items = [self._each_tensor(item, change) for item in value]
            return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
        return value
