"""What in the ledger would make the number wrong, each with its remedy."""

from collections.abc import Iterator
from typing import Any

from taskcost_processor.analyse.prices import price_list
from taskcost_processor.analyse.similar_ids import doubles, similar_tasks
from taskcost_processor.analyse.terms import IN_PERIOD, Parameters, Terms
from taskcost_processor.ledger.engine import Row, Session
from taskcost_processor.ledger.forward_queue import backlog
from taskcost_processor.ledger.schema import TOKENS
from taskcost_semconv.money import to_usd
from taskcost_semconv.times import SECOND

type Finding = dict[str, Any]

_MOST_EXAMPLES = 10
_FORWARDER_GRACE = 60 * SECOND


def finding(check: str, count: int, problem: str, remedy: str, examples: list[Row]) -> Finding:
    return {"check": check, "count": count, "problem": problem, "remedy": remedy, "examples": examples}


def doctor(session: Session, terms: Terms, parameters: Parameters) -> dict[str, Any]:
    checks = (_calls, _unmatched_verdicts, _doubled_tasks, _incomplete_runs, _forwarder)
    return {**terms.as_json(), "findings": [found for check in checks for found in check(session, terms)]}


def _calls(session: Session, terms: Terms) -> Iterator[Finding]:
    groups = session.rows(
        f"""SELECT provider, model, source, task_id IS NULL AS unattributed,
                   details IS NOT NULL OR {" + ".join(TOKENS)} > 0 AS metered,
                   coalesce(details LIKE '%' || chr(30) || 'estimated' || chr(31) || 'true%', false) AS cut_short,
                   sum(calls) AS calls, sum(cost) AS cost
            FROM observation WHERE dropped = 0 AND start_ns >= $since AND start_ns < $until
                 AND (source IN ('unpriced', 'estimated') AND calls > 0 OR task_id IS NULL AND (calls > 0 OR cost > 0))
            GROUP BY 1, 2, 3, 4, 5, 6""",
        **terms.sql,
    )
    unpriced = [group for group in groups if group["source"] == "unpriced" and group["calls"]]
    estimated = [group for group in groups if group["source"] == "estimated" and group["calls"]]
    for check, chosen, problem, remedy in (
        (
            "unpriced",
            [group for group in unpriced if group["metered"]],
            f"Calls have no price in {price_list()} or your price file, so every cost is too low.",
            "Give the model's rates or an alias in a price file (TASKCOST_PRICES), or upgrade genai-prices. "
            "Then run `taskcost reprice --prices FILE`.",
        ),
        (
            "unpriced",
            [group for group in unpriced if not group["metered"]],
            "Calls came with no usage, so they cannot be priced, and every cost is too low.",
            "Have their sender record gen_ai.usage.* or taskcost.cost.usd, or meter them with taskcost.instrument().",
        ),
        (
            "estimated",
            [group for group in estimated if group["cut_short"]],
            "Calls have estimated token counts, because their replies were cut short or gave no usage.",
            "Read streams to their end, and look for timeouts and killed processes. `taskcost spend` gives totals "
            "to check against the invoice.",
        ),
        (
            "estimated",
            [group for group in estimated if not group["cut_short"]],
            "Calls have estimated costs: the list lacks their provider, tier or region, or their sender said so.",
            "Give their rates in a price file, and run `taskcost reprice --prices FILE`.",
        ),
        (
            "unattributed",
            [group for group in groups if group["unattributed"]],
            "Spend belongs to no task, so it is left out of the cost per success.",
            "Wrap the work in taskcost.task(...), and carry the task over queues and processes with taskcost.inject() "
            "and resume(). For other senders, see `taskcost serve --task-attribute`, which applies only to new spans: "
            "ingest earlier files into a new ledger.",
        ),
    ):
        if chosen:
            totals = finding(check, sum(group["calls"] for group in chosen), problem, remedy, _by_model(chosen))
            yield totals | {"usd": _usd(chosen)}


