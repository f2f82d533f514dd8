"""One week of a shipping agent under a step cap of 20 and of 8: a saving per call that is none per success."""

import json

import pytest

from support.books import Books
from support.otlp import HOUR, NOW, SECOND, span
from support.serving import taskcost
from support.week import WEEK, essay_week

ESSAY_QUERY = """
SELECT
  SUM(r.usd_cost)                                    AS spend,
  COUNT(DISTINCT t.task_id) FILTER (
    WHERE t.final_outcome = 'accepted')              AS successes,
  SUM(r.usd_cost) / NULLIF(COUNT(DISTINCT t.task_id)
    FILTER (WHERE t.final_outcome = 'accepted'), 0)  AS usd_per_successful_task
FROM agent_run r
JOIN task t USING (task_id)
WHERE t.presented_at >= now() - interval '7 days';
"""


def test_the_week_survives_a_kill_between_spans_and_verdicts(serve, store):
    spans, verdicts = essay_week()
    processor = serve(store=store)
    for first in range(0, len(spans), 512):
        processor.send(*spans[first : first + 512])
    processor.kill()
    processor.start()
    processor.outcomes(*verdicts)

    printed = taskcost("report", "--by=variant", "--escalation-usd=6.40", "--json", "--endpoint", processor.url)
    rows = {group["key"]["variant"]: group for group in json.loads(printed.stdout)["groups"]}
    for variant, per_success, loaded in (("cap-20", 0.2352, 0.8681), ("cap-8", 0.2348, 1.9157)):
        row, (usd, runs, accepted) = rows[variant], WEEK[variant]
        assert (row["tasks"], row["usd"], row["runs"]) == (1000, usd, runs)
        assert (row["successes"], row["escalated"], row["late"]) == (accepted, 1000 - accepted, 0)
        assert (round(row["usd_per_success"], 4), round(row["loaded_usd_per_success"], 4)) == (per_success, loaded)


def test_a_plain_query_on_the_views_agrees_with_the_report(store):
    spans, verdicts = essay_week()
    books = Books(store)
    books.send(*spans, span(task="too-old", usd=5.0, outcome="accepted", start=NOW - 7 * 24 * HOUR - SECOND))
    books.outcomes(*verdicts)
    (row,), total = books.sql(ESSAY_QUERY), books.total()
    assert (float(row["spend"]), row["successes"]) == (total["usd"], total["successes"]) == (400, 1702)
    assert float(row["usd_per_successful_task"]) == pytest.approx(total["usd_per_success"], abs=1e-12)
    books.processor.close()
