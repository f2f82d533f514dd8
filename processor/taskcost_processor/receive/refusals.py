"""Which spans of a batch are refused, and why. The others are stored."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from taskcost_processor.receive.decode import Spans


class Refused(NamedTuple):
    """One request's share."""

    spans: int = 0
    message: str = ""


class Refusals:
    def __init__(self, size: int) -> None:
        self.mask = np.zeros(size, bool)
        self._reasons: dict[str, NDArray[np.bool_]] = {}

    def add(self, mask: NDArray[np.bool_], reason: str) -> None:
        if mask.any():
            self.mask |= mask
            self._reasons[reason] = mask | self._reasons.get(reason, False)

    def add_one(self, row: int, reason: str) -> None:
        self.mask[row] = True
        if reason in self._reasons or len(self._reasons) < 8:
            self._reasons.setdefault(reason, np.zeros(len(self.mask), bool))[row] = True

    def in_range(self, spans: Spans, aliases: Sequence[str], most: int) -> NDArray[np.float64]:
        """Refuses the spans whose number is out of range. Returns the numbers, with 0 for those and for absent ones."""
        given = spans.has(*aliases)
        if not given.any():
            return np.zeros(spans.size)
        numbers = spans.number(*aliases)
        valid = (numbers >= 0) & (numbers <= most)
        self.add(given & ~valid, f"{aliases[0]} must be a number from 0 to {most:,}")
        return np.where(valid, numbers, 0.0)

    def by_request(self, request: NDArray[np.int64], requests: int) -> list[Refused]:
        refused = [Refused()] * requests
        for index, count in zip(*np.unique(request[self.mask], return_counts=True), strict=True):
            reasons = [reason for reason, mask in self._reasons.items() if (request[mask] == index).any()]
            refused[index] = Refused(int(count), "; ".join(reasons) or "some attributes are not valid")
        return refused
