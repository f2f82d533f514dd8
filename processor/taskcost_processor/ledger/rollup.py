"""The SQL that rolls observations up into runs, models, tags and tasks.

Observations are first grouped into `slice`s that agree in every label, so that the costlier steps see few rows.
"""

from taskcost_processor.ledger.schema import SPEND, TOKEN_COSTS, TOKENS
from taskcost_processor.ledger.sql import at_greatest, sums, total, uncovered
from taskcost_semconv.attributes import ENDED_REASONS, NOT_FAILURES
from taskcost_semconv.times import LATEST

_FAILURES = tuple(reason for reason in ENDED_REASONS if reason not in NOT_FAILURES)
_EARLIER = "ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING"
# A trace id and a span id that go together: those of the run's own span, if that has arrived.
_RUNS_OWN_SPAN = "min(CASE WHEN kind = 'run' THEN '0' ELSE '1' END || trace_id || CAST(coalesce(span_id, 0) AS TEXT))"


def slices(observed: str) -> str:
    return f"""
    SELECT task_id, run_id, trace_id, kind, model, source, type, variant, value, tags, evaluator, ended_reason,
           dropped = 0 AS counted, min(start_ns) AS start_ns, max(end_ns) AS end_ns, max(attempt) AS attempt,
           max(parent_run_id) AS parent_run_id, max(branch) AS branch, sum(expected_calls) AS expected_calls,
           min(span_id) AS span_id, max(end_ns) AS labelled_ns,
           max(CASE WHEN kind = 'labels' OR kind = 'task' AND control IS NULL THEN start_ns END) AS stated_ns,
           {sums(("calls", *TOKENS, "cost", *TOKEN_COSTS))},
           CASE WHEN source = 'unpriced' THEN sum(calls) ELSE 0 END AS unpriced_calls,
           CASE WHEN source = 'estimated' THEN sum(calls) ELSE 0 END AS estimated_calls,
           CASE WHEN kind = 'tool' THEN count(*) ELSE 0 END AS tools,
           CASE WHEN kind = 'tool' THEN {total("cost")} ELSE 0 END AS tool_cost
    FROM ({observed}) o
    GROUP BY task_id, run_id, trace_id, kind, model, source, type, variant, value, tags, evaluator, ended_reason,
             dropped = 0, CASE WHEN kind = 'verdict' THEN id END"""


# Where a task has `labels` spans, what other spans only repeat may be stale, and ranks below all that was stated.
RANK_LABELS = """
    UPDATE slice SET labelled_ns = coalesce(stated_ns, end_ns >> 10)
    WHERE task_id IN (SELECT task_id FROM slice WHERE kind = 'labels')"""

DELETE_BARE_VERDICTS = """
    DELETE FROM slice WHERE kind = 'verdict' AND NOT EXISTS (
        SELECT 1 FROM slice s WHERE s.task_id = slice.task_id AND s.trace_id = slice.trace_id
                                AND s.kind IN ('call', 'tool') AND s.end_ns > slice.start_ns)"""

RUNS = f"""
    WITH grouped AS (
        SELECT task_id, coalesce(run_id, trace_id) AS run_id, max(parent_run_id) AS parent_run_id,
               max(branch) AS branch, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
               substr({_RUNS_OWN_SPAN}, 2, 32) AS trace_id, CAST(substr({_RUNS_OWN_SPAN}, 34) AS BIGINT) AS span_id,
               {at_greatest("CASE WHEN counted THEN model END", "cost")} AS model,
               {at_greatest("ended_reason", "end_ns")} AS ended_reason,
               coalesce(max(attempt), 1) AS stated_attempt,
               CAST(sum(expected_calls) FILTER (WHERE counted) AS BIGINT) AS expected_calls,
               bool_or(run_id IS NOT NULL OR counted AND kind IN ('call', 'tool', 'run')) AS worked,
               {sums(SPEND, "counted")},
               {total("cost", "counted AND evaluator")} AS evaluator_cost
        FROM slice GROUP BY task_id, coalesce(run_id, trace_id)
    ), flagged AS (
        -- A trace in which nothing was spent is a run only of a task that has no other.
        SELECT *, parent_run_id IS NULL AND (stated_attempt > coalesce(lag(stated_attempt) OVER peers, 1)
                                             OR coalesce(lag(ended_reason) OVER peers IN {_FAILURES}, false)) AS anew
        FROM grouped WHERE worked OR NOT EXISTS (SELECT 1 FROM grouped g WHERE g.task_id = grouped.task_id AND g.worked)
        WINDOW peers AS (PARTITION BY task_id, parent_run_id IS NULL ORDER BY start_ns, stated_attempt, run_id)
    )
    SELECT *, anew OR parent_run_id IS NULL AND stated_attempt > 1 AS retry,
           greatest(stated_attempt, 1 + sum(CAST(anew AS INTEGER)) OVER (in_order ROWS UNBOUNDED PRECEDING)) AS attempt,
           greatest(0, start_ns - max(end_ns) OVER (in_order {_EARLIER})) AS waiting_ns
    FROM flagged
    WINDOW in_order AS (PARTITION BY task_id ORDER BY start_ns, parent_run_id IS NOT NULL, stated_attempt, run_id)"""

