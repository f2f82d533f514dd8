"""Commands that give the measure."""

from __future__ import annotations

from typing import Annotated

import typer

from taskcost_processor.cli.app import (
    Endpoint,
    EscalationUsd,
    FailureUsd,
    Json,
    Since,
    Store,
    Until,
    Window,
    app,
    option,
)
from taskcost_processor.cli.client import Client, print_json


@app.command()
def report(
    by: Annotated[list[str] | None, option("by", "type, variant, model, day or tag:NAME.", metavar="KEY")] = None,
    since: Since = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Cost per successful task, beside the other denominators."""
    answer = Client(store, endpoint).get(
        "/api/report",
        by=",".join(by or ()),
        since=since,
        until=until,
        escalation_usd=escalation_usd,
        failure_usd=failure_usd,
        window=window,
    )
    if as_json:
        return print_json(answer)
    from taskcost_processor.publish.terminal.report import print_report

    return print_report(answer)


@app.command()
def show(
    task_id: Annotated[str, typer.Argument(metavar="ID")],
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """One task as a tree of attempts, branches and calls."""
    answer = Client(store, endpoint).get("/api/tasks/{id}", id=task_id, window=window)
    if as_json:
        return print_json(answer)
    from taskcost_processor.publish.terminal.task import print_task

    return print_task(answer)
