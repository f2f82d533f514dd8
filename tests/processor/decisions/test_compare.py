import json

import pytest

from support.books import Books
from support.decisions import SETTLED, YOUNG, compare, tasks
from support.otlp import HOUR, NOW, SECOND, span
from support.real_runs import real_runs
from support.serving import taskcost
from support.week import essay_week
from taskcost_processor.errors import UserError
from taskcost_processor.publish.terminal.decisions import print_comparison

CRITERION = "taskcost.outcome.criterion"


@pytest.fixture
def duck(tmp_path):
    """For rules that are applied in Python, whichever engine took the sums."""
    opened = Books(str(tmp_path / "ledger.duckdb"))
    yield opened
    opened.processor.close()


def test_the_essays_cap_is_a_transfer(books):
    spans, verdicts = essay_week()
    books.send(*spans)
    books.outcomes(*verdicts)
    plain, loaded = compare(books, "cap-20", "cap-8"), compare(books, "cap-20", "cap-8", escalation_usd=6.4)
    assert (plain["verdict"], plain["decided_on"]) == ("transfer", "usd_per_success")
    assert (loaded["verdict"], loaded["decided_on"]) == ("transfer", "loaded_usd_per_success")
    assert "from 91.0% to 79.2%" in plain["reason"]
    assert plain["usd_per_success_ratio"]["estimate"] == pytest.approx(186 / 792 / (214 / 910))
    assert plain["usd_per_success_ratio"]["low"] < 1 < plain["usd_per_success_ratio"]["high"]
    assert plain["loaded_usd_per_success_ratio"] == {"estimate": None, "low": None, "high": None}
    assert loaded["loaded_usd_per_success_ratio"]["estimate"] == pytest.approx(1.9157 / 0.8681, abs=1e-3)
    assert loaded["loaded_usd_per_success_ratio"]["low"] > 1.5
    (reported, _) = books.report(by="variant")["groups"]
    assert all(plain["baseline"][name] == figure for name, figure in reported.items() if name != "key")


def test_humaneval(books):
    spans, verdicts = real_runs("humaneval")
    books.send(*spans)
    books.outcomes(*verdicts)
    for more in ({}, {"pair": "input"}, {"escalation_usd": 6.4}):
        cheap = compare(books, "gpt4", "gpt35", **more)
        assert cheap["verdict"] == "transfer"
        assert round(1 / cheap["usd_per_success_ratio"]["estimate"]) == 29

    back = compare(books, "gpt35", "gpt4")
    assert back["verdict"] == "tradeoff"
    even = compare(books, "gpt35", "gpt4", failure_usd=back["break_even_failure_usd"])
    assert even["loaded_usd_per_success_ratio"]["estimate"] == pytest.approx(1)

    # A bootstrap over the 164 inputs gives 0.149 (0.10 to 0.21), and 0.964 (0.93 to just under 1.00).
    cascade = compare(books, "gpt4", "cascade", pair="input")
    assert cascade["paired"] == {"tag": "input", "inputs": 164, "tasks": 1640}
    assert list(cascade["usd_per_success_ratio"].values()) == pytest.approx([0.149, 0.10, 0.21], abs=0.01)
    warming = compare(books, "retry", "warming", pair="input")["usd_per_success_ratio"]
    assert list(warming.values()) == pytest.approx([0.964, 0.93, 1.00], abs=0.005)
    assert compare(books, "retry", "warming")["usd_per_success_ratio"]["high"] > 1.05


def test_each_verdict(duck):
    duck.send(*tasks("a", 2000, accepted=1800))
    cases = {
        "saving": tasks("saving", 2000, 0.7, accepted=1800),
        "dearer": tasks("dearer", 400, 1.3, accepted=360),
        "tradeoff": tasks("tradeoff", 400, 2.0, accepted=398),
        "transfer": tasks("transfer", 400, 0.2, accepted=300),
        "inconclusive": tasks("inconclusive", 400, accepted=360),
    }
    duck.send(*(made for spans in cases.values() for made in spans), *tasks("worse", 400, 1.5, accepted=300))
    assert [compare(duck, "a", name)["verdict"] for name in cases] == list(cases)
    assert compare(duck, "a", "worse")["verdict"] == "dearer"
    assert "breaks even where a failure costs $8.47" in compare(duck, "a", "tradeoff")["reason"]
    assert compare(duck, "a", "tradeoff", failure_usd=50)["verdict"] == "saving"
    assert compare(duck, "a", "saving", margin=1)["verdict"] == "inconclusive"