MODELS = f"""
    SELECT task_id, model, min(start_ns) AS start_ns, count(DISTINCT coalesce(run_id, trace_id)) AS runs, {sums(SPEND)}
    FROM slice WHERE counted AND (calls > 0 OR cost > 0) GROUP BY task_id, model"""

TAGS = f"""
    SELECT task_id, split_part(pair, chr(31), 1), {at_greatest("split_part(pair, chr(31), 2)", "labelled_ns")},
           min(start_ns)
    FROM (
        SELECT task_id, unnest(string_to_array(substr(tags, 2), chr(30))) AS pair,
               min(start_ns) AS start_ns, max(labelled_ns) AS labelled_ns
        FROM slice WHERE tags IS NOT NULL GROUP BY task_id, tags
    ) pairs
    GROUP BY task_id, split_part(pair, chr(31), 1)"""


def busy_times(observed: str) -> str:
    """Work that overlaps counts once, and a model call inside a tool counts as the model's time."""
    return f"""
    SELECT task_id, coalesce(sum({uncovered("model_reached")}) FILTER (WHERE kind = 'call'), 0) AS calling_ns,
           sum({uncovered("reached")}) AS busy_ns
    FROM (
        SELECT task_id, kind, start_ns, end_ns, max(end_ns) OVER earlier AS reached,
               max(CASE WHEN kind = 'call' THEN end_ns END) OVER earlier AS model_reached
        FROM ({observed}) o WHERE kind IN ('call', 'tool') AND dropped = 0
        WINDOW earlier AS (PARTITION BY task_id ORDER BY start_ns {_EARLIER})
    ) steps GROUP BY task_id"""


def _work_cost(condition: str) -> str:
    return total("cost - evaluator_cost", condition)


_ABANDONED = "coalesce(ended_reason = 'abandoned', false)"
TASKS = f"""
    WITH labels AS (
        SELECT task_id, min(start_ns) AS start_ns, max(end_ns) AS end_ns,
               {at_greatest("trace_id", f"{LATEST} - start_ns")} AS trace_id,
               {at_greatest("type", "labelled_ns")} AS span_type, max(variant) AS span_variant,
               coalesce(min(variant) <> max(variant), false) AS mixed,
               CAST({at_greatest("CAST(value AS TEXT)", "labelled_ns")} AS DOUBLE PRECISION) AS value
        FROM slice GROUP BY task_id
    ), spend AS (
        SELECT task_id, count(*) AS runs, max(attempt) AS attempts, {sums((*SPEND, "evaluator_cost", "waiting_ns"))},
               {_work_cost("parent_run_id IS NOT NULL")} AS branch_cost,
               {_work_cost(f"parent_run_id IS NULL AND {_ABANDONED}")} AS abandoned_cost,
               {_work_cost(f"retry AND NOT {_ABANDONED}")} AS retry_cost
        FROM run_after GROUP BY task_id
    )
    SELECT *, coalesce(calling_ns, 0) AS model_ns, coalesce(busy_ns - calling_ns, 0) AS tool_ns
    FROM labels JOIN spend USING (task_id) LEFT JOIN busy USING (task_id)"""
