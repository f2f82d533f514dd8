"""The ledger's tables. Times are nanoseconds since 1970, and every `cost` is billionths of a dollar."""

import pyarrow as pa

from taskcost_processor.errors import UserError
from taskcost_processor.ledger import followers
from taskcost_processor.ledger.engine import Engine, no_ledger
from taskcost_semconv.usage import TOKEN_KINDS

VERSION = 1

TOKENS = tuple(f"{kind}_tokens" for kind in TOKEN_KINDS)
# What is left of `cost` after these is fees, or a tool's price.
TOKEN_COSTS = ("input_cost", "cache_write_cost", "cache_read_cost", "output_cost")
# Summed from observations to runs, models and tasks alike.
SPEND = ("calls", "unpriced_calls", "estimated_calls", "tools", *TOKENS, "cost", *TOKEN_COSTS, "tool_cost")
# Parts of a task's cost that do not overlap. What is left was spent on first attempts and follow-ups.
WORK_COSTS = ("evaluator_cost", "branch_cost", "abandoned_cost", "retry_cost")
# Parts of a task's time from first start to last end that do not overlap.
TIMES = ("model_ns", "tool_ns", "waiting_ns")
# This bit of an observation's `id` is set where the sender chose the id, and may use it again at any later time.
NAMED = 1


def _of(arrow_type: pa.DataType, *columns: str) -> list[tuple[str, pa.DataType]]:
    return [(column, arrow_type) for column in columns]


_TEXT, _BIG, _INT, _SMALL, _REAL, _FLAG = pa.string(), pa.int64(), pa.int32(), pa.int16(), pa.float64(), pa.bool_()

# One report of one span. Rows are only added, but a late arrival may fill in `task_id` and `run_id` or set `dropped`.
OBSERVATION = pa.schema(
    [
        *_of(_BIG, "id", "start_ns", "end_ns", "span_id"),  # `id` is a hash of the record's identity
        *_of(_TEXT, "parent_id"),  # a `span_id` as text, which DuckDB stores once for all the siblings
        *_of(_INT, "response_id"),  # a hash, which is only ever compared between calls that overlap in time
        *_of(_TEXT, "kind"),  # see `receive.normalise`
        *_of(_TEXT, "library"),  # the instrumentor's name, or null for a record with a `taskcost.record.id`
        *_of(_SMALL, "dropped"),  # 0, or why another observation counts in its place
        *_of(_TEXT, "trace_id", "task_id", "type", "variant"),
        *_of(_REAL, "value"),
        *_of(_TEXT, "run_id", "parent_run_id", "branch", "ended_reason"),
        *_of(_INT, "attempt", "expected_calls"),
        *_of(_FLAG, "evaluator"),
        *_of(_SMALL, "calls"),  # 0 for a request that was refused, and for the further parts of one call
        *_of(_TEXT, "provider", "request_model", "model", "tool", "source"),
        *_of(_BIG, *TOKENS, "cost", *TOKEN_COSTS),
        *_of(_TEXT, "tags", "details", "control"),  # see `packed`
    ]
)

OUTCOME = pa.schema(
    [
        *_of(_BIG, "id"),  # a hash of what was said, so that saying it again changes nothing
        *_of(_TEXT, "task_id", "verdict", "criterion", "type", "variant"),
        *_of(_BIG, "at_ns", "received_ns", "presented_ns", "people_cost"),
        *_of(_FLAG, "correction"),
    ]
)

RUN_TOTAL = pa.schema(
    [
        *_of(_TEXT, "task_id", "run_id", "parent_run_id", "branch", "trace_id", "model", "ended_reason"),
        *_of(_BIG, "span_id", "start_ns", "end_ns", "attempt", "expected_calls"),
        *_of(_FLAG, "retry"),
        *_of(_BIG, *SPEND, "evaluator_cost"),
    ]
)

