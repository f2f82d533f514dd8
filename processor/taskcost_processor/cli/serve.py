"""Commands that take spans in."""

from __future__ import annotations

from typing import Annotated

from taskcost_processor.cli.app import DEFAULT_STORE, EscalationUsd, FailureUsd, Prices, Window, app, option
from taskcost_semconv.times import DEFAULT_WINDOW


@app.command()
def serve(
    store: Annotated[str, option("store", "A DuckDB file or a postgresql:// URL.", metavar="STORE")] = DEFAULT_STORE,
    http: Annotated[str, option("http", "For OTLP/HTTP and the API.", metavar="HOST:PORT")] = "127.0.0.1:4418",
    window: Window = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    prices: Prices = None,
    task_attribute: Annotated[
        list[str] | None, option("task-attribute", "Another attribute that gives the task id.", metavar="NAME")
    ] = None,
) -> None:
    """Run the processor."""
    import asyncio
    from contextlib import closing

    from taskcost_processor.analyse.terms import Defaults
    from taskcost_processor.server import run
    from taskcost_processor.server.processor import Processor

    defaults = Defaults(window or DEFAULT_WINDOW, escalation_usd, failure_usd)
    with closing(Processor(store, defaults=defaults, prices=prices, task_attributes=task_attribute or ())) as processor:
        asyncio.run(run.serve(processor, http))
