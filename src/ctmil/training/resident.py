"""Stored scans stay on a GPU while they fit, so that a step need not read or upload them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ctmil.runtime.device import Runtime, upload
from ctmil.training.store import Part, Stored, read_parts


class Resident:
    def __init__(self, runtime: Runtime) -> None:
        self._device, self._room = runtime.device, runtime.spare_bytes()
        self._held: dict[Stored, Tensor] = {}

    def read(self, parts: Sequence[Part]) -> Tensor:
        """Works like `read_parts`, but the result is on the device."""
        if all(self._hold(stored) for stored, _, _ in parts):
            return torch.cat([self._held[stored][at : at + count] for stored, at, count in parts])
        return upload(read_parts(parts), self._device)

    def _hold(self, stored: Stored) -> bool:
        size = math.prod(stored.shape) * stored.dtype.itemsize
        if stored not in self._held and size <= self._room:
            self._held[stored], self._room = stored.read().to(self._device), self._room - size
        return stored in self._held
