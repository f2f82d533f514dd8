"""Commands that take verdicts in."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from taskcost_processor.cli.app import Endpoint, Json, Store, TaskId, app, option
from taskcost_processor.cli.client import Client, print_json
from taskcost_processor.errors import StoreUnavailable, UserError

DryRun = Annotated[bool, option("dry-run", "Say what would happen, and change nothing.")]
Criterion = Annotated[str | None, option("criterion", "The definition of success that was applied.", metavar="NAME")]
Correction = Annotated[bool, option("correction", "Replace all earlier verdicts, even an escalation.")]

outcomes = typer.Typer(help="Verdicts in bulk.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(outcomes, name="outcomes")


@app.command()
def outcome(
    task_id: TaskId,
    verdict: Annotated[str, typer.Argument(metavar="VERDICT", help="accepted, rejected or escalated")],
    at: Annotated[str | None, option("at", "When the verdict was given. [default: now]", metavar="TIME")] = None,
    usd: Annotated[float | None, option("usd", "What people's work on the task cost.", metavar="USD")] = None,
    criterion: Criterion = None,
    correction: Correction = False,
    presented_at: Annotated[
        str | None, option("presented-at", "When a task that no agent ran arrived.", metavar="TIME")
    ] = None,
    task_type: Annotated[str | None, option("type", "The type of such a task.", metavar="NAME")] = None,
    variant: Annotated[str | None, option("variant", "The variant of such a task.", metavar="NAME")] = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Record how one task turned out."""
    from datetime import UTC, datetime

    if not math.isfinite(usd or 0):  # JSON could not carry it to the processor's own check
        raise UserError(f"--usd must be a number of dollars such as 6.40, not {usd}")
    given = {"task_id": task_id, "outcome": verdict, "usd": usd, "criterion": criterion, "correction": correction}
    given |= {"at": at or datetime.now(UTC).isoformat(), "presented_at": presented_at}
    client, verdict = Client(store, endpoint), verdict.strip().lower()
    answer = client.post("/api/outcomes", [given | {"type": task_type, "variant": variant}])
    return print_json(answer) if as_json else print(f"Recorded: {verdict}.{_caveat(client, task_id, verdict)}")


def _caveat(client: Client, task_id: str, verdict: str) -> str:
    """Where the verdict does not count as its giver would expect."""
    try:
        task = client.get("/api/tasks/{id}", id=task_id)
    except UserError, StoreUnavailable:  # as with a token that only writes
        return ""
    if "presented_at" not in task:
        return (
            " No task has this id: check it. The verdict is kept, and counts once the task's spans arrive. "
            "A ticket that no agent ran needs --presented-at, in a correction too."
        )
    if task["status"] != verdict:
        return f" The task is still {task['status']}, by a verdict that stands. To replace that, add --correction."
    return ""


def _column(role: str, holds: str) -> Any:
    return option(f"{role}-column", f"The column with {holds}.", metavar="NAME")


def _condition(name: str, help: str) -> Any:
    return option(f"{name}-if", help, metavar="CONDITION")


@outcomes.command("import")
def import_outcomes(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CSV, xlsx or JSON Lines.", readable=False)],
    status: Annotated[
        list[str] | None, option("status", "What a status means: solved=accepted, open=skip.", metavar="WORD=VERDICT")
    ] = None,
    escalated_if: Annotated[list[str] | None, _condition("escalated", "A person took over: 'Solved by!=bot'.")] = None,
    rejected_if: Annotated[list[str] | None, _condition("rejected", "No success: 'Reopens>0', 'Tags~silent'.")] = None,
    skip_if: Annotated[list[str] | None, _condition("skip", "Leave the row out: 'Group=sales|spam'.")] = None,
    id_column: Annotated[str | None, _column("id", "the task id")] = None,
    status_column: Annotated[str | None, _column("status", "the status")] = None,
    at_column: Annotated[str | None, _column("at", "the time of the verdict, or none")] = None,
    updated_column: Annotated[str | None, _column("updated", "the ticket's last change, or none")] = None,
    usd_column: Annotated[str | None, _column("usd", "what people's work cost, or none")] = None,
    criterion_column: Annotated[str | None, _column("criterion", "the definition of success")] = None,
    presented_column: Annotated[str | None, _column("presented", "the arrival of a ticket that no agent ran")] = None,
    type_column: Annotated[str | None, _column("type", "such a ticket's type")] = None,
    variant_column: Annotated[str | None, _column("variant", "such a ticket's variant")] = None,
    criterion: Criterion = None,
    correction: Correction = False,
    id_prefix: Annotated[str | None, option("id-prefix", "Put this before every id.", metavar="TEXT")] = None,
    id_digits: Annotated[int | None, option("id-digits", "Restore leading zeros to this width.", metavar="N")] = None,
    timezone: Annotated[
        str | None, option("timezone", "Of times that name none. [default: UTC]", metavar="ZONE")
    ] = None,
    date_order: Annotated[str | None, option("date-order", "dmy, mdy or ymd.", metavar="ORDER")] = None,
    decimal_mark: Annotated[str | None, option("decimal-mark", "A point or a comma.", metavar="MARK")] = None,
    file_format: Annotated[
        str | None, option("file-format", "csv, xlsx or jsonl. [default: by the name]", metavar="FORMAT")
    ] = None,
    encoding: Annotated[str | None, option("encoding", "Such as cp1252. [default: utf-8]", metavar="NAME")] = None,
    sheet: Annotated[str | None, option("sheet", "The workbook's sheet.", metavar="NAME")] = None,
    dry_run: DryRun = False,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Import a helpdesk's export: all of it or none. Importing it again changes nothing."""
    from taskcost_processor.publish.terminal.books import print_import, progress
    from taskcost_processor.receive.helpdesk import Options, read_verdicts
    from taskcost_processor.receive.imports import to_parquet

    columns = {"id": id_column, "status": status_column, "at": at_column, "usd": usd_column, "type": type_column}
    columns |= {"updated": updated_column, "presented": presented_column}
    options = Options(
        columns=columns | {"criterion": criterion_column, "variant": variant_column},
        status=status or (),
        escalated_if=escalated_if or (),
        rejected_if=rejected_if or (),
        skip_if=skip_if or (),
        criterion=criterion,
        correction=correction,
        id_prefix=id_prefix or "",
        id_digits=id_digits or 0,
        timezone=timezone,
        date_order=date_order and date_order.lower(),
        decimal_mark=decimal_mark,
        file_format=file_format and file_format.lower(),
        encoding=encoding,
        sheet=sheet,
    )
    with progress("Importing") as advance:
        said, reading = read_verdicts(file, options, advance)
        answer = Client(store, endpoint).post("/api/outcomes/import", to_parquet(said), dry_run=dry_run)
    (print_json if as_json else print_import)({"file": reading, **answer})
