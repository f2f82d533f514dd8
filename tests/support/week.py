"""A week of tickets under two step caps, with the totals that the essay on the measure gives."""

import random

from support.otlp import HOUR, NOW, SECOND, span
from taskcost_semconv.times import to_rfc3339

WEEK = {"cap-20": (214, 1270, 910), "cap-8": (186, 1340, 792)}  # dollars, runs, accepted of 1,000 tickets


def essay_week():
    """Returns the spans, and the verdicts, which are dated up to 48 hours after each ticket."""
    chance, spans, verdicts = random.Random(1), [], []
    for variant, (usd, runs, accepted) in WEEK.items():
        weights = [chance.lognormvariate(0, 1) for _ in range(runs)]
        whole = sum(weights)
        micros = [int(weight / whole * usd * 10**6) for weight in weights]
        micros[0] += usd * 10**6 - sum(micros)
        starts = [NOW - 160 * HOUR + number * 390 * SECOND for number in range(1000)]
        for run, cost in enumerate(micros):
            number, attempt = 999 - run % 1000, run // 1000 + 1
            start = starts[number] + attempt * 10 * SECOND
            common = {"task": f"{variant}/{number}", "variant": variant, "run": f"{variant}/{run}", "start": start}
            spans.append(span(model="claude-sonnet-4-6", input=9000, output=400, usd=cost / 10**6, **common))
            spans.append(span(kind="run", attempt=attempt, ended="completed", **common))
        for number, start in enumerate(starts):
            verdict = "accepted" if number < accepted else "escalated"
            at = to_rfc3339(start + chance.randrange(60, 48 * 3600) * SECOND)
            verdicts.append({"task_id": f"{variant}/{number}", "outcome": verdict, "at": at})
    return spans, verdicts
