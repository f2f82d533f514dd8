"""Commands that take spans in."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from taskcost_processor.cli.app import (
    DEFAULT_STORE,
    Endpoint,
    EscalationUsd,
    FailureUsd,
    Json,
    Prices,
    Store,
    Window,
    app,
    option,
)
from taskcost_processor.errors import UserError
from taskcost_semconv.times import DEFAULT_WINDOW, SECOND, duration_ns


def _text(name: str, metavar: str, help: str) -> Any:
    return option(name, help, metavar=metavar)


Text = str | None
TaskAttributes = Annotated[list[str] | None, _text("task-attribute", "NAME", "Another attribute with the task id.")]


@app.command()
def serve(
    store: Annotated[str, _text("store", "STORE", "A DuckDB file or a postgresql:// URL.")] = DEFAULT_STORE,
    http: Annotated[str, _text("http", "HOST:PORT", "For OTLP/HTTP, the API and the page.")] = "127.0.0.1:4418",
    grpc: Annotated[str, _text("grpc", "HOST:PORT", "For OTLP/gRPC, or none.")] = "127.0.0.1:4417",
    window: Window = None,
    escalation_usd: EscalationUsd = None,
    failure_usd: FailureUsd = None,
    prices: Prices = None,
    task_attribute: TaskAttributes = None,
    retention: Annotated[Text, _text("retention", "AGE", "Forget tasks idle for this long. [default: never]")] = None,
    trace_url: Annotated[Text, _text("trace-url", "URL", "The page's link to a trace, with {trace_id}.")] = None,
    token: Annotated[Text, _text("token", "TOKEN", "Needed for all but /healthz. Prefer TASKCOST_TOKEN.")] = None,
    write_token: Annotated[Text, _text("write-token", "TOKEN", "May only send spans and outcomes.")] = None,
    tls_cert: Annotated[Text, _text("tls-cert", "FILE", "A PEM certificate chain, for both listeners.")] = None,
    tls_key: Annotated[Text, _text("tls-key", "FILE", "Its PEM key.")] = None,
    forward: Annotated[Text, _text("forward", "URL", "Send traces and rollups to http(s):// or grpc(s)://.")] = None,
    forward_headers: Annotated[Text, _text("forward-headers", "NAME=VALUE,...", "Headers for that backend.")] = None,
    forward_ca: Annotated[Text, _text("forward-ca", "FILE", "The PEM certificates to trust for it.")] = None,
    forward_all: Annotated[bool, option("forward-all", "Forward other senders' spans too, whole.")] = False,
    forward_spool: Annotated[Text, _text("forward-spool", "FOLDER", "Where those wait, outside the ledger.")] = None,
    forward_queue_mb: Annotated[float, _text("forward-queue-mb", "MB", "The most that may wait.")] = 256,
    metrics_period: Annotated[str, _text("metrics-period", "AGE", "What the window gauges cover.")] = "7d",
    metrics_push: Annotated[Text, _text("metrics-push", "URL", "Also push the metrics there, by OTLP.")] = None,
    metrics_push_headers: Annotated[Text, _text("metrics-push-headers", "NAME=VALUE,...", "Headers for it.")] = None,
    metrics_push_ca: Annotated[Text, _text("metrics-push-ca", "FILE", "The PEM certificates to trust for it.")] = None,
    metrics_interval: Annotated[str, _text("metrics-interval", "AGE", "The time between pushes.")] = "30s",
) -> None:
    """Run the processor."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # or it logs every failed handshake, and our refusals twice
    import asyncio

    from taskcost_processor.addresses import Address
    from taskcost_processor.analyse.terms import Defaults
    from taskcost_processor.publish.exporter import Backend
    from taskcost_processor.publish.forwarder import Forwarding
    from taskcost_processor.server import run
    from taskcost_processor.server.access import Access, Tls
    from taskcost_processor.server.processor import Processor

    defaults = Defaults(window or DEFAULT_WINDOW, escalation_usd, failure_usd)
    retention_ns = _length(retention, "--retention") if retention else None
    if retention_ns and retention_ns <= _length(defaults.window, "--window"):
        raise UserError(f"--retention must be longer than the window ({defaults.window}), or verdicts find no task.")
    _length(metrics_period, "--metrics-period")
    if not 0 < forward_queue_mb < 2**30:
        raise UserError("--forward-queue-mb must be a number above 0, such as 256.")
    forwarding = None
    if backend := Backend.read("--forward", forward, forward_headers, forward_ca):
        spool = Path(forward_spool or _default_spool(store)).expanduser() if forward_all else None
        forwarding = Forwarding(backend, round(forward_queue_mb * 2**20), spool)
    elif forward_all:
        raise UserError("--forward-all needs --forward, to say where the spans go.")
    http_address = Address.read(http, "--http")
    grpc_address = None if grpc.lower() == "none" else Address.read(grpc, "--grpc")
    settings = run.Settings(
        http_address,
        grpc_address,
        Access(token, write_token, filter(None, (http_address, grpc_address))),
        Tls.read(tls_cert, tls_key),
        forwarding,
        metrics_period,
        Backend.read("--metrics-push", metrics_push, metrics_push_headers, metrics_push_ca),
        _length(metrics_interval, "--metrics-interval") / SECOND,
        retention_ns,
    )

    def open_processor() -> Processor:
        attributes = task_attribute or ()
        return Processor(store, defaults=defaults, prices=prices, task_attributes=attributes, trace_url=trace_url)

    asyncio.run(run.serve(settings, open_processor))


@app.command()
def ingest(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="OTLP traces, as JSON or protobuf.")],
    prices: Prices = None,
    task_attribute: TaskAttributes = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Read spans from OTLP files.

    The Collector's file exporter writes such files.
    """
    from taskcost_processor.cli.client import Client
    from taskcost_processor.cli.ingesting import ingest_files

    client, sources = Client(store, endpoint), map(context.get_parameter_source, ("prices", "task_attribute"))
    if not client.store and any(source and source.name == "COMMANDLINE" for source in sources):
        raise UserError("a running processor uses its own --prices and --task-attribute. Give them to `serve`.")
    ingest_files(files, client, prices, task_attribute or [], as_json)


def _length(text: str, what: str) -> int:
    try:
        length = duration_ns(text, what)
    except ValueError as error:
        raise UserError(str(error)) from None
    if not length:
        raise UserError(f"{what} must be above zero.")
    return length


def _default_spool(store: str) -> str:
    import hashlib

    from taskcost_processor.ledger.engine import is_postgres

    if not is_postgres(store):
        return f"{store}.forward"
    database = hashlib.sha256(store.rpartition("@")[2].encode()).hexdigest()[:16]
    return f"{os.environ.get('XDG_STATE_HOME') or '~/.local/state'}/taskcost/forward/{database}"
