"""Tasks for tests of decisions, made of spans like any others."""

import itertools

from support.otlp import HOUR, NOW, span

SETTLED, YOUNG = NOW - 100 * HOUR, NOW - HOUR
_numbers = itertools.count()


def tasks(variant, count, usd=1.0, accepted=None, failed="rejected", start=SETTLED, attributes=(), **labels):
    """One call each, at `usd` give or take a tenth. Failures are spread evenly; `failed=None` gives no verdict."""
    accepted = count if accepted is None else accepted
    return [
        span(
            {"taskcost.tag.input": index, **dict(attributes)},
            task=f"task-{next(_numbers)}",
            variant=variant,
            model="a-model",
            input=1000,
            usd=None if usd is None else round(usd * (0.9 + index % 5 / 20), 9),
            outcome="accepted" if (index + 1) * accepted // count > index * accepted // count else failed,
            start=start,
            **labels,
        )
        for index in range(count)
    ]


def compare(books, baseline="a", candidate="b", **parameters):
    return books.ask("GET", "/api/compare", baseline=baseline, candidate=candidate, **parameters)
