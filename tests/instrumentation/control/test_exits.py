import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import taskcost
from support.levers import events
from taskcost.control import DiminishingReturns, NoProgress, goal_satisfied


def stops_at(test, steps):
    return next((number for number, step in enumerate(steps, 1) if test(*step)), None)


def ending(recorded):
    return recorded.runs[-1]["taskcost.run.ended_reason"], [event["reason"] for event in events(recorded, "exit")]


def test_polling_goes_on_while_results_change(recorded):
    with taskcost.task():
        assert stops_at(NoProgress(), [("status", {"done": done}) for done in range(5)]) is None
    assert ending(recorded) == ("completed", [])


def test_identical_calls_with_identical_results_stop_the_run_once(recorded):
    stuck = NoProgress()
    with taskcost.task():
        assert [stuck("status", {"done": 0}) for _ in range(5)] == [False, False, False, True, True]
    assert ending(recorded) == ("no_progress", ["no_progress"])


@given(st.integers(1, 40), st.integers(1, 6), st.integers(0, 10))
def test_a_cycle_of_any_length_is_caught_as_soon_as_it_can_be(length, patience, lead_in):
    cycle = itertools.cycle([(("open", page), "text") for page in range(length)])
    steps = itertools.chain([("search", number) for number in range(lead_in)], cycle)
    assert stops_at(NoProgress(patience), steps) == lead_in + length + patience


def test_repeats_between_new_steps_are_not_a_loop():
    steps = [step for file in range(50) for step in (("list", "a b"), ("pwd", "/"), (("read", file), "text"))]
    assert stops_at(NoProgress(), steps) is None


def test_steps_are_compared_by_value_and_errors_by_their_text():
    assert stops_at(NoProgress(1), [({"a": 1, "b": 2}, OSError("down")), ({"b": 2, "a": 1}, OSError("down"))]) == 2


def test_what_cannot_be_compared_never_stops_a_loop(caplog):
    assert stops_at(NoProgress(1), [("call", object()) for _ in range(5)]) is None
    assert "type object" in caplog.text


def test_a_loop_that_recovers_does_not_end_as_stuck(recorded):
    stuck = NoProgress(1)
    with taskcost.task():
        assert [stuck(*step) for step in ("aa", "aa", "ab")] == [False, True, False]
    assert ending(recorded)[0] == "completed"


@pytest.mark.parametrize(
    ("scores", "stop"),
    [
        ([0.5, 0.7, 0.71, 0.72, 0.9], 4),
        ([0.5, 0.51, 0.8, 0.81, 1.0], None),
        ([0.8, 0.2, 0.7], 3),  # climbing back to where it was is no gain
        ([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7], None),
        ([0.5, float("nan"), float("nan")], 3),
    ],
)
def test_gains_below_epsilon_stop_the_loop(recorded, scores, stop):
    with taskcost.task():
        assert stops_at(DiminishingReturns(0.1), zip(scores)) == stop
    assert ending(recorded) == ("completed", ["diminishing_returns"] if stop else [])


def test_a_satisfied_goal_ends_only_its_own_run(recorded):
    with taskcost.task():
        with taskcost.branch("stuck"):
            assert stops_at(NoProgress(1), ["aa", "aa"])
        assert [goal_satisfied(answer) for answer in ("", "42")] == [False, True]
    assert [run["taskcost.run.ended_reason"] for run in recorded.runs] == ["no_progress", "completed"]
    assert ending(recorded)[1] == ["no_progress", "goal_satisfied"]


def test_an_exit_does_not_hide_a_later_error(recorded):
    with pytest.raises(OSError), taskcost.task():
        goal_satisfied(True)
        raise OSError
    assert ending(recorded) == ("error", ["goal_satisfied"])


def test_an_exit_does_not_hide_a_trip(recorded):
    with taskcost.task(budget=taskcost.Budget(steps=0)):
        with pytest.raises(taskcost.BudgetExceeded), taskcost.tool("search"):
            pass
        goal_satisfied(True)
    assert ending(recorded)[0] == "budget_exhausted"


@pytest.mark.parametrize("misuse", [lambda: NoProgress(0), lambda: DiminishingReturns(0), lambda: goal_satisfied(len)])
def test_misuse_is_refused(misuse):
    with pytest.raises((ValueError, TypeError)):
        misuse()
