"""The SQL that decides which of a task's verdicts holds."""

from taskcost_processor.ledger.sql import at_greatest

MIXED = "(mixed)"
# What `judged` needs from a task's spans.
FROM_SPANS = "task_id, span_type, span_variant, mixed, start_ns, end_ns"


def holding_verdicts(outcomes: str) -> str:
    """A correction wipes out what came before it. Of the rest an escalation stands, and otherwise the latest holds.

    What had arrived by the time of a correction came before it, however far ahead it was misdated.
    On a tie the worse holds. What people cost is the latest that was given, but another verdict can only raise the
    cost of an escalation, and only by coming after it. Text is dear to aggregate, so rows without any are kept from it.
    """
    further = "verdict <> 'escalated' AND people_cost > 0"
    return f"""
    WITH standing AS (
        SELECT *, CASE WHEN corrected_ns IS NULL OR correction AND at_ns = corrected_ns
                            OR at_ns > corrected_ns AND received_ns >= cleared_ns THEN at_ns END AS standing_ns
        FROM {outcomes} told LEFT JOIN (
            SELECT task_id, max(at_ns) AS corrected_ns,
                   max(CASE WHEN at_ns <= received_ns THEN at_ns ELSE 0 END) AS cleared_ns
            FROM {outcomes} told WHERE correction GROUP BY task_id
        ) corrections USING (task_id)
    ), times AS (
        SELECT task_id, min(at_ns) AS first_verdict_ns,
               min(presented_ns) FILTER (WHERE standing_ns IS NOT NULL) AS told_presented_ns,
               min(CASE WHEN verdict = 'escalated' THEN standing_ns END) AS escalated_ns,
               max(CASE WHEN verdict = 'rejected' THEN standing_ns END) AS rejected_ns, max(standing_ns) AS latest_ns
        FROM standing GROUP BY task_id
    ), labels AS (
        SELECT task_id, {at_greatest("criterion", "standing_ns")} AS criterion,
               {at_greatest("type", "at_ns")} AS told_type, {at_greatest("variant", "at_ns")} AS told_variant
        FROM standing WHERE coalesce(criterion, type, variant) IS NOT NULL GROUP BY task_id
    ), costs AS (
        SELECT task_id, {_latest_cost("true")} AS latest_cost, {_latest_cost(further)} AS further_cost,
               {_latest_cost("verdict = 'escalated'")} AS escalation_cost,
               max(CASE WHEN {further} THEN standing_ns END) AS further_ns
        FROM standing WHERE people_cost IS NOT NULL GROUP BY task_id
    )
    SELECT task_id, first_verdict_ns, told_presented_ns, criterion, told_type, told_variant,
           CASE WHEN escalated_ns IS NOT NULL THEN 'escalated' WHEN rejected_ns = latest_ns THEN 'rejected'
                ELSE 'accepted' END AS verdict,
           coalesce(escalated_ns, latest_ns) AS verdict_ns,
           CASE WHEN escalated_ns IS NULL THEN latest_cost
                ELSE greatest(escalation_cost, CASE WHEN further_ns >= escalated_ns THEN further_cost END)
           END AS people_cost
    FROM times LEFT JOIN labels USING (task_id) LEFT JOIN costs USING (task_id)"""


def _latest_cost(condition: str) -> str:
    digits = f"CASE WHEN {condition} THEN CAST({10**18} + people_cost AS TEXT) END"
    return f"CAST({at_greatest(digits, 'standing_ns')} AS BIGINT) - {10**18}"


def judged(spans: str) -> str:
    """The `TASK_VERDICT` columns of the `touched` tasks, given their `history` and a query for `FROM_SPANS`.

    A verdict alone makes a task only if it says when that was presented.
    """
    return f"""
    SELECT task_id, start_ns, coalesce(span_type, told_type) AS type,
           CASE WHEN mixed THEN '{MIXED}' ELSE coalesce(span_variant, told_variant) END AS variant,
           verdict, criterion, coalesce(start_ns, told_presented_ns) AS presented_ns,
           coalesce(end_ns, told_presented_ns) AS last_ns, verdict_ns, first_verdict_ns, people_cost
    FROM ({spans}) spans FULL JOIN ({holding_verdicts("history")}) holding USING (task_id)
    WHERE start_ns IS NOT NULL OR told_presented_ns IS NOT NULL"""