# The columns of a task that come from its spans alone. `start_ns` is null for a task that no agent ran.
TASK_SPANS = pa.schema(
    [
        *_of(_TEXT, "task_id", "trace_id", "span_type", "span_variant"),
        *_of(_FLAG, "mixed"),  # it ran under more than one variant
        *_of(_REAL, "value"),
        *_of(_BIG, "start_ns", "end_ns", "runs", "attempts", *SPEND, *WORK_COSTS, *TIMES),
    ]
)

# The columns of a task that its outcomes can change.
TASK_VERDICT = pa.schema(
    [
        *_of(_TEXT, "type", "variant", "verdict", "criterion"),
        *_of(_BIG, "presented_ns", "last_ns", "verdict_ns", "first_verdict_ns", "people_cost"),
    ]
)

TASK_TOTAL = pa.schema([*TASK_SPANS, *TASK_VERDICT])

TABLES = {
    "ledger_version": pa.schema(_of(_INT, "version")),
    # Acknowledged and not yet folded in: each row holds two Arrow IPC streams.
    "inbox": pa.schema([*_of(_BIG, "id", "received_ns", "size"), *_of(pa.binary(), "observations", "outcomes")]),
    "observation": OBSERVATION,
    "outcome": OUTCOME,
    "run_total": RUN_TOTAL,
    "task_total": TASK_TOTAL,
    # `model` is null for a task's tools, and for a task that made no call.
    "task_model": pa.schema([*_of(_TEXT, "task_id", "model"), *_of(_BIG, "start_ns", "runs", *SPEND)]),
    "task_tag": pa.schema([*_of(_TEXT, "task_id", "name", "tag"), *_of(_BIG, "start_ns")]),
    "repricing": pa.schema([*_of(_BIG, "at_ns", "calls", "cost_before", "cost_after"), *_of(_TEXT, "prices", "scope")]),
    "pruned": pa.schema(_of(_BIG, "before_ns")),  # see `retention`
    **followers.TABLES,
}


def _dollars(column: str) -> str:
    return f"CAST({column} AS DECIMAL(24, 0)) * 0.000000001"


VIEWS = {
    "agent_run": f"""
        SELECT r.run_id, r.task_id, r.attempt, r.parent_run_id, coalesce(r.model, '') AS model,
               r.input_tokens, r.cache_write_tokens, r.cache_read_tokens, r.output_tokens,
               {_dollars("r.cost")} AS usd_cost, coalesce(r.ended_reason, 'unknown') AS ended_reason,
               t.verdict AS outcome, r.branch, r.calls, r.unpriced_calls, r.estimated_calls, r.trace_id,
               to_timestamp(r.start_ns / 1e9) AS started_at, to_timestamp(r.end_ns / 1e9) AS ended_at
        FROM run_total r JOIN task_total t ON t.task_id = r.task_id""",
    "task": f"""
        SELECT task_id, to_timestamp(presented_ns / 1e9) AS presented_at, verdict AS final_outcome,
               to_timestamp(verdict_ns / 1e9) AS outcome_at, criterion, type, variant, value, runs, calls,
               unpriced_calls, estimated_calls, {_dollars("cost")} AS usd, {_dollars("people_cost")} AS people_usd,
               to_timestamp(last_ns / 1e9) AS last_active_at, trace_id
        FROM task_total""",
}


def ensure(engine: Engine, create: bool) -> None:
    """Lay out an empty store. One that holds anything but a ledger of this format is refused untouched."""
    with engine.writing() as session:
        existing = engine.table_names(session)
        if not existing:
            if not create:
                raise no_ledger(engine.name)
            for name, columns in TABLES.items():
                engine.create(session, name, columns)
            for name, query in VIEWS.items():
                session.run(f"CREATE VIEW {name} AS {query}")
            session.run("INSERT INTO ledger_version VALUES ($version)", version=VERSION)
        elif "ledger_version" not in existing:
            raise UserError(
                f"{engine.name} holds other tables and is not a taskcost ledger, so it was left as it is. "
                "Give --store a new file or an empty schema."
            )
        elif (found := session.rows("SELECT version FROM ledger_version")[0]["version"]) > VERSION:
            raise UserError(
                f"the ledger {engine.name} has format {found}, and this release reads up to {VERSION}. "
                "Upgrade taskcost."
            )
