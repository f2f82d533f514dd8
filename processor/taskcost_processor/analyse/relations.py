"""The ledger as three plain relations, for export: `agent_run`, `task` and `calls`."""

from typing import Any, NamedTuple

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from taskcost_processor.analyse.prices import prices_note
from taskcost_processor.analyse.terms import STATUS, Parameters, Terms
from taskcost_processor.errors import UserError
from taskcost_processor.ledger.engine import Session
from taskcost_processor.ledger.packed import unpack
from taskcost_processor.ledger.pages import pages
from taskcost_processor.ledger.schema import TOKEN_COSTS, TOKENS
from taskcost_semconv.times import LATEST, to_rfc3339

DOLLARS = pa.decimal128(19, 9)
TIME = pa.timestamp("us", "UTC")
# A model call, with any further parts that it was billed in, or a tool that cost something.
BILLED = f"dropped = 0 AND (calls > 0 OR cost > 0 OR {' + '.join(TOKENS)} > 0)"

_TEXT, _COUNT = pa.string(), pa.int64()
_MOST_ROWS_AT_ONCE = 1_000_000

type Columns = dict[str, tuple[str, pa.DataType]]  # for each name: SQL that gives nanos or nanoseconds, and the type


class _Relation(NamedTuple):
    columns: Columns
    source: str
    time: str  # which puts a row in a period
    order: str
    weighed: str


def _plain(arrow_type: pa.DataType, *names: str, table: str = "") -> Columns:
    return {name: (table + name, arrow_type) for name in names}


def _known(amount: str, unpriced: str) -> tuple[str, pa.DataType]:
    return f"CASE WHEN NOT ({unpriced}) THEN {amount} END", DOLLARS


def _of_task(name: str, tasks_own: str) -> Columns:
    """A report goes by the task's labels, so a call has its own only outside any task."""
    return {name: (f"CASE WHEN task_id IS NULL THEN {name} ELSE {tasks_own} END", _TEXT)}


# In the form of `packed`. Citus can read them only beside `task_total`, which is sharded alike.
_TAGS = "(SELECT string_agg(chr(30) || name || chr(31) || tag, '') FROM task_tag WHERE task_id = task_total.task_id)"
_EXACTNESS = ("calls", "unpriced_calls", "estimated_calls")
_UNPRICED = "coalesce(source, '') = 'unpriced' AND cost = 0"
_RELATIONS = {
    "agent_run": _Relation(
        {
            **_plain(_TEXT, "run_id", "task_id", table="r."),
            "attempt": ("r.attempt", _COUNT),
            "parent_run_id": ("r.parent_run_id", _TEXT),
            "model": ("coalesce(r.model, '')", _TEXT),
            **_plain(_COUNT, *TOKENS[:4], table="r."),
            "usd_cost": _known("r.cost", "r.unpriced_calls > 0 AND r.cost = 0"),
            "ended_reason": ("coalesce(r.ended_reason, 'unknown')", _TEXT),
            "outcome": ("t.verdict", _TEXT),
            "branch": ("r.branch", _TEXT),
            **_plain(_COUNT, *_EXACTNESS, table="r."),
            "trace_id": ("r.trace_id", _TEXT),
            "started_at": ("r.start_ns", TIME),
            "ended_at": ("r.end_ns", TIME),
        },
        "run_total r JOIN task_total t ON t.task_id = r.task_id AND r.start_ns >= $since WHERE true",
        "t.presented_ns",
        "r.task_id, r.start_ns, r.run_id",
        "SELECT presented_ns AS ns, runs AS rows_at FROM task_total",
    ),
    "task": _Relation(
        {
            "task_id": ("task_id", _TEXT),
            "presented_at": ("presented_ns", TIME),
            "final_outcome": ("verdict", _TEXT),
            "outcome_at": ("verdict_ns", TIME),
            **_plain(_TEXT, "criterion", "type", "variant"),
            "value": ("value", pa.float64()),
            **_plain(_COUNT, "runs", *_EXACTNESS),
            "usd": _known("cost", "unpriced_calls > 0 AND cost = 0"),
            "people_usd": ("people_cost", DOLLARS),
            "last_active_at": ("last_ns", TIME),
            "trace_id": ("trace_id", _TEXT),
            "status": (STATUS, _TEXT),
            "tags": (_TAGS, _TEXT),
        },
        "task_total WHERE true",
        "presented_ns",
        "task_id",
        "SELECT presented_ns AS ns, 1 AS rows_at FROM task_total",
    ),
    "calls": _Relation(
        {
            "task_id": ("task_id", _TEXT),
            "run_id": ("coalesce(run_id, trace_id)", _TEXT),
            "started_at": ("start_ns", TIME),
            "ended_at": ("end_ns", TIME),
            "kind": ("kind", _TEXT),
            "calls": ("calls", _COUNT),
            "role": ("CASE WHEN evaluator THEN 'evaluator' ELSE 'agent' END", _TEXT),
            **_plain(_TEXT, "provider", "request_model", "model", "tool"),
            **_plain(_COUNT, *TOKENS),
            "usd": _known("cost", _UNPRICED),
            **{name.replace("_cost", "_usd"): _known(name, _UNPRICED) for name in TOKEN_COSTS},
            "fees_usd": _known(f"cost - {' - '.join(TOKEN_COSTS)}", _UNPRICED),
            "source": ("source", _TEXT),
            **_of_task("type", "task_type"),
            **_of_task("variant", "task_variant"),
            **_of_task("tags", "task_tags"),
            "trace_id": ("trace_id", _TEXT),
        },
        f"""observation LEFT JOIN (
                SELECT task_id, type AS task_type, variant AS task_variant, {_TAGS} AS task_tags FROM task_total
                WHERE presented_ns < $until AND last_ns >= $since
            ) t USING (task_id) WHERE {BILLED}""",
        "start_ns",
        "id",
        f"SELECT start_ns AS ns, 1 AS rows_at FROM observation WHERE {BILLED}",
    ),
}


