"""Commands that write the books out."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated

import typer

from taskcost_processor.cli.app import Endpoint, EscalationUsd, Json, Since, Store, Until, Window, app, option
from taskcost_processor.cli.client import Client, print_json
from taskcost_processor.errors import UserError

SinceEver = Annotated[str | None, option("since", "A time, a date or an age. [default: all history]", metavar="TIME")]
Output = Annotated[str | None, option("output", "Write this .csv or .parquet file; - is stdout.", metavar="FILE")]
Format = Annotated[str | None, option("format", "csv or parquet. [default: by the file's name]", metavar="FORMAT")]


@app.command()
def export(
    relation: Annotated[str, typer.Argument(metavar="RELATION", help="agent_run, task or calls")],
    output: Output = None,
    file_format: Format = None,
    since: SinceEver = None,
    until: Until = None,
    escalation_usd: EscalationUsd = None,
    window: Window = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Write runs, tasks or calls as CSV or Parquet. Without --output, --json prints only the terms and the size."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from taskcost_processor.publish.export import write
    from taskcost_processor.publish.formats import counted, usd, visible
    from taskcost_processor.publish.terminal.books import NOTHING_RECORDED, progress

    chosen, client = _format(file_format, output), Client(store, endpoint)
    asked = {"relation": relation, "escalation_usd": escalation_usd, "window": window}
    plan = client.get("/api/export/plan", since=since, until=until, **asked)
    if as_json and output in (None, "-"):
        return print_json(plan)

    def tables() -> Iterator[pa.Table]:
        done = 0
        with progress("Exporting", plan["rows"]) as advance:
            for page in plan["pages"]:
                content = client.get("/api/export", format="parquet", since=page["since"], until=page["until"], **asked)
                yield pq.ParquetFile(pa.BufferReader(content)).read()
                advance(done := done + page["rows"])

    terms = {name: value for name, value in plan.items() if name not in ("pages", "rows")}
    with _whole_file(output, chosen) as sink:
        rows = write(tables(), chosen, sink, terms)
    if as_json:
        return print_json(plan | {"rows": rows})
    price = "none set" if plan["escalation_usd"] is None else usd(plan["escalation_usd"])
    return print(
        f"Wrote {counted(rows, 'row')}, as of {plan['as_of'][:19]}Z. Prices: {visible(plan['prices']['summary'])}. "
        f"Escalation price: {price}.{'' if rows else ' ' + NOTHING_RECORDED}",
        file=sys.stderr,
    )


@app.command()
def spend(
    month: Annotated[str | None, option("month", "One calendar month, such as 2027-01.", metavar="MONTH")] = None,
    since: Since = None,
    until: Until = None,
    timezone: Annotated[str | None, option("timezone", "Where a day begins. [default: UTC]", metavar="ZONE")] = None,
    output: Output = None,
    file_format: Format = None,
    store: Store = None,
    endpoint: Endpoint = None,
    as_json: Json = False,
) -> None:
    """Spend to lay beside an invoice.

    By call date, model and token kind.
    """
    from taskcost_processor.publish.export import spend_table, write
    from taskcost_processor.publish.terminal.books import print_spend

    chosen = _format(file_format, output)
    answer = Client(store, endpoint).get("/api/spend", month=month, since=since, until=until, timezone=timezone)
    to_stdout = output == "-" or (file_format and not output)
    if output or to_stdout:
        terms = {name: answer[name] for name in ("as_of", "since", "until", "timezone", "prices")}
        with _whole_file(output, chosen) as sink:
            write([spend_table(answer)], chosen, sink, terms)
    if not to_stdout:
        (print_json if as_json else print_spend)(answer)


def _format(named: str | None, output: str | None) -> str:
    from taskcost_processor.publish.export import checked_format

    suffix = Path(output or "").suffix[1:].lower()
    return checked_format(named or (suffix if suffix in ("parquet", "xlsx", "xls", "json", "jsonl") else "csv"))


@contextlib.contextmanager
def _whole_file(output: str | None, file_format: str) -> Iterator[IO[bytes]]:
    """The file appears only when it is complete."""
    if output in (None, "-"):
        if file_format == "parquet" and sys.stdout.isatty():
            raise UserError("Parquet is not for a terminal. Name a file with --output.")
        yield sys.stdout.buffer
        return
    target = Path(os.path.realpath(Path(str(output)).expanduser()))
    draft = target.parent / f".taskcost-{os.urandom(4).hex()}.partial"
    try:
        _refuse_to_replace(target)
        with open(draft, "xb") as sink:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield sink
            sink.flush()
            os.fsync(sink.fileno())
        draft.replace(target)
    except OSError as error:
        raise UserError(f"cannot write {output}: {error.strerror or error}. Give --output another path.") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _refuse_to_replace(target: Path) -> None:
    if target.exists() and not target.is_file():
        raise UserError(f"{target} is not a plain file. Give --output a file's name, or - for standard output.")
    for file in (target, target.with_suffix("")) if target.suffix == ".wal" else (target,):
        if file.is_file():
            with open(file, "rb") as content:
                if content.read(12)[8:] == b"DUCK":
                    raise UserError(f"{target} is part of a ledger, and was left as it is. Give --output another name.")
