"""Bounds a scan to the stretches of time that matter.

The observations have no index in DuckDB, which skips blocks by their least and greatest start. One range from the
oldest arrival to the newest would let a single old span make every scan a full one.
"""

import numpy as np
from numpy.typing import NDArray

from taskcost_semconv.times import HOUR

_MOST_STRETCHES = 8


def observations_near(starts: NDArray[np.int64], reach: int, columns: str, condition: str) -> str:
    return observations_within(starts - reach, starts + reach, columns, condition)


def observations_within(starts: NDArray[np.int64], ends: NDArray[np.int64], columns: str, condition: str) -> str:
    """SQL for the observations that meet `condition`, among at least those that start in one of the intervals."""
    order = np.argsort(starts, kind="stable")
    starts, reached = starts[order], np.maximum.accumulate(ends[order])
    gaps = starts[1:] - reached[:-1]
    breaks = np.flatnonzero(gaps > HOUR)
    breaks = np.sort(breaks[np.argsort(gaps[breaks])[::-1][: _MOST_STRETCHES - 1]])
    return " UNION ALL ".join(
        f"SELECT {columns} FROM observation WHERE start_ns BETWEEN {first} AND {last} AND {condition}"
        for first, last in zip([starts[0], *starts[breaks + 1]], [*reached[breaks], reached[-1]], strict=True)
    )
