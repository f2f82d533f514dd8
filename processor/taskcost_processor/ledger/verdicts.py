"""The SQL that decides which of a task's verdicts holds."""

from __future__ import annotations

from taskcost_processor.ledger.sql import at_greatest

MIXED = "(mixed)"
# What `judged` needs from a task's spans.
FROM_SPANS = "task_id, span_type, span_variant, mixed, start_ns, end_ns"


def holding_verdicts(condition: str) -> str:
    """A correction wipes out what came before it. Of the rest an escalation stands, and otherwise the latest holds.

    On a tie the greater word wins, and `rejected` sorts after `accepted`. What people cost is the latest that
    was given, but another verdict can only raise the cost of an escalation, and only by coming after it.
    """
    escalated_ns = "min(standing_ns) FILTER (WHERE verdict = 'escalated')"
    later = "verdict <> 'escalated' AND people_cost > 0"
    return f"""
    WITH history AS (
        SELECT *, max(CASE WHEN correction THEN at_ns END) OVER (PARTITION BY task_id) AS corrected_ns
        FROM outcome WHERE {condition}
    ), standing AS (
        SELECT *, CASE WHEN corrected_ns IS NULL OR at_ns > corrected_ns OR correction AND at_ns = corrected_ns
                       THEN at_ns END AS standing_ns
        FROM history
    )
    SELECT task_id, min(at_ns) AS first_verdict_ns, min(presented_ns) AS told_presented_ns,
           CASE WHEN {escalated_ns} IS NULL THEN {at_greatest("verdict", "standing_ns")} ELSE 'escalated' END
               AS verdict,
           coalesce({escalated_ns}, max(standing_ns)) AS verdict_ns,
           {at_greatest("criterion", "standing_ns")} AS criterion,
           CASE WHEN {escalated_ns} IS NULL THEN {_latest_cost("true")} ELSE greatest(
               {_latest_cost("verdict = 'escalated'")},
               CASE WHEN max(standing_ns) FILTER (WHERE {later}) >= {escalated_ns} THEN {_latest_cost(later)} END
           ) END AS people_cost,
           {at_greatest("type", "at_ns")} AS told_type, {at_greatest("variant", "at_ns")} AS told_variant
    FROM standing GROUP BY task_id"""


def _latest_cost(condition: str) -> str:
    digits = f"CASE WHEN {condition} THEN CAST({10**18} + people_cost AS TEXT) END"
    return f"CAST({at_greatest(digits, 'standing_ns')} AS BIGINT) - {10**18}"


def judged(spans: str) -> str:
    """The `TASK_VERDICT` columns of the `touched` tasks, given a query for `FROM_SPANS`.

    A verdict alone makes a task only if it says when that was presented.
    """
    holding = holding_verdicts("task_id IN (SELECT task_id FROM touched)")
    return f"""
    SELECT task_id, start_ns, coalesce(span_type, told_type) AS type,
           CASE WHEN mixed THEN '{MIXED}' ELSE coalesce(span_variant, told_variant) END AS variant,
           verdict, criterion, coalesce(start_ns, told_presented_ns) AS presented_ns,
           coalesce(end_ns, told_presented_ns) AS last_ns, verdict_ns, first_verdict_ns, people_cost
    FROM ({spans}) spans FULL JOIN ({holding}) holding USING (task_id)
    WHERE start_ns IS NOT NULL OR told_presented_ns IS NOT NULL"""
