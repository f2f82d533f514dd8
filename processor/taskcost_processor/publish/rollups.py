"""A task's totals as a short new trace, whenever its verdict or its spend has changed since the last.

The span is queued in the transaction that records its revision, so each revision is made once, by one replica, and a
resend has the same ids.
"""

import hashlib
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import orjson
import pyarrow as pa
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from taskcost_processor.analyse.terms import PENDING, STATUS
from taskcost_processor.ledger import forward_queue
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.publishing import TABLES
from taskcost_processor.ledger.schema import TOKENS
from taskcost_processor.publish.selection import in_runs
from taskcost_processor.receive.wire import delimited
from taskcost_semconv import attributes as names
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import SECOND, to_rfc3339

_COUNTS = ("runs", "attempts", "calls", "unpriced_calls", "estimated_calls", *TOKENS)
_TASKS_AT_ONCE = 5000
_OF_DUE = "task_id IN (SELECT task_id FROM due)"
_VALUE_FIELDS = {bool: "bool_value", int: "int_value", float: "double_value", str: "string_value"}
_SAMPLED = 1


def key_values(attributes: Mapping[str, Any]) -> list[Any]:
    return [
        {"key": key, "value": {_VALUE_FIELDS[type(value)]: value}}
        for key, value in attributes.items()
        if value is not None
    ]


def any_due(session: Session, window_ns: int) -> bool:
    query = "SELECT 1 FROM rollup_due WHERE idle_since_ns <= $horizon LIMIT 1"
    return bool(session.rows(query, horizon=_horizon(window_ns)))


def queue_due(session: Session, window_ns: int, ledger_id: str) -> int:
    """Deals with some of the tasks that are due, in a `writing` session. Returns how many spans it queued."""
    tasks = _take_due(session, _horizon(window_ns))
    earliest = min((task["presented_ns"] for task in tasks), default=0)
    tags = _by_task(session, "task_tag", "due", earliest)
    digests = {task["task_id"]: _digest(task, tags[task["task_id"]]) for task in tasks}
    changed = [task for task in tasks if digests[task["task_id"]] != task["digest"]]
    if not changed:
        return 0
    for task in changed:
        task.update(revision=(task["revision"] or 0) + 1, digest=digests[task["task_id"]])
    sent = pa.Table.from_pylist(changed, TABLES["rollup_sent"])
    session.stage("sending", sent.select(["task_id"]))
    session.run("DELETE FROM rollup_sent WHERE task_id IN (SELECT task_id FROM sending)")
    session.insert("rollup_sent", sent)

    runs = _by_task(session, "run_total", "sending", earliest)
    spans = (_span(task, runs[task["task_id"]], tags[task["task_id"]], ledger_id) for task in changed)
    forward_queue.add(session, (_request(run, ledger_id) for run in in_runs(spans)), rollup=True)
    return len(changed)


def _horizon(window_ns: int) -> int:
    return max(0, time.time_ns() - window_ns)


def _take_due(session: Session, horizon: int) -> list[Row]:
    """A pending task is put back until its window closes, and is returned only if it has been published before."""
    due = f"SELECT task_id FROM rollup_due WHERE idle_since_ns <= $horizon LIMIT {_TASKS_AT_ONCE}"
    session.stage("due", due, horizon=horizon)
    session.stage("due_task", f"SELECT * FROM task_total WHERE {_OF_DUE}")
    session.run(f"DELETE FROM rollup_due WHERE {_OF_DUE}")
    session.run(f"INSERT INTO rollup_due SELECT task_id, last_ns FROM due_task WHERE {PENDING}", horizon=horizon)
    return session.rows(
        f"""SELECT t.*, {STATUS} AS status, revision, digest, coalesce(sent.cost, 0) AS sent_cost
            FROM due_task t LEFT JOIN (SELECT * FROM rollup_sent WHERE {_OF_DUE}) sent ON sent.task_id = t.task_id
            WHERE revision IS NOT NULL OR NOT ({PENDING})""",
        horizon=horizon,
    )


def _by_task(session: Session, table: str, tasks: str, earliest: int) -> dict[str, list[Row]]:
    grouped = defaultdict(list)
    query = f"SELECT * FROM {table} WHERE start_ns >= $earliest AND task_id IN (SELECT task_id FROM {tasks})"
    for row in session.rows(f"{query} ORDER BY start_ns", earliest=earliest):
        grouped[row["task_id"]].append(row)
    return grouped


def _hash(size: int, *parts: object) -> bytes:
    return hashlib.blake2b(orjson.dumps(parts), digest_size=size).digest()


def _digest(task: Row, tags: list[Row]) -> int:
    facts = ("status", "cost", "people_cost", "type", "variant", "value", "criterion", *_COUNTS)
    labels = sorted((tag["name"], tag["tag"]) for tag in tags)
    return int.from_bytes(_hash(8, *(task[name] for name in facts), labels), signed=True)


def _span(task: Row, runs: list[Row], tags: list[Row], ledger_id: str) -> bytes:
    now, ids = time.time_ns(), _hash(24, ledger_id, task["task_id"], task["presented_ns"], task["revision"])
    attributes = {
        names.KIND: "rollup",
        names.TASK_ID: task["task_id"],
        names.TASK_TYPE: task["type"],
        names.TASK_VARIANT: task["variant"],
        names.TASK_VALUE: task["value"],
        names.COST: to_usd(task["cost"]),
        names.OUTCOME: task["verdict"],
        names.OUTCOME_AT: task["verdict"] and to_rfc3339(task["verdict_ns"]),
        names.OUTCOME_USD: None if task["people_cost"] is None else to_usd(task["people_cost"]),
        names.OUTCOME_CRITERION: task["criterion"],
        f"{names.ROLLUP}revision": task["revision"],
        f"{names.ROLLUP}delta_usd": to_usd(task["cost"] - task["sent_cost"]),
        f"{names.ROLLUP}status": task["status"],
        f"{names.ROLLUP}presented_at": to_rfc3339(task["presented_ns"]),
        f"{names.ROLLUP}seconds": (task["last_ns"] - task["presented_ns"]) / SECOND,
        **{f"{names.ROLLUP}{name}": task[name] for name in _COUNTS},
        **{f"{names.TAG}{tag['name']}": tag["tag"] for tag in tags},
    }
    span = Span(
        trace_id=ids[:16],
        span_id=ids[16:],
        flags=_SAMPLED,
        name="rollup",
        kind=Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=now,
        end_time_unix_nano=now + 1000,
        attributes=key_values(attributes),
        links=[_link(run) for run in runs if run["span_id"] and int(run["trace_id"], 16)],
    )
    return delimited(b"\x12", span.SerializeToString())


def _link(run: Row) -> Any:
    facts = {names.RUN_ID: run["run_id"], names.RUN_ATTEMPT: run["attempt"], names.COST: to_usd(run["cost"])}
    return {
        "trace_id": bytes.fromhex(run["trace_id"]),
        "span_id": run["span_id"].to_bytes(8, signed=True),
        "attributes": key_values(
            facts | {names.RUN_BRANCH: run["branch"], names.RUN_ENDED_REASON: run["ended_reason"]}
        ),
    }


def _request(spans: list[bytes], ledger_id: str) -> bytes:
    request = ExportTraceServiceRequest()
    resource = {"attributes": key_values({"service.name": "taskcost", names.FORWARDED_BY: ledger_id})}
    scope = request.resource_spans.add(resource=resource).scope_spans.add(scope={"name": "taskcost.rollup"})
    scope.MergeFromString(b"".join(spans))
    return bytes(request.SerializeToString())