def _usd(groups: list[Row]) -> float | None:
    cost = sum(group["cost"] for group in groups)
    return None if not cost and any(group["source"] == "unpriced" for group in groups) else to_usd(cost)


def _by_model(groups: list[Row]) -> list[Row]:
    models: dict[tuple[str, str], list[Row]] = {}
    for group in groups:
        models.setdefault((group["provider"], group["model"]), []).append(group)
    rows: list[Row] = [
        {"provider": provider, "model": model, "calls": sum(group["calls"] for group in own), "usd": _usd(own)}
        for (provider, model), own in models.items()
    ]
    return sorted(rows, key=lambda row: (-row["calls"], str(row["model"]), str(row["provider"])))[:_MOST_EXAMPLES]


def _unmatched_verdicts(session: Session, terms: Terms) -> Iterator[Finding]:
    rows = session.rows(
        f"""SELECT task_id, count(*) OVER () AS total FROM outcome
            WHERE received_ns >= $since AND received_ns < $until
            AND NOT EXISTS (SELECT 1 FROM task_total t WHERE t.task_id = outcome.task_id)
            GROUP BY task_id ORDER BY task_id LIMIT {_MOST_EXAMPLES}""",
        **terms.sql,
    )
    if rows:
        similar = similar_tasks(session, [row["task_id"] for row in rows])
        yield finding(
            "unmatched",
            rows[0]["total"],
            "Verdicts name ids that no task has, so they count for nothing, and the tasks meant may go unresolved.",
            "Spell ids as taskcost.task(...) has them (`outcomes import` has --id-prefix and --id-digits). For a "
            "ticket that no agent ran, give presented_at. A verdict whose spans are on their way joins them itself.",
            [{"task_id": row["task_id"], "similar_task": similar.get(row["task_id"])} for row in rows],
        )


def _doubled_tasks(session: Session, terms: Terms) -> Iterator[Finding]:
    if rows := doubles(session, f"task_total WHERE start_ns IS NULL AND {IN_PERIOD}", _MOST_EXAMPLES, **terms.sql):
        yield finding(
            "doubled",
            rows[0]["total"],
            "Tasks that no agent ran have ids like those of tasks that one did, so a ticket may count twice.",
            "Remove each with `taskcost outcome ID rejected --correction`, and send its verdict under the agent's id.",
            [{name: row[name] for name in ("task_id", "similar_task")} for row in rows],
        )


def _incomplete_runs(session: Session, terms: Terms) -> Iterator[Finding]:
    rows = session.rows(
        f"""SELECT task_id, run_id, calls, expected_calls, count(*) OVER () AS total,
                   sum(expected_calls - calls) OVER () AS missing
            FROM run_total WHERE expected_calls > calls AND start_ns >= $since AND start_ns < $until
            ORDER BY expected_calls - calls DESC, task_id, run_id LIMIT {_MOST_EXAMPLES}""",
        **terms.sql,
    )
    if rows:
        yield finding(
            "incomplete",
            rows[0]["total"],
            "Runs made more calls than have arrived, so their cost is too low.",
            "Call taskcost.flush() before a short-lived process ends, and run `taskcost doctor` where the agent runs. "
            "Where spans come through a Collector, send them here ahead of any sampling or filter.",
            [{name: row[name] for name in ("task_id", "run_id", "calls", "expected_calls")} for row in rows],
        ) | {"missing_calls": rows[0]["missing"]}


def _forwarder(session: Session, terms: Terms) -> Iterator[Finding]:
    waiting, oldest_ns = backlog(session)
    if waiting and oldest_ns and terms.now_ns - oldest_ns > _FORWARDER_GRACE:
        yield finding(
            "forwarder",
            waiting,
            "Spans are waiting to be forwarded, so traces are missing from your tracing backend. The ledger has them.",
            "Check that the backend named by `taskcost serve --forward` is up, and read the processor's log.",
            [{"oldest_seconds": (terms.now_ns - oldest_ns) // SECOND}],
        )
