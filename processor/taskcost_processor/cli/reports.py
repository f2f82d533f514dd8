"""Commands that give the measure."""

from pathlib import Path
from typing import Annotated, Any

import typer

from taskcost_processor.cli.app import (
    Endpoint,
    EscalationUsd,
    FailureUsd,
    Json,
    Since,
    Store,
    TaskId,
    Until,
    Window,
    app,
    option,
)
from taskcost_processor.cli.client import Client, print_json
from taskcost_processor.errors import UserError

Variant = Annotated[str | None, option("variant", "Only tasks of this variant.", metavar="NAME")]
Type = Annotated[str | None, option("type", "Only tasks of this type.", metavar="NAME")]
Pair = Annotated[str | None, option("pair", "The tag that names the input that both sides ran.", metavar="TAG")]

_EXIT_STATUSES = {"transfer": 3, "dearer": 4, "tradeoff": 5, "inconclusive": 6, "saving": 7}
_NOT_FOR_THE_API = ("store", "endpoint", "as_json", "html", "fail_on")


def _ask(context: typer.Context, path: str, **changed: object) -> Any:
    """A command's options have the names of the API's parameters."""
    given = {name: value for name, value in context.params.items() if name not in _NOT_FOR_THE_API}
    return Client(context.params["store"], context.params["endpoint"]).get(path, **given | changed)


@app.command()
def report(
    context: typer.Context,
    by: Annotated[list[str] | None, option("by", "type, variant, model, day or tag:NAME.", metavar="KEY")] = None,
    since: Since = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    window: Window = None,
    html: Annotated[Path | None, option("html", "Write the page to this file.", metavar="FILE")] = None,
    title: Annotated[str | None, option("title", "The page's title.", metavar="TEXT")] = None,
    baseline: Annotated[str | None, option("baseline", "What the page compares against.", metavar="SIDE")] = None,
    candidate: Annotated[str | None, option("candidate", "What the page gives a verdict on.", metavar="SIDE")] = None,
    pair: Pair = None,
    trace_url: Annotated[
        str | None, option("trace-url", "The page's link to a trace, with {trace_id} in it.", metavar="URL")
    ] = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Cost per successful task, beside the other denominators."""
    keys = ",".join(by or ())
    if html:
        _write(html, _ask(context, "/", by=keys, saved="true"))
        typer.echo(f"Wrote {html}", err=as_json)
    if as_json:
        print_json(_ask(context, "/api/report", by=keys))
    elif not html:
        from taskcost_processor.publish.terminal.report import print_report

        print_report(_ask(context, "/api/report", by=keys))


def _write(file: Path, page: bytes) -> None:
    if file.suffix.lower() not in (".html", ".htm") and file.is_file() and file.stat().st_size:
        raise UserError(
            f"{file} exists and is not a page, so it was left as it is. Give --html a name ending in .html."
        )
    try:
        file.write_bytes(page)
    except OSError as error:
        raise UserError(f"cannot write {file}: {error.strerror}. Give --html another path.") from None


@app.command()
def compare(
    context: typer.Context,
    baseline: Annotated[str, typer.Argument(metavar="BASELINE", help="A variant, or a period such as 14d..7d")],
    candidate: Annotated[str, typer.Argument(metavar="CANDIDATE", help="Another variant, or a period such as 7d..")],
    pair: Pair = None,
    margin: Annotated[
        str | None, option("margin", "The fall in success that a saving may have. [default: 3]", metavar="POINTS")
    ] = None,
    fail_on: Annotated[
        str | None, option("fail-on", "Exit with an error on these verdicts, as in transfer,dearer.", metavar="LIST")
    ] = None,
    variant: Variant = None,
    type: Type = None,
    since: Since = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Is the saving real? Two variants or two periods, with a verdict."""
    failing = (fail_on or "").replace(",", " ").lower().split()
    if not set(failing) <= set(_EXIT_STATUSES):
        raise UserError(f"--fail-on takes verdicts from {', '.join(_EXIT_STATUSES)}, not {fail_on!r:.60}")
    answer = _ask(context, "/api/compare")
    if as_json:
        print_json(answer)
    else:
        from taskcost_processor.publish.terminal.decisions import print_comparison

        print_comparison(answer)
    if answer["verdict"] in failing:
        raise typer.Exit(_EXIT_STATUSES[answer["verdict"]])


@app.command()
def tail(
    context: typer.Context,
    limit: Annotated[str | None, option("limit", "How many tasks to list. [default: 10]", metavar="N")] = None,
    variant: Variant = None,
    type: Type = None,
    since: Since = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """What the average hides.

    Task value, the dearest runs and the dearest tasks.
    """
    answer = _ask(context, "/api/tail")
    if as_json:
        return print_json(answer)
    from taskcost_processor.publish.terminal.decisions import print_tail

    return print_tail(answer)


@app.command()
def whatif(
    context: typer.Context,
    steps: Annotated[str | None, option("steps", "A cap (8) or a sweep (4,8 or 4..20:2).", metavar="CAPS")] = None,
    usd: Annotated[str | None, option("usd", "The same, in dollars.", metavar="CAPS")] = None,
    tokens: Annotated[str | None, option("tokens", "The same, in tokens.", metavar="CAPS")] = None,
    attempts: Annotated[str | None, option("attempts", "The same, in attempts.", metavar="CAPS")] = None,
    per: Annotated[str | None, option("per", "What a cap covers. [default: task]", metavar="task|attempt")] = None,
    variant: Variant = None,
    type: Type = None,
    since: Since = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Replay history under a cap.

    Gives the spend saved, the successes lost, and the fully loaded result.
    """
    answer = _ask(context, "/api/whatif")
    if as_json:
        return print_json(answer)
    from taskcost_processor.publish.terminal.decisions import print_whatif

    return print_whatif(answer)


@app.command()
def show(
    task_id: TaskId,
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
