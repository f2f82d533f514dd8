"""`taskcost ingest`: what can be read is stored, and the rest is named. Ingesting a file again changes nothing."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from taskcost_processor.cli.client import Client, print_json
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.stretches import observations_near
from taskcost_processor.publish.formats import counted
from taskcost_processor.publish.selection import in_runs
from taskcost_processor.receive import files, wire
from taskcost_processor.receive.limits import check_protobuf
from taskcost_processor.receive.otlp_json import OtherSignal
from taskcost_processor.receive.refusals import Refused

_MOST_PROBLEMS = 10


@dataclass
class _Tally:
    spans: int = 0
    refused_spans: int = 0
    kept_spans: int = 0  # already stored, and so untouched by the options; counted only where one is given
    skipped_requests: int = 0  # of metrics or logs, which a Collector may write to the same file
    problems: list[str] = field(default_factory=list)

    def refuse(self, where: str, refused: Refused) -> None:
        if refused.spans:
            self.refused_spans += refused.spans
            self.problems.append(f"{where}: {counted(refused.spans, 'span')} refused: {refused.message}")


def ingest_files(
    paths: Sequence[Path], client: Client, prices: str | None, task_attributes: Sequence[str], as_json: bool
) -> None:
    tally = _Tally()
    with contextlib.ExitStack() as opened:
        send = None
        for path in paths:
            for run in in_runs(_requests(path, tally)):
                send = send or _sender(opened, client, prices, task_attributes, tally)
                refused = send(b"".join(run))
                tally.spans -= refused.spans
                tally.refuse(str(path), refused)
    if tally.skipped_requests and not tally.spans:
        tally.problems.append(str(OtherSignal()))
    if as_json:
        print_json(asdict(tally))
    elif tally.kept_spans:
        print(
            f"Read {counted(tally.spans, 'span')}. The ledger already had {tally.kept_spans:,}, and --prices and "
            "--task-attribute change no stored span. Use `taskcost reprice` for prices, and a new --store for tasks."
        )
    elif tally.spans or not tally.problems:
        skipped = f" Requests of metrics or logs passed over: {tally.skipped_requests:,}."
        print(f"Ingested {counted(tally.spans, 'span')}.{skipped if tally.skipped_requests else ''}")
    if tally.problems:
        more = [f"and {len(tally.problems) - _MOST_PROBLEMS:,} more"] * (len(tally.problems) > _MOST_PROBLEMS)
        sys.exit("\n".join(f"taskcost: {problem}" for problem in tally.problems[:_MOST_PROBLEMS] + more))


def _requests(path: Path, tally: _Tally) -> Iterator[bytes]:
    try:
        for where, piece in files.pieces(path):
            try:
                request, unreadable = files.as_protobuf(piece)
                check_protobuf(request)
            except OtherSignal:
                tally.skipped_requests += 1
            except UserError as error:
                tally.problems.append(f"{path}{where}: {error}")
            else:
                resources = wire.Request.FromString(request).resource_spans
                tally.spans += sum(len(scope.spans) for resource in resources for scope in resource.scope_spans)
                tally.refuse(f"{path}{where}", unreadable)
                yield request
    except UserError as error:
        tally.problems.append(f"{path}: {error}")


def _sender(
    opened: contextlib.ExitStack, client: Client, prices: str | None, task_attributes: Sequence[str], tally: _Tally
) -> Callable[[bytes], Refused]:
    def to_processor(request: bytes) -> Refused:
        partial = ExportTraceServiceResponse.FromString(client.export(request)).partial_success
        return Refused(partial.rejected_spans, partial.error_message)

    def to_store(request: bytes) -> Refused:
        batch, (refused,) = processor.normalise([request])
        if prices or task_attributes:
            with processor.ledger.engine.reading() as session:
                tally.kept_spans += _stored(session, batch.observations)
        processor.ledger.append(batch)
        return refused

    if not client.store:
        return to_processor
    from taskcost_processor.server.processor import Processor

    processor = Processor(client.store, prices=prices, task_attributes=task_attributes)
    opened.callback(processor.close)
    opened.callback(processor.ledger.catch_up)
    return to_store


def _stored(session: Session, observations: pa.Table) -> int:
    if not len(observations):
        return 0
    session.stage("arriving", observations.select(["id"]))
    starts = observations["start_ns"].to_numpy()
    return len(session.table(observations_near(starts, 0, "id", "id IN (SELECT id FROM arriving)")))
