"""Where the charts' marks go, in percent of the plot. The browser scales them, and leaves their labels legible."""

import math
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from taskcost_processor.analyse.trend import BINS_PER_DECADE
from taskcost_processor.publish.formats import counted, percent, ranged, round_usd, usd

STATUSES = ("accepted", "escalated", "rejected", "unresolved", "pending")
_DAY_SECONDS = 86400


class Mark(NamedTuple):
    series: str
    x: float
    y: float
    x2: float
    y2: float
    title: str = ""


class Chart(NamedTuple):
    x_labels: list[tuple[float, str]]
    y_labels: list[tuple[float, str]]
    bars: Sequence[Mark] = ()
    lines: Sequence[Mark] = ()
    dots: Sequence[Mark] = ()


class _Scale:
    """From zero at the foot to a round number at the top."""

    def __init__(self, values: Iterable[float], least_step: float = 0) -> None:
        most = max(values, default=0) or 1
        power = 10.0 ** math.floor(math.log10(most / 4))
        self._step = max(least_step, next(power * size for size in (1, 2, 2.5, 5, 10) if power * size * 4 >= most))
        self._steps = math.ceil(most / self._step - 1e-9)

    def __call__(self, value: float) -> float:
        return round(100 * max(0, 1 - value / (self._step * self._steps)), 2)

    def labels(self, spell: Callable[[float], str]) -> list[tuple[float, str]]:
        return [(self(self._step * index), spell(self._step * index)) for index in range(self._steps + 1)]


def cost_trend(trend: dict[str, Any]) -> Chart:
    series = {"plain": "usd_per_success"}
    if any(point["people_usd"] for point in trend["points"]):
        series = {"loaded": "loaded_usd_per_success"} | series
    return _trend(trend, series, usd, round_usd)


def success_trend(trend: dict[str, Any]) -> Chart:
    return _trend(trend, {"accepted": "success_rate"}, percent, "{:.0%}".format)


def _trend(
    trend: dict[str, Any], series: dict[str, str], spell: Callable[[Any], str], label: Callable[[float], str]
) -> Chart:
    """A point that pending tasks could move is a bar over its range, and no line runs to it."""
    points, step = trend["points"], trend["step_seconds"]
    times = [datetime.fromisoformat(point["from"]) for point in points]
    slots = [round((time - times[0]).total_seconds() / step) for time in times]
    width = 100 / (slots[-1] + 1)
    xs = [round((slot + 0.5) * width, 2) for slot in slots]
    names = [_when(time, step, times[0].date() == times[-1].date()) for time in times]

    def ends(point: dict[str, Any], key: str) -> tuple[float | None, float | None]:
        span = point[f"{key}_range"]
        return (span["low"], span["high"]) if span else (point[key], point[key])

    lows, highs = zip(*(ends(point, key) for key in series.values() for point in points), strict=True)
    # A worst case can be many times anything that happened, and would flatten the rest.
    highest_low, highest = (max(filter(None, values), default=0) for values in (lows, highs))
    scale = _Scale([1 if spell is percent else 1.05 * max(highest_low, min(highest, 3 * highest_low))])
    bars, lines, dots, half = [], [], [], min(1.2, width / 4)
    for name, key in series.items():
        before: Mark | None = None
        for point, x, when in zip(points, xs, names, strict=True):
            low, high = ends(point, key)
            title = f"{when}: {ranged(point, key, spell)}, {counted(point['tasks'], 'task')}"
            if low is None or point["provisional"]:
                before = None
                if low is not None:
                    top = min(0 if high is None else scale(high), scale(low) - 1)
                    bars.append(Mark(f"{name} provisional", x - half, top, x + half, scale(low), title))
                continue
            dots.append(Mark(name, x, scale(low), x, scale(low), title))
            if before:
                lines.append(Mark(name, before.x, before.y, x, scale(low)))
            before = dots[-1]
    return Chart(
        _spaced(zip(xs, names, strict=True), 1.7 * max(map(len, names)) + 5), scale.labels(label), bars, lines, dots
    )


def cost_spread(distribution: list[dict[str, Any]]) -> Chart | None:
    """Tasks that cost nothing have no place on a logarithmic axis."""
    counts = {(row["bin"], row["status"]): row["tasks"] for row in distribution if row["bin"] is not None}
    if not counts:
        return None
    bins = range(min(counts)[0] - 1, max(counts)[0] + 2)
    width = 100 / len(bins)
    scale = _Scale((sum(counts.get((bin, status), 0) for status in STATUSES) for bin in bins), least_step=1)
    bars = []
    for index, bin in enumerate(bins):
        below, (low, high) = 0, (usd(10 ** (edge / BINS_PER_DECADE)) for edge in (bin, bin + 1))
        for status in STATUSES:
            if tasks := counts.get((bin, status)):
                top = min(scale(below + tasks), scale(below) - 0.4)  # one dear task among thousands still shows
                title = f"{low} to {high}: {tasks:,} {status}"
                bars.append(Mark(status, (index + 0.06) * width, top, (index + 0.94) * width, scale(below), title))
                below += tasks
    decades = range(bins[0] // BINS_PER_DECADE, bins[-1] // BINS_PER_DECADE + 1)
    amounts = [
        size * 10.0**decade for decade in decades for size in ((1, 2, 5) if len(bins) < 2.5 * BINS_PER_DECADE else (1,))
    ]
    ticks = [((math.log10(amount) * BINS_PER_DECADE - bins[0]) * width, round_usd(amount)) for amount in amounts]
    return Chart(_spaced((tick for tick in ticks if 3 < tick[0] < 97), 12), scale.labels("{:,g}".format), bars)


def dearest_bins(distribution: list[dict[str, Any]]) -> tuple[float, float, float] | None:
    """The most bins from the top that hold up to a tenth of the tasks: their start, and shares of tasks and spend."""
    tasks, cost = (sum(row[name] for row in distribution) for name in ("tasks", "cost"))
    drawn = [row for row in distribution if row["bin"] is not None]
    for bin in sorted({row["bin"] for row in drawn}):
        top = [row for row in drawn if row["bin"] >= bin]
        if (share := sum(row["tasks"] for row in top) / tasks) <= 0.1:
            return 10 ** (bin / BINS_PER_DECADE), share, sum(row["cost"] for row in top) / cost
    return None


def shares(amounts: Iterable[tuple[str, float | None]]) -> list[tuple[str, float, float]]:
    """Each amount that is not nothing, with its share of them all, the largest first."""
    named = sorted(((name, amount) for name, amount in amounts if amount and amount > 0), key=lambda pair: -pair[1])
    return [(name, amount, amount / sum(amount for _, amount in named)) for name, amount in named]


def _spaced(labels: Iterable[tuple[float, str]], gap: float) -> list[tuple[float, str]]:
    kept: list[tuple[float, str]] = []
    for x, text in labels:
        if not kept or x - kept[-1][0] >= gap:
            kept.append((round(x, 2), text))
    return kept


def _when(time: datetime, step_seconds: int, one_day: bool) -> str:
    if step_seconds >= _DAY_SECONDS:
        return f"{time:%b %Y}" if step_seconds > 100 * _DAY_SECONDS else f"{time.day} {time:%b}"
    clock = f"{time:%H:%M}" if step_seconds >= 60 else f"{time:%H:%M:%S}"
    return clock if one_day else f"{time.day} {time:%b} {clock}"
