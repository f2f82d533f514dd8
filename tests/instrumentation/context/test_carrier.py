import json
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF

import taskcost
from taskcost.context.state import current_frame
from taskcost.delivery.encoding import encode_span

JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=8), inner, max_size=3),
    max_leaves=6,
)


def carrier_of(**options):
    with (
        taskcost.task(None if options else "T-é", type="refund", value=4, tags={"team": "ship\n"}, **options),
        taskcost.branch("b"),
    ):
        return taskcost.inject()


def signed(carried):
    text = json.dumps(carried)
    return {"taskcost": f"1;{zlib.crc32(text.encode()):08x};{text}"}


def unsigned(carrier):
    return json.loads(carrier["taskcost"].split(";", 2)[2])


def use():
    with taskcost.tool("t"):
        pass


def test_resume_goes_on_with_the_run_its_role_and_its_trace(recorded):
    with taskcost.task("T-é", type="refund", tags={"team": "ship\n"}), taskcost.branch("b"), taskcost.evaluator():
        use()
        carrier = json.loads(json.dumps(taskcost.inject()))
    assert all(text.isascii() and text.isprintable() for text in carrier.values())
    with taskcost.resume(carrier):
        use()
    before, after = (tool | {"taskcost.record.id": None} for tool in recorded.of("tool"))
    assert after == before
    branch, _, resumed = recorded.spans("run")
    assert (resumed.context.trace_id, resumed.parent.span_id) == (branch.context.trace_id, branch.context.span_id)


def test_a_trace_that_was_sampled_away_stays_so_and_one_that_never_was_traced_is_sampled_here(recorded):
    taskcost.instrument(tracer_provider=TracerProvider(ALWAYS_OFF))
    unsampled = carrier_of()
    taskcost.uninstrument()
    taskcost.instrument()
    untraced = carrier_of()
    taskcost.instrument(tracer_provider=recorded.tracer_provider)
    for carrier, runs in ((unsampled, 0), (untraced, 1)):
        with taskcost.resume(carrier):
            pass
        assert len(recorded.runs) == runs


@pytest.mark.parametrize(
    "changed", [lambda text: {"Taskcost": text, "Host": "x"}, lambda text: {b"taskcost": text.encode()}]
)
def test_a_carrier_survives_headers(changed):
    with taskcost.resume(changed(carrier_of()["taskcost"])) as task:
        assert task.id == "T-é"


def test_a_later_delivery_is_a_retry(recorded):
    with taskcost.task("T", attempt=2):
        carrier = taskcost.inject()
    for delivery in (1, 3):
        with taskcost.resume(carrier, attempt=delivery):
            pass
    assert [run["taskcost.run.attempt"] for run in recorded.runs] == [2, 2, 4]
    assert len({run["taskcost.run.id"] for run in recorded.runs}) == 2


def test_an_attempt_after_handing_the_run_on_is_a_retry(recorded):
    with taskcost.task("T"):
        taskcost.inject()
        with taskcost.attempt():
            pass
    assert [run["taskcost.run.attempt"] for run in recorded.runs] == [1, 2]


@pytest.mark.parametrize("empty", [None, {}, {"other": "header"}])
def test_an_empty_carrier_changes_nothing(empty, caplog):
    assert taskcost.inject() == {}
    with taskcost.task("T"), taskcost.resume(empty) as task:
        assert task.id == "T"
    assert not caplog.records


def test_garbage_is_warned_of_once_and_leaves_the_budget_around_it_in_force(caplog):
    with taskcost.task(budget=taskcost.Budget(steps=0)):
        for garbage in ({"taskcost": "{"}, [1], "text", {"taskcost": "1;0;" + "[" * 10**6}):
            with taskcost.resume(garbage), pytest.raises(taskcost.BudgetExceeded):
                use()
    assert caplog.text.count("carrier that it cannot read") == 1


def test_a_damaged_carrier_without_a_budget_lets_the_work_go_on():
    with taskcost.resume({"taskcost": carrier_of()["taskcost"][:-5]}) as task:
        use()
    assert not task


def test_no_cut_or_changed_character_frees_work_from_its_budget():
    text = carrier_of(budget=taskcost.Budget(steps=0))["taskcost"]
    for at in range(len(text)):
        for damaged in (text[: max(at, 8)], text[:at] + "7" + text[at + 1 :]):
            with taskcost.resume({"taskcost": damaged}), pytest.raises(taskcost.BudgetExceeded):
                use()


@settings(max_examples=200)
@given(data=st.data())
def test_a_hostile_carrier_never_raises_and_gives_only_records_that_can_be_sent(recorded, data):
    carried = unsigned(carrier_of(budget=taskcost.Budget(usd=1)))
    holder, key = carried, data.draw(st.sampled_from([*sorted(carried), "marks", "job"]))
    if isinstance(inner := carried.get(key), list | dict) and data.draw(st.booleans()):
        holder, key = inner, data.draw(st.sampled_from(range(len(inner)) if isinstance(inner, list) else sorted(inner)))
    holder[key] = data.draw(JSON)
    with taskcost.resume(data.draw(st.just(signed(carried)) | st.fixed_dictionaries({"taskcost": JSON}) | JSON)):
        frame = current_frame.get()
        if frame.place:
            assert encode_span("s", frame.place, 1, 1, frame.label({"taskcost.kind": "call"}), False)
        taskcost.inject()
    assert not taskcost.current()


def test_a_carrier_cannot_put_a_cost_or_a_verdict_on_records(recorded):
    carried, forged = unsigned(carrier_of()), {"taskcost.outcome": "accepted", "taskcost.cost.usd": 9.0}
    with taskcost.resume(signed(carried | {"labels": carried["labels"] | forged, "marks": forged})):
        use()
    (tool,) = recorded.of("tool")
    assert (tool["taskcost.task.id"], tool["taskcost.cost.usd"], tool.get("taskcost.outcome")) == ("T-é", 0, None)
