"""The tables and notes of a decision, spelled once for the terminal and the page."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from taskcost_processor.analyse.measure import ratio
from taskcost_processor.publish.formats import (
    change,
    counted,
    number,
    percent,
    points,
    ranged,
    seconds,
    usd,
    visible,
)

type Answer = dict[str, Any]
type Spell = Callable[[Any], str]

TIME_PARTS = {"model": "model", "tool": "tools", "waiting": "between attempts", "rest": "the rest"}


class Cell(NamedTuple):
    text: str
    aside: str = ""  # an interval


class Line(NamedTuple):
    label: str
    cells: list[Cell]
    strong: bool = False
    indented: bool = False


class Table(NamedTuple):
    headings: list[str]
    lines: list[Line]


def comparison(answer: Answer) -> Table:
    sides = answer["baseline"], answer["candidate"]

    def line(label: str, key: str, spell: Spell) -> Line:
        cells = [Cell(ranged(side, key, spell), _between(side["intervals"].get(key), spell)) for side in sides]
        if key == "success_rate":
            moved = answer["success_rate_change"]
            last = Cell(f"{points(moved['estimate'])} points", _between(moved, points))
        else:
            last = Cell(change(ratio(sides[1][key], sides[0][key])), _between(answer.get(f"{key}_ratio"), change))
        if any(side.get(f"{key}_range") for side in sides):  # an interval would take every pending task for a failure
            cells, last = [Cell(cell.text) for cell in cells], Cell("provisional")
        return Line(label, [*cells, last], strong=key == answer["decided_on"])

    def plain(label: str, spell: Callable[[Answer], str], indented: bool = False) -> Line:
        return Line(label, [*(Cell(spell(side)) for side in sides), Cell("")], indented=indented)

    def time_part(part: str) -> Line:
        return plain(TIME_PARTS[part], lambda side: seconds(side["seconds_per_success_by_part"][part]), True)

    lines = [
        plain("Tasks presented", lambda side: number(side["tasks"])),
        plain("escalated", lambda side: number(side["escalated"]), True),
        plain("Model and tool spend", lambda side: usd(side["usd"])),
        line("Cost per call", "usd_per_call", usd),
        line("Cost per run", "usd_per_run", usd),
        line("Cost per task presented", "usd_per_task", usd),
        line("Success rate", "success_rate", percent),
        line("Cost per successful task", "usd_per_success", usd),
        line("Fully loaded, with people", "loaded_usd_per_success", usd),
        line("Time per successful task", "seconds_per_success", seconds),
        *map(time_part, TIME_PARTS),
        plain("Time of a success, p50 / p95", lambda s: f"{seconds(s['seconds_p50'])} / {seconds(s['seconds_p95'])}"),
    ]
    return Table(["", *(visible(side["name"]) for side in sides), "Change"], lines)


def comparison_notes(answer: Answer) -> Iterator[str]:
    sides, pairing = (answer["baseline"], answer["candidate"]), answer["paired"]
    over = f"paired over {pairing['inputs']:,} values of the tag {visible(pairing['tag'])}" if pairing else "over tasks"
    yield f"Intervals are 95%, {over}. The verdict needs 99%."
    if why_not := sides[0]["loaded_unavailable"] or sides[1]["loaded_unavailable"]:
        yield f"No fully loaded figure: {why_not}."
    yield from basis_notes(answer)
    if mixed := answer["mixed_variant_tasks_left_out"]:
        yield f"Left out for running under more than one variant: {counted(mixed, 'task')}."


def basis_notes(answer: Answer) -> Iterator[str]:
    if young := answer["young_tasks_left_out"]:
        yield f"Left out until settled: {counted(young, 'task')} from the last {number(answer['window_hours'])} hours."


def _segments(heading: str, named: list[tuple[str, Answer]]) -> Table:
    spend = sum(row["usd"] for _, row in named)

    def line(name: str, row: Answer) -> Line:
        texts = [
            number(row["tasks"]),
            ranged(row, "success_rate", percent),
            usd(row["usd"], beside=spend),
            ranged(row, "usd_per_success", usd),
            ranged(row, "loaded_usd_per_success", usd),
            ranged(row, "seconds_per_success", seconds),
        ]
        return Line(name, [Cell(text) for text in texts])

    headings = [heading, "Tasks", "Success", "Spend", "Per success", "Fully loaded", "Time per success"]
    return Table(headings, [line(name, row) for name, row in named])


def by_name(heading: str, largest: Answer) -> Table:
    made = _segments(heading, [(visible(group["name"]), group) for group in largest["groups"]])
    if largest["left_out"]:
        made.lines.append(Line(f"and {largest['left_out']:,} smaller", []))
    return made


def by_key(names: list[str], groups: list[Answer]) -> Table:
    named = [(" / ".join(map(visible, group["key"].values())), group) for group in groups]
    return _segments(" / ".join(map(visible, names)), named)


def by_value(rows: list[Answer]) -> Table:
    def name(row: Answer) -> str:
        ends = dict.fromkeys(f"{row[end]:,.10g}" for end in ("value_from", "value_to") if row[end] is not None)
        return " to ".join(ends) or "no value"

    return _segments("Task value", [(name(row), row) for row in rows])


def dearest_runs(rows: list[Answer]) -> Table:
    lines = [
        Line(f"{row['share_of_runs']:.0%}", [Cell(usd(row["from_usd"])), Cell(percent(row["share_of_spend"]))])
        for row in rows
    ]
    return Table(["Dearest runs", "Each from", "Share of spend"], lines)


def _between(interval: Answer | None, spell: Spell) -> str:
    return f"{spell(interval['low'])} to {spell(interval['high'])}" if interval and interval["low"] is not None else ""
