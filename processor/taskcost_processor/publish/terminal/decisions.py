"""A comparison, the tail and a what-if in a terminal."""

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from taskcost_processor.publish import tables
from taskcost_processor.publish.formats import (
    change,
    counted,
    not_exact,
    number,
    percent,
    period,
    ranged,
    round_usd,
    seconds,
    usd,
    visible,
)
from taskcost_processor.publish.tables import TIME_PARTS, Answer
from taskcost_processor.publish.terminal.console import console, table
from taskcost_processor.publish.terminal.fitting import fitted

_WIDE = 125  # columns; in fewer, an interval goes under its figure
_COLOURS = {"saving": "green", "transfer": "red", "dearer": "red", "tradeoff": "yellow", "inconclusive": "default"}


def print_comparison(answer: Answer) -> None:
    out, sides = console(), (answer["baseline"], answer["candidate"])
    out.print(
        f"{visible(sides[1]['name'])} against {visible(sides[0]['name'])}: {_which_tasks(answer)}\n", style="bold"
    )
    out.print(_drawn(tables.comparison(answer), out.width), "")
    verdict = (f"Verdict: {answer['verdict']}. ", f"bold {_COLOURS[answer['verdict']]}")
    out.print(Text.assemble(verdict, visible(answer["reason"])))
    _print_all(f"Warning: {visible(warning)}" for warning in answer["warnings"])
    out.print()
    _print_all([*tables.comparison_notes(answer), *_price_notes(answer)])
    out.print(not_exact({key: sides[0][key] + sides[1][key] for key in ("calls", "unpriced_calls", "estimated_calls")}))


def print_tail(answer: Answer) -> None:
    out, total = console(), answer["total"]
    if not total["tasks"]:
        return out.print(_nothing(answer))
    out.print(f"The tail: {_which_tasks(answer)}\n", style="bold")
    spreads = table("", "p50", "p95")
    for label, key, spell in (
        ("Cost of a task", "usd", usd),
        ("Calls in a task", "calls", number),
        ("Time of a success", "seconds", seconds),
    ):
        spreads.add_row(label, spell(total[f"{key}_p50"]), spell(total[f"{key}_p95"]))
    out.print(spreads, "")
    if total["successes"]:
        parts = (f"{label} {seconds(total['seconds_per_success_by_part'][part])}" for part, label in TIME_PARTS.items())
        out.print(f"Time per successful task: {seconds(total['seconds_per_success'])} ({', '.join(parts)}).\n")
    for made in (tables.by_value(answer["by_value"]), tables.dearest_runs(answer["dearest_runs"])):
        if made.lines:
            rows = [[line.label, *(cell.text for cell in line.cells)] for line in made.lines]
            out.print(fitted(made.headings, rows, out.width), "")
    dearest = table("Dearest tasks", "Cost", "Status", "Calls", "Trace")
    dearest.columns[-1].no_wrap = True  # to be copied whole
    for task in answer["dearest_tasks"]:
        figures = usd(task["usd"]), task["status"], number(task["calls"])
        dearest.add_row(visible(task["task_id"]), *figures, visible(task["trace_id"]))
    out.print(dearest, "")
    return _print_all([*tables.basis_notes(answer), *_price_notes(answer), not_exact(total)])


def print_whatif(answer: Answer) -> None:
    out, actual, dimension = console(), answer["actual"], answer["dimension"]
    if not actual["tasks"]:
        return out.print(_nothing(answer))
    unit = "dollars" if dimension == "usd" else dimension
    out.print(f"What if {unit} had been capped per {answer['per']}: {_which_tasks(answer)}\n", style="bold")
    made = table("Cap", "Stopped", "Successes lost", "Spend saved", "Success", "Per success", "Fully loaded")

    def measures(row: Answer) -> Iterable[str]:
        yield ranged(row, "success_rate", percent)
        for key in ("usd_per_success", "loaded_usd_per_success"):
            moved = None if actual["provisional"] else row.get(f"{key}_ratio")
            yield ranged(row, key, usd) + ("" if moved is None else f" ({change(moved)})")

    made.add_row("as run", "", "", "", *measures(actual))
    for row in answer["caps"]:
        made.add_row(
            round_usd(row["cap"]) if dimension == "usd" else number(row["cap"]),
            number(row["tasks_stopped"]),
            number(row["successes_lost"]),
            f"{'about ' * row['sampled']}{usd(row['usd_saved'], beside=actual['usd'])}",
            *measures(row),
        )
    out.print(made, "")
    out.print(
        f"As run: {counted(actual['tasks'], 'task')}, {actual['successes']:,} accepted, {usd(actual['usd'])} spent."
    )
    if len(answer["caps"]) == 1 and (price := answer["caps"][0]["break_even_failure_usd"]) is not None:
        out.print(f"The cap lowers the whole bill only if a lost success costs less than {usd(price)}.")
    _print_all([*tables.basis_notes(answer), *_price_notes(answer), "\nAssumptions:"])
    return _print_all(f"- {assumption}" for assumption in answer["assumptions"])


def _drawn(source: tables.Table, width: int) -> Table:
    made, aside = table(*source.headings), " ({})"
    if width < _WIDE:
        made.padding, made.columns[0].max_width, aside = (0, 0, 0, 1), max(19, width - 61), "\n{}"
    for line in source.lines:
        cells = (Text.assemble(cell.text, (cell.aside and aside.format(cell.aside), "dim")) for cell in line.cells)
        made.add_row("  " * line.indented + line.label, *cells, style="bold" if line.strong else None)
    return made


def _which_tasks(answer: Answer) -> str:
    labels = "".join(f" of {key} {visible(answer[key])}" for key in ("variant", "type") if answer[key] is not None)
    return f"{'settled ' * (answer['basis'] == 'settled')}tasks{labels} presented {period(answer)}"


def _nothing(answer: Answer) -> str:
    return f"There are no {_which_tasks(answer)}. Look further back with --since."


def _price_notes(answer: Answer) -> Iterable[str]:
    for key, what in (("escalation_usd", "An escalation"), ("failure_usd", "Any other failure")):
        if answer[key] is not None:
            yield f"{what} is priced at {round_usd(answer[key])}, unless its outcome says otherwise."


def _print_all(lines: Iterable[str]) -> None:
    out = console()
    for line in lines:
        out.print(line)