def plan(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    """An export's terms, and the periods in which to ask for it."""
    cut = pages(session, _relation(parameters).weighed, terms.since_ns, terms.until_ns)
    return {
        "relation": parameters["relation"],
        **terms.as_json(),
        "prices": prices_note(session),
        "rows": sum(page.rows for page in cut),
        "pages": [
            {
                "since": to_rfc3339(page.since_ns),
                "until": None if page.until_ns == LATEST else to_rfc3339(page.until_ns),
                "rows": page.rows,
            }
            for page in cut
        ],
    }


def rows(session: Session, terms: Terms, parameters: Parameters) -> pa.Table:
    """Every row carries its terms, so that they survive in a format that has nowhere else for them."""
    relation = _relation(parameters)
    source = f"{relation.source} AND {relation.time} >= $since AND {relation.time} < $until"
    if session.rows(f"SELECT count(*) AS size FROM {source}", **terms.sql)[0]["size"] > _MOST_ROWS_AT_ONCE:
        raise UserError(
            f"that is more than {_MOST_ROWS_AT_ONCE:,} rows at once. Ask for a shorter period, "
            "or use `taskcost export`, which asks in pages."
        )
    selected = ", ".join(f"{sql} AS {name}" for name, (sql, _) in relation.columns.items())
    found = session.table(f"SELECT {selected} FROM {source} ORDER BY {relation.time}, {relation.order}", **terms.sql)
    columns = {name: _typed(found[name].combine_chunks(), kind) for name, (_, kind) in relation.columns.items()}
    if "tags" in columns:
        columns["tags"] = _tags_as_json(columns["tags"])
    for name, value, kind in (
        ("as_of", terms.now_ns, TIME),
        ("prices", prices_note(session)["summary"], _TEXT),
        ("escalation_usd", terms.escalation_cost, DOLLARS),
    ):
        columns[name] = _typed(pa.repeat(pa.scalar(value, _TEXT if kind == _TEXT else _COUNT), len(found)), kind)
    return pa.table(columns)


def _relation(parameters: Parameters) -> _Relation:
    if (name := parameters.get("relation", "")) not in _RELATIONS:
        raise UserError(f"there is no relation {name!r:.40} to export: use agent_run, task or calls")
    return _RELATIONS[name]


def _typed(values: pa.Array, kind: pa.DataType) -> pa.Array:
    if kind == DOLLARS:
        return values.cast(_COUNT).cast(pa.decimal128(19, 0)).view(DOLLARS)
    if kind == TIME:
        return pc.divide(values.cast(_COUNT), 1000).cast(TIME)
    return values.cast(kind)


def _tags_as_json(packed: pa.Array) -> pa.Array:
    encoded = packed.dictionary_encode()
    texts = [orjson.dumps(unpack(tags), option=orjson.OPT_SORT_KEYS) for tags in encoded.dictionary.to_pylist()]
    return pa.array(texts, _TEXT).take(encoded.indices)
