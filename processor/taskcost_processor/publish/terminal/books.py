"""Imports, spend, repricing and the doctor's findings in a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from taskcost_processor.publish.formats import counted, not_exact, usd, visible
from taskcost_processor.publish.terminal.console import console, table

NOTHING_RECORDED = (
    "Nothing was recorded in the period. Check that your application calls taskcost.instrument() and that its "
    "TASKCOST_ENDPOINT names this processor, or look further back with --since."
)
_MOST_LISTED = 20
_KINDS = {
    "input": "Input",
    "cache_write": "Cache write",
    "cache_read": "Cache read",
    "output": "Output",
    "fees": "Fees, unsplit",
    "tools": "Tools",
}
_KEPT = {
    "reported": "the provider or sender reported the cost",
    "no_usage": "no usage was recorded",
    "no_price": "these prices do not cover the model",
    "earlier": "only the list covers them now, and they were priced otherwise (--apply-list overrides)",
}


@contextlib.contextmanager
def progress(label: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """On standard error, if that is a terminal. Gives a function to tell how many rows are done."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    count = "{task.completed:,.0f}" + (" of {task.total:,.0f}" if total else " rows")
    columns = (label, BarColumn(), count, TimeElapsedColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)


def print_import(answer: dict[str, Any]) -> None:
    file = answer["file"]
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in answer["verdicts"].items())
    print(f"Read {counted(file['rows'], 'row')}: {verdicts}, {file['skipped']:,} skipped.")
    print("Columns:", ", ".join(f"{role} = {visible(name)}" for role, name in file["columns"].items()) + ".")
    for condition, rows in file["conditions"].items():
        print(f"{visible(condition)}: {counted(rows, 'row')}.")
    for note in file["notes"]:
        print(visible(note))
    stored = "Dry run: nothing was stored. It would store" if answer["dry_run"] else "Stored"
    print(f"{stored} {counted(answer['new'], 'new verdict')}; {answer['received'] - answer['new']:,} already known.")
    if answer["overruled"]:
        _print_overruled(answer)
    if answer["unmatched"]:
        _print_unmatched(answer)


def _print_overruled(answer: dict[str, Any]) -> None:
    print(f"\nA later verdict or an escalation in the ledger overrules {counted(answer['overruled'], 'verdict')}:")
    _print_some(
        [
            f"{visible(row['task_id'])}  {row['outcome']}  (the task stays {row['status']})"
            for row in answer["overruled_verdicts"]
        ],
        answer["overruled"],
    )
    print(
        "Where the ledger is wrong, import with --correction. "
        "To repeat an earlier correction, use `taskcost outcome ID VERDICT --correction`."
    )


def _print_some(lines: list[str], total: int) -> None:
    for line in lines[:_MOST_LISTED]:
        print(f"  {line}")
    if total > _MOST_LISTED:
        print(f"  and {total - _MOST_LISTED:,} more; --json lists the first {len(lines):,}")


def _print_unmatched(answer: dict[str, Any]) -> None:
    listed = answer["unmatched_verdicts"]
    print(
        f"\nNo task matches {counted(answer['unmatched'], 'verdict')}. Each is kept, and joins its task if one arrives:"
    )
    lines = []
    for row in listed:
        similar = f"  (there is a task {visible(row['similar_task'])})" if row["similar_task"] else ""
        lines.append(f"{visible(row['task_id'])}  {row['outcome']}{similar}")
    _print_some(lines, answer["unmatched"])
    if any(row["similar_task"] for row in listed):
        print("Ids must match exactly, and a spreadsheet drops leading zeros: see --id-digits and --id-prefix.")


