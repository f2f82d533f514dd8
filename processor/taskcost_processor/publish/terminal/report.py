"""The report in a terminal."""

from collections.abc import Callable, Iterator
from typing import Any

from rich.table import Table

from taskcost_processor.publish.formats import (
    counted,
    not_exact,
    number,
    percent,
    period,
    ranged,
    seconds,
    usd,
    visible,
)
from taskcost_processor.publish.terminal.console import console
from taskcost_processor.publish.terminal.fitting import fitted
from taskcost_processor.publish.terminal.levers import print_levers

type Figures = dict[str, Any]
type Line = tuple[str, Callable[[Figures], str]]

_MOST_COLUMNS = 4
_LABEL_WIDTH, _COLUMN_WIDTH, _WIDE = 24, 14, 110


def _plain(label: str, key: str, spell: Callable[[Any], str]) -> Line:
    return label, lambda row: spell(row[key])


def _ranged(label: str, key: str, spell: Callable[[Any], str]) -> Line:
    return label, lambda row: ranged(row, key, spell)


def _spread(label: str, name: str, spell: Callable[[Any], str]) -> list[Line]:
    return [_plain(f"{label}, p50", f"{name}_p50", spell), _plain("  p95", f"{name}_p95", spell)]


def _parts(key: str, **labels: str) -> list[Line]:
    def line(part: str) -> Line:
        return f"  {labels[part]}", lambda row: usd(row[key][part])

    return [line(part) for part in labels]


_PER_SUCCESS = _ranged("Cost per successful task", "usd_per_success", usd)
_LOADED = _ranged("  fully loaded", "loaded_usd_per_success", usd)
_SUCCESS_RATE = _ranged("Success rate", "success_rate", percent)
_SECTIONS: list[list[Line]] = [
    [
        _plain("Tasks presented", "tasks", number),
        _plain("  accepted", "successes", number),
        *(_plain(f"  {status}", status, number) for status in ("rejected", "escalated", "pending", "unresolved")),
        _SUCCESS_RATE,
        _plain("Runs", "runs", number),
        _plain("Model calls", "calls", number),
    ],
    [
        _plain("Cost per call", "usd_per_call", usd),
        _plain("Cost per run", "usd_per_run", usd),
        _plain("Cost per task presented", "usd_per_task", usd),
        _PER_SUCCESS,
        _LOADED,
        _plain("Time per successful task", "seconds_per_success", seconds),
    ],
    [*_spread("Cost of a task", "usd", usd), *_spread("Calls in a task", "calls", number)],
    [
        _plain("Spend, by token kind", "usd", usd),
        *_parts(
            "usd_by_kind",
            input="uncached input",
            cache_write="cache writes",
            cache_read="cache reads",
            output="output",
            fees="fees and unsplit",
            tools="tools",
        ),
    ],
    [
        _plain("Spend, by work", "usd", usd),
        *_parts(
            "usd_by_work",
            first_attempts="first attempts",
            retries="retries",
            abandoned="abandoned runs",
            branches="branches",
            evaluators="evaluators",
        ),
    ],
]
_BRIEF = [
    _plain("Tasks", "tasks", number),
    ("Success", _SUCCESS_RATE[1]),
    _plain("Spend", "usd", usd),
    _plain("Per call", "usd_per_call", usd),
    _plain("Per run", "usd_per_run", usd),
    _plain("Per task", "usd_per_task", usd),
    ("Per success", _PER_SUCCESS[1]),
    ("Loaded", _LOADED[1]),
]


def print_report(report: dict[str, Any]) -> None:
    out = console()
    settled = report["headline"] == "settled"
    view = report["settled"] if settled else report
    if report["total"]["tasks"]:
        provisional = " (provisional)" if view["total"]["provisional"] else ""
        out.print(f"{'Settled tasks' if settled else 'Tasks'} presented {period(report)}{provisional}\n", style="bold")
        groups = [(" / ".join(map(visible, group["key"].values())), group) for group in view["groups"]]
        if groups and not _fit_side_by_side(len(groups), out.width):
            out.print(_one_line_each(" / ".join(map(visible, report["by"])), groups, out.width))
            out.line()
            groups = []
        out.print(side_by_side([*groups, ("Total", view["total"])], out.width))
        out.line()
    else:
        remedy = "Wrap work in taskcost.task(...), or look further back with --since."
        out.print(f"No task was presented {period(report)}. {remedy}")
    for note in _notes(report, view["total"]):
        out.print(note)
    print_levers(out, report["levers"], settled)


def _fit_side_by_side(groups: int, width: int) -> bool:
    return groups <= _MOST_COLUMNS and _LABEL_WIDTH + (groups + 1) * _COLUMN_WIDTH <= width


def side_by_side(columns: list[tuple[str, Figures]], width: int = 80) -> Table:
    rows: list[list[str]] = []
    for section in _SECTIONS:
        rows += [[], *([label, *(spell(row) for _, row in columns)] for label, spell in section)]
    made = fitted(["", *(name for name, _ in columns)], rows[1:], width, _LABEL_WIDTH)
    made.rows[[row[:1] for row in rows[1:]].index([_PER_SUCCESS[0]])].style = "bold"
    return made


def _one_line_each(heading: str, groups: list[tuple[str, Figures]], width: int) -> Table:
    lines = [line for line in _BRIEF if width >= _WIDE or line[0] not in ("Per call", "Per run", "Per task")]
    rows = [[name, *(spell(row) for _, spell in lines)] for name, row in groups]
    return fitted([heading, *(label for label, _ in lines)], rows, width)


def _notes(report: dict[str, Any], shown: Figures) -> Iterator[str]:
    total, young = report["total"], report["young"]["total"]
    if report["headline"] == "settled":
        yield (
            f"Not yet settled, and left out above: {counted(young['tasks'], 'task')} from the last "
            f"{number(report['window_hours'])} hours, with {usd(young['usd'])} spent and {young['pending']:,} pending."
        )
    elif total["pending"]:
        yield f"{counted(total['pending'], 'task')} without a verdict could still fall either way, hence the ranges."
    if shown["loaded_unavailable"]:
        yield f"No fully loaded figure: {shown['loaded_unavailable']}."
    elif report["escalation_usd"] is not None:
        yield f"An escalation is priced at {usd(report['escalation_usd'])}, unless its outcome says otherwise."
    if total["calls"]:
        yield not_exact(total)
    if total["unattributed_calls"] or total["unattributed_usd"]:
        yield (
            f"Outside any task, and left out above: {usd(total['unattributed_usd'])} in "
            f"{counted(total['unattributed_calls'], 'call')} ({total['unattributed_unpriced_calls']:,} unpriced)."
        )
    if total["late"]:
        yield f"{counted(total['late'], 'verdict')} came after the window had closed."
    if "model" in report["by"]:
        yield "A task counts under every model that it used, with only what it spent on that model."
