import random

import pytest

from support.decisions import SETTLED, YOUNG, tasks
from support.otlp import SECOND, span
from support.serving import taskcost
from taskcost_processor.analyse import replay
from taskcost_processor.errors import UserError

CAPS = {"steps": (1, 3, 6, 40), "usd": (0.05, 0.2, 0.5), "tokens": (1500, 6000), "attempts": (1, 2, 3)}


def whatif(books, **parameters):
    return books.ask("GET", "/api/whatif", **parameters)


def history(count, seed):
    """Tasks as (accepted, attempts), an attempt as its steps, and a step as (cents, tokens); a tool has no tokens."""
    chance = random.Random(seed)

    def step():
        return chance.randint(1, 12), chance.choice([0, 400, 900, 2000])

    def attempts():
        return [[step() for _ in range(chance.randint(1, 8))] for _ in range(chance.choice([1, 1, 1, 2, 3]))]

    return [(chance.random() < 0.8, attempts()) for _ in range(count)]


def spans_of(played):
    for task, (accepted, attempts) in enumerate(played):
        start, common = SETTLED + task, {"task": str(task)}
        for attempt, steps in enumerate(attempts, 1):
            for place, (cents, tokens) in enumerate(steps):
                start += SECOND
                run = {"run": f"{task}/{attempt}"}
                if place == 2:
                    run = {"run": f"{task}/{attempt}/branch", "parent_run": run["run"], "branch": "side"}
                kind = {"input": tokens - 100, "output": 100, "cache_read": 50} if tokens else {"kind": "tool"}
                yield span(usd=cents / 100, start=start, attempt=attempt, **kind, **run, **common)
        yield span(kind="outcome", outcome="accepted" if accepted else "escalated", start=start, **common)


def by_hand(played, dimension, cap, per):
    stopped = lost = saved = 0
    limit = round(cap * 100) if dimension == "usd" else cap
    for accepted, attempts in played:
        used = 0
        for attempt, steps in enumerate(attempts, 1):
            used = 0 if per == "attempt" else used
            for cents, tokens in steps:
                used += {"steps": 1, "usd": cents, "tokens": tokens, "attempts": attempt - used}[dimension]
                saved += cents * (used > limit)
        stopped += used > limit
        lost += accepted and used > limit
    return stopped, lost, saved / 100


def test_a_replay_agrees_with_a_walk_through_every_step(books):
    played = history(80, 1)
    books.send(*spans_of(played))
    for dimension, caps in CAPS.items():
        for per in ("task", "attempt")[: 1 + (dimension != "attempts")]:
            answer = whatif(books, per=per, **{dimension: ",".join(map(str, caps))})
            found = [(row["tasks_stopped"], row["successes_lost"], row["usd_saved"]) for row in answer["caps"]]
            assert found == [by_hand(played, dimension, cap, per) for cap in caps], (dimension, per)


def test_a_large_history_is_sampled_and_says_so(books, monkeypatch):
    played = history(900, 2)
    books.send(*spans_of(played))
    monkeypatch.setattr(replay, "MOST_STEPS_REPLAYED", 2000)
    for per in ("task", "attempt"):
        answer = whatif(books, steps="2,5,20", per=per)
        assert [row["sampled"] for row in answer["caps"]] == [True, True, False]
        assert "estimated from a sample" in answer["assumptions"][-1]
        for row in answer["caps"]:
            stopped, lost, saved = by_hand(played, "steps", row["cap"], per)
            assert (row["tasks_stopped"], row["successes_lost"]) == (stopped, lost)
            assert row["usd_saved"] == pytest.approx(saved, rel=0.04 * row["sampled"])


def test_a_lost_success_is_priced_as_an_escalation(books):
    books.send(*spans_of([(True, [[(100, 500)]]), (True, [[(100, 500)] * 3]), (False, [[(100, 500)] * 4])]))
    books.send(*tasks(None, 5, accepted=0, failed=None, start=YOUNG))
    answer = whatif(books, steps=2, escalation_usd=10)
    (row,) = answer["caps"]
    assert (answer["basis"], answer["young_tasks_left_out"]) == ("settled", 5)
    assert answer["actual"]["loaded_usd_per_success"] == (8 + 10) / 2
    assert (row["usd"], row["usd_per_success"], row["loaded_usd_per_success"]) == (5, 5, 25)
    assert row["break_even_failure_usd"] == 3
    unpriced = whatif(books, steps=2)
    assert unpriced["caps"][0]["loaded_usd_per_success"] is None
    assert any("--escalation-usd" in assumption for assumption in unpriced["assumptions"])


def test_sweeps_and_bad_caps(books):
    assert [row["cap"] for row in whatif(books, steps="12,4..9:2")["caps"]] == [4, 6, 8, 12]
    assert [row["cap"] for row in whatif(books, usd="0.1..0.3:0.1")["caps"]] == [0.1, 0.2, 0.3]
    for bad in ({}, {"steps": 1, "usd": 1}, {"attempts": 1, "per": "attempt"}, {"steps": 1, "per": "run"}):
        with pytest.raises(UserError):
            whatif(books, **bad)
    for caps in ("0", "-1", "2.5", "9..3", "1..", "1..5:0", "eight", "1; DROP TABLE x", "1..999999999999999", "9" * 30):
        with pytest.raises(UserError, match="caps"):
            whatif(books, steps=caps)


def test_the_commands_print_a_sweep_and_the_tail(serve):
    processor = serve("--escalation-usd=10")
    processor.send(*spans_of(history(30, 3)), span(task="[b]\x1b[2J", usd=99.0, start=SETTLED, trace=0xABC))
    printed = taskcost("whatif", "--steps=2..6:2", "--endpoint", processor.url).stdout
    assert f"${by_hand(history(30, 3), 'steps', 4, 'task')[2]:.2f}" in printed and "Assumptions:" in printed
    printed = taskcost("tail", "--endpoint", processor.url).stdout
    assert r"[b]\x1b[2J" in printed and f"{0xABC:032x}" in printed and "\x1b" not in printed