def print_spend(spend: dict[str, Any]) -> None:
    out, total = console(), spend["total"]
    period = f"from {spend['since'][:16]}Z to {(spend['until'] or spend['as_of'])[:16]}Z"
    if not spend["rows"]:
        return out.print(f"No call was made {period}. Look further back with --since or --month.")
    kinds = [kind for kind in _KINDS if total["usd_by_kind"][kind] or total["tokens"].get(kind)]
    counted_kinds = [kind for kind in kinds if kind in total["tokens"]]

    def amounts(row: dict[str, Any]) -> list[str]:
        if row["unpriced_calls"] and not row["usd"]:
            return [f"{row['calls']:,}", *[""] * len(kinds), "unpriced"]
        whole = usd(row["usd"]) + " + unpriced" * bool(row["unpriced_calls"])
        return [f"{row['calls']:,}", *(usd(row["usd_by_kind"][kind]) for kind in kinds), whole]

    dollars = table(f"Date ({spend['timezone']}) and model", "Calls", *(_KINDS[kind] for kind in kinds), "Total")
    tokens = table("Tokens", *(_KINDS[kind] for kind in counted_kinds))
    rows = list(reversed(spend["rows"]))
    for day in spend["days"]:
        dollars.add_row(day["date"], *amounts(day), style="bold")
        while rows and rows[-1]["date"] == day["date"]:
            row = rows.pop()
            dollars.add_row(f"  {_model(row)}", *amounts(row))
    dollars.add_row("Whole period", *amounts(total), style="bold")
    for row in spend["models"]:
        dollars.add_row(f"  {_model(row)}", *amounts(row))
        if any(row["tokens"].values()):
            tokens.add_row(_model(row), *(f"{row['tokens'][kind]:,}" for kind in counted_kinds))
    out.print(f"Spend on calls made {period}\n", style="bold")
    out.print(dollars, "", *([tokens, ""] if counted_kinds else []))
    out.print(f"{not_exact(total)} Outside any task, and included: {usd(total['unattributed_usd'])}.")
    return out.print(f"Prices: {visible(spend['prices']['summary'])}.")


def _model(row: dict[str, Any]) -> str:
    if row["model"] is None and not row["calls"]:
        return "tools"
    return " ".join(map(visible, [*filter(None, [row["provider"]]), row["model"]]))


def print_repricing(answer: dict[str, Any]) -> None:
    out, total = console(), answer["total"]
    models = table("Model", "Calls", "Changed", "Still unpriced", "Before", "After", "Difference")
    for name, row in [*((visible(row["model"]), row) for row in answer["models"]), ("Total", total)]:
        amounts = [
            usd(amount) for amount in (row["usd_before"], row["usd_after"], row["usd_after"] - row["usd_before"])
        ]
        models.add_row(name, *(f"{row[key]:,}" for key in ("calls", "changed_calls", "unpriced_calls")), *amounts)
    out.print(f"Prices: {visible(answer['prices'])}, for {visible(answer['scope'])}\n", style="bold")
    out.print(models, "")
    for reason, why in _KEPT.items():
        if total[f"kept_{reason}"]:
            out.print(f"Left as they were, because {why}: {counted(total[f'kept_{reason}'], 'call')}.")
    out.print("Dry run: nothing was changed." if answer["dry_run"] else "Done, and recorded.")


def print_repricings(records: list[dict[str, Any]]) -> None:
    history = table("At", "Prices", "Scope", "Changed calls", "Before", "After")
    for row in records:
        figures = (f"{row['calls']:,}", usd(row["usd_before"]), usd(row["usd_after"]))
        history.add_row(f"{row['at'][:19]}Z", visible(row["prices"]), visible(row["scope"]), *figures)
    console().print(history if records else "Nothing has been repriced.")


def print_findings(answer: dict[str, Any]) -> None:
    for found in answer["findings"]:
        amount = f", {usd(found['usd'])}" if found.get("usd") else ""
        print(f"{found['check']} ({found['count']:,}{amount}): {found['problem']}")
        for example in found["examples"]:
            facts = {name: value for name, value in example.items() if value is not None}
            spelled = (f"{name}={usd(value) if name == 'usd' else visible(value)}" for name, value in facts.items())
            print("   ", "  ".join(spelled))
        print(f"  Remedy: {found['remedy']}\n")
    count = len(answer["findings"])
    print(f"{counted(count, 'problem') if count else 'No problem'} found since {answer['since'][:16]}Z.")
