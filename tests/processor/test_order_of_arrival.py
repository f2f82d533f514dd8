"""Any order, batching and repetition of the same spans and outcomes gives the report of a naive reference."""

from hypothesis import given, settings
from hypothesis import strategies as st

from support.books import Books
from support.otlp import HOUR, NOW, SECOND, span
from taskcost_semconv.times import to_rfc3339

TASKS = st.sampled_from("ABCD")
HOURS_AGO = st.sampled_from([1, 2, 30, 60, 100, 200])
CALLS = st.fixed_dictionaries(
    {
        "task": st.none() | TASKS,
        "run": st.sampled_from(["r1", "r2", "r3"]),
        "variant": st.sampled_from([None, "x", "y"]),
        "type": st.sampled_from([None, "p", "q"]),
        "micros": st.none() | st.integers(0, 10**6),
        "output": st.integers(1, 1000),
        "ago": HOURS_AGO,
        "ours": st.booleans(),
    }
)
VERDICTS = st.fixed_dictionaries(
    {
        "task": TASKS,
        "verdict": st.sampled_from(["accepted", "rejected", "escalated"]),
        "ago": HOURS_AGO,
        "correction": st.sampled_from([False, False, False, True]),
        "on_span": st.booleans(),
    }
)


def holding(verdicts):
    if corrections := [verdict["ago"] for verdict in verdicts if verdict["correction"]]:
        last = min(corrections)
        verdicts = [one for one in verdicts if one["ago"] < last or (one["ago"] == last and one["correction"])]
    if any(verdict["verdict"] == "escalated" for verdict in verdicts):
        return "escalated"
    latest = [one["verdict"] for one in verdicts if one["ago"] == min(other["ago"] for other in verdicts)]
    return "rejected" if "rejected" in latest else "accepted" if latest else None


def reference(calls, verdicts):
    groups = {}
    for task in {call["task"] for call in calls} - {None}:
        own = [call for call in calls if call["task"] == task]
        if max(call["ago"] for call in own) > 7 * 24:
            continue
        variants = {call["variant"] for call in own} - {None}
        kinds = sorted((-call["ago"], call["type"]) for call in own if call["type"])
        key = ("(mixed)" if len(variants) > 1 else min(variants, default=None), kinds[-1][1] if kinds else None)
        verdict = holding([verdict for verdict in verdicts if verdict["task"] == task])
        status = verdict or ("pending" if min(call["ago"] for call in own) < 48 else "unresolved")
        row = groups.setdefault(key, dict.fromkeys(FIGURES, 0))
        row["tasks"] += 1
        row["successes" if status == "accepted" else status] += 1
        row["runs"] += len({call["run"] for call in own})
        row["calls"] += len(own)
        row["unpriced_calls"] += sum(call["micros"] is None for call in own)
        row["usd"] += sum(call["micros"] or 0 for call in own)
    outside = sum(call["micros"] or 0 for call in calls if not call["task"] and call["ago"] < 7 * 24)
    return {key: row | {"usd": row["usd"] / 10**6} for key, row in groups.items()}, outside / 10**6


FIGURES = (
    "tasks",
    "successes",
    "rejected",
    "escalated",
    "pending",
    "unresolved",
    "runs",
    "calls",
    "unpriced_calls",
    "usd",
)


def call_span(number, call):
    return span(
        **{key: call[key] for key in ("task", "run", "variant", "type", "output")},
        model="no-such-model",
        usd=None if call["micros"] is None else call["micros"] / 10**6,
        record=f"record-{number}" if call["ours"] else None,
        start=NOW - call["ago"] * HOUR,
    )


def verdict_message(verdict):
    at = to_rfc3339(NOW - verdict["ago"] * HOUR + SECOND)
    if not verdict["on_span"]:
        return {
            "task_id": verdict["task"],
            "outcome": verdict["verdict"],
            "at": at,
            "correction": verdict["correction"],
        }
    attributes = {"taskcost.outcome.at": at, "taskcost.outcome.correction": verdict["correction"]}
    return span(attributes, kind="outcome", task=verdict["task"], outcome=verdict["verdict"])


@settings(max_examples=30)
@given(calls=st.lists(CALLS, min_size=3, max_size=12), verdicts=st.lists(VERDICTS, max_size=8), chance=st.randoms())
def test_any_delivery_gives_the_reference_report(new_store, calls, verdicts, chance):
    messages = [*(call_span(*numbered) for numbered in enumerate(calls)), *map(verdict_message, verdicts)]
    messages += chance.choices(messages, k=chance.randrange(len(messages)))
    chance.shuffle(messages)
    books = Books(new_store())
    while messages:
        size = chance.randint(1, 8)
        batch, messages = messages[:size], messages[size:]
        assert books.send(*(message for message in batch if not isinstance(message, dict))).spans == 0
        books.outcomes(*(message for message in batch if isinstance(message, dict)))
        if chance.random() < 0.5:
            books.processor.ledger.catch_up()
        elif chance.random() < 0.2:
            books.restart()
    report = books.report(by="variant,type")
    books.processor.close()

    groups = {tuple(group["key"].values()): {name: group[name] for name in FIGURES} for group in report["groups"]}
    assert (groups, report["total"]["unattributed_usd"]) == reference(calls, verdicts)
    for name in FIGURES:
        assert round(sum(group[name] for group in groups.values()), 9) == report["total"][name]