def test_the_tasks_that_it_asks_for_settle_it(duck):
    duck.send(*tasks("a", 200, accepted=180), *tasks("b", 200, 0.7, accepted=180))
    first = compare(duck)
    assert first["verdict"] == "inconclusive" and "may be more than 3 points worse" in first["reason"]
    more = first["more_tasks_per_side"]
    assert 1000 < more < 3000 and f"About {more:,} more tasks" in first["reason"]
    duck.send(*tasks("a", more, accepted=more * 9 // 10), *tasks("b", more, 0.7, accepted=more * 9 // 10))
    assert compare(duck)["verdict"] == "saving"


@pytest.mark.parametrize("pair", ["", "input"])
def test_a_small_sample_with_no_failure_shows_nothing(duck, pair):
    duck.send(*tasks("a", 40), *tasks("b", 40, 0.5), *tasks("one", 1, 9.0))
    answer = compare(duck, pair=pair)
    assert answer["verdict"] == "inconclusive"
    assert answer["success_rate_change"]["low"] < -0.03
    single = compare(duck, "a", "one", pair=pair)
    assert "too few" in single["reason"] and single["usd_per_success_ratio"]["low"] is None


def test_sides_with_no_success_or_no_spend(duck):
    duck.send(*tasks("a", 500), *tasks("free", 500, 0.0))
    duck.send(*tasks("none", 50, accepted=0), *tasks("nor", 50, 3.0, accepted=0))
    for sides, verdict in {
        ("a", "none"): "transfer",
        ("a", "nor"): "dearer",
        ("none", "nor"): "inconclusive",
        ("none", "a"): "saving",
        ("a", "free"): "saving",
        ("free", "a"): "dearer",
    }.items():
        answer = compare(duck, *sides)
        assert answer["verdict"] == verdict, sides
        print_comparison(answer)
    assert compare(duck, "a", "none")["usd_per_success_ratio"]["estimate"] is None


def test_a_few_dear_tasks_leave_it_open(books):
    books.send(*tasks("a", 1000), *tasks("b", 1000, 0.5))
    assert compare(books)["verdict"] == "saving"
    books.send(*tasks("a", 4, 900_000.0))  # the square of this many nanos is far past 64 bits
    answer = compare(books)
    assert answer["verdict"] == "inconclusive" and "dominate the baseline's spend" in answer["reason"]


def test_young_tasks_are_left_out_while_any_is_pending(books):
    books.send(*tasks("a", 500), *tasks("b", 500, 0.7), *tasks("b", 300, 5.0, accepted=30, failed=None, start=YOUNG))
    answer = compare(books)
    assert (answer["verdict"], answer["basis"], answer["young_tasks_left_out"]) == ("saving", "settled", 300)
    assert answer["candidate"]["tasks"] == 500


def test_with_none_settled_a_verdict_must_survive_the_pending_tasks(duck):
    young = {"start": YOUNG, "failed": None}
    duck.send(*tasks("a", 1000, accepted=995, **young), *tasks("b", 1000, 0.5, accepted=995, **young))
    duck.send(*tasks("waiting", 1000, 0.5, accepted=500, **young))
    assert compare(duck)["verdict"] == "saving"
    waiting = compare(duck, "a", "waiting")
    assert waiting["verdict"] == "inconclusive" and "505 pending tasks" in waiting["reason"]
    assert "10 pending tasks" in compare(duck, escalation_usd=100)["reason"]


def test_unpriced_calls_leave_it_open_only_if_they_could_overturn_it(duck):
    duck.send(*tasks("a", 500), *tasks("b", 500, 0.5), *tasks("b", 2, None), *tasks("c", 500, None))
    duck.send(*tasks("d", 500, None, accepted=100))
    assert compare(duck)["verdict"] == "saving"
    for sides in (("a", "c"), ("c", "a"), ("c", "d")):
        answer = compare(duck, *sides)
        assert answer["verdict"] == "inconclusive" and "unpriced calls could overturn" in answer["reason"]


def test_sides_judged_under_different_criteria(duck):
    def judged(variant, usd, **counts):
        for criterion, count in counts.items():
            duck.send(*tasks(variant, count, usd, attributes={CRITERION: criterion}))

    judged("a", 1.0, v1=400)
    judged("same", 0.5, v1=400)
    judged("other", 0.5, v2=400)
    judged("partly", 0.5, v1=200, v2=200)
    duck.send(*tasks("unnamed", 400, 0.5))
    assert (compare(duck, "a", "same")["verdict"], compare(duck, "a", "same")["warnings"]) == ("saving", [])
    for name in ("other", "partly"):
        answer = compare(duck, "a", name)
        assert answer["verdict"] == "inconclusive" and "different criteria" in answer["reason"]
    assert "Only one side" in compare(duck, "a", "unnamed")["warnings"][0]


@pytest.mark.parametrize(
    ("failed", "baseline", "candidate", "verdict"),
    [
        ("escalated", {"helpdesk": 10}, {"helpdesk": 80}, "transfer"),
        ("rejected", {"helpdesk": 10}, {"helpdesk": 80}, "transfer"),
        ("escalated", {}, {"helpdesk": 80}, "transfer"),
        ("escalated", {"helpdesk": 40}, {"stricter": 80}, "inconclusive"),
        ("rejected", {}, {"stricter": 80}, "inconclusive"),
    ],
)
def test_failures_may_have_a_criterion_of_their_own(books, failed, baseline, candidate, verdict):
    for variant, failures in (("a", baseline), ("b", candidate)):
        books.send(*tasks(variant, 200 - sum(failures.values()), attributes={CRITERION: "v1"}))
        for criterion, count in failures.items():
            books.send(*tasks(variant, count, accepted=0, failed=failed, attributes={CRITERION: criterion}))
    assert compare(books)["verdict"] == verdict


def test_a_different_mix_of_types_is_warned_of(duck):
    duck.send(*tasks("a", 300, type="easy"), *tasks("a", 300, 5.0, type="hard"))
    duck.send(*tasks("b", 540, type="easy"), *tasks("b", 60, 5.0, type="hard"))
    (warning,) = compare(duck)["warnings"]
    assert "mix of task types differs" in warning and "50% of the baseline" in warning
    assert compare(duck, type="hard")["usd_per_success_ratio"]["estimate"] == pytest.approx(1)


def test_what_got_worse_behind_a_better_average_is_warned_of(books):
    books.send(*tasks("a", 1960, accepted=1860, type="usual", value=1), *tasks("a", 40, type="vip", value=200))
    books.send(*tasks("b", 1960, 0.6, accepted=1890, type="usual", value=1))
    books.send(*tasks("b", 40, 0.6, accepted=15, type="vip", value=200))
    answer = compare(books)
    assert answer["verdict"] == "saving"
    of_type, of_value = answer["warnings"]
    assert 'type "vip" got worse' in of_type and "from 100.0% to 37.5%" in of_type
    assert "High-value tasks (the top 2.0%" in of_value


def test_two_periods_without_mixed_tasks(books):
    books.send(*tasks("a", 400, start=NOW - 250 * HOUR), *tasks(None, 400, 0.5))
    books.send(*(span(task="both", variant=name, usd=500.0, start=SETTLED) for name in "ab"))
    answer = compare(books, "14d..7d", "7d..")
    assert (answer["verdict"], answer["mixed_variant_tasks_left_out"]) == ("saving", 1)
    assert (answer["baseline"]["usd"], answer["candidate"]["usd"]) == (400, 200)
    assert compare(books, "7d..", "14d..7d")["verdict"] == "dearer"


def test_failing_fast_does_not_improve_time(books):
    books.send(*tasks("a", 100, seconds=10), *tasks("b", 100, seconds=10), *tasks("b", 300, accepted=0, seconds=1))
    for variant in "ab":  # three branches at once
        books.send(*(span(task=variant, variant=variant, usd=0.3, seconds=10, start=SETTLED) for _ in range(3)))
        books.judge(variant, "accepted")
    answer = compare(books)
    slow, fast = answer["baseline"], answer["candidate"]
    assert slow["seconds_per_success"] == slow["seconds_per_success_by_part"]["model"] == 10
    assert fast["seconds_per_success"] == pytest.approx(1310 / 101)
    assert (fast["seconds_p50"], fast["seconds_p95"]) == (slow["seconds_p50"], slow["seconds_p95"]) == (10, 10)
    assert answer["seconds_per_success_ratio"]["low"] > 1


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"candidate": "c"}, "variants are: 'a', 'b'"),
        ({"candidate": "a"}, "different candidate"),
        ({"candidate": "x' OR '1'='1\0"}, "no task of the variant"),
        ({"type": "absent"}, "Check --variant and --type"),
        ({"margin": "nan"}, "percentage points"),
        ({"pair": "absent"}, "on both sides"),
        ({"baseline": "9d..3d", "candidate": "5d.."}, "must not overlap"),
        ({"baseline": "2020-13-01..9d", "candidate": "5d.."}, "must be a time"),
        ({"baseline": "30d..20d", "candidate": "5d.."}, "Check its dates"),
    ],
)
def test_bad_questions_get_one_clear_line(duck, parameters, message):
    duck.send(*tasks("a", 2), *tasks("b", 1))
    with pytest.raises(UserError, match=message):
        compare(duck, **parameters)


def test_the_command_prints_names_as_text_and_sets_its_exit_status(serve):
    name, processor = "[red]b[/red]\x1b[2J", serve()
    processor.send(*tasks("a", 100), *tasks(name, 100, 0.5, accepted=50, start=SETTLED + SECOND))
    plain = taskcost("compare", "a", name, "--endpoint", processor.url, "--fail-on=dearer")
    assert plain.returncode == 0 and "Verdict: transfer. Success fell from 100.0% to 50.0%" in plain.stdout
    assert r"[red]b[/red]\x1b[2J" in plain.stdout and "\x1b" not in plain.stdout
    processor.stop()
    gated = taskcost("compare", "a", name, "--store", processor.store, "--fail-on=transfer,dearer", "--json")
    assert (gated.returncode, json.loads(gated.stdout)["verdict"]) == (3, "transfer")
    assert "--fail-on takes verdicts" in taskcost("compare", "a", "b", "--fail-on=worse").stderr
