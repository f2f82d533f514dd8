"""Commands that keep the books."""

from __future__ import annotations

from typing import Annotated

import typer

from taskcost_processor.cli.app import Endpoint, Json, Store, app
from taskcost_processor.cli.client import Client, print_json


@app.command()
def outcome(
    task_id: Annotated[str, typer.Argument(metavar="ID")],
    verdict: Annotated[str, typer.Argument(metavar="VERDICT", help="accepted, rejected or escalated")],
    at: Annotated[str | None, typer.Option(help="When the verdict was given. [default: now]", metavar="TIME")] = None,
    usd: Annotated[float | None, typer.Option("--usd", help="What people's work on the task cost.")] = None,
    criterion: Annotated[str | None, typer.Option(help="The definition of success that was applied.")] = None,
    correction: Annotated[bool, typer.Option("--correction", help="Replace all earlier verdicts.")] = False,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Record how one task turned out."""
    from datetime import UTC, datetime

    given = {"task_id": task_id, "outcome": verdict, "usd": usd, "criterion": criterion, "correction": correction}
    answer = Client(store, endpoint).post("/api/outcomes", [given | {"at": at or datetime.now(UTC).isoformat()}])
    return print_json(answer) if as_json else print(f"Recorded: {verdict.lower()}.")
