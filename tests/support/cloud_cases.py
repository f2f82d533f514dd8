"""What the tests of google-genai, Bedrock and litellm share: a server, and real providers' recorded replies."""

import runpy
import threading

import pytest

from support import needs
from support.clouds import Answer, Cloud
from support.sdks import tokens

PRICED_AT = "2027-01-02T12:00:00Z"


@pytest.fixture
def cloud():
    with Cloud() as server:
        server.stop = threading.Event()
        yield server
        server.stop.set()


def endless(cloud, first, repeated):
    """A stream that goes on until the client hangs up."""
    yield from first
    while not cloud.stop.wait(0.002):
        yield repeated


def recorded_cases(cloud, *sdks):
    """Yields each case while `cloud` answers with it."""
    replay = runpy.run_path(needs.shared("tools/replay.py"))
    for case in replay["load"]():
        if case["sdk"] in sdks:
            headers = {"content-type": case["content_type"]} | case.get("headers", {})
            cloud.answer_with(Answer([replay["body_bytes"](case)], headers=headers))
            yield case


def differences(case, calls):
    """How the one call that was recorded differs from what the case expects."""
    (call,), expect = calls, case["expect"]
    seen = dict(zip(("input", "cache_write", "cache_read", "output"), tokens(call), strict=True)) | {
        "model": call.get("gen_ai.response.model") or call["gen_ai.request.model"],
        "reasoning": call.get("gen_ai.usage.reasoning.output_tokens", 0),
        "service_tier": call.get("taskcost.usage.tier"),
        "estimated": call.get("taskcost.usage.estimated"),
        "usd": call.get("taskcost.cost.usd"),
        **{name: call.get(f"taskcost.usage.{name}", 0) for name in ("cache_write_1h", "web_searches", "input_audio")},
    }
    wanted = {"input_audio": 0, "estimated": None} | expect
    wanted["service_tier"] = (expect.get("service_tier") or "").lower().removeprefix("on_demand_") or None
    wanted["usd"] = pytest.approx(expect["usd"], abs=2e-9) if "usd" in expect else seen["usd"]
    return {(case["id"], name): (seen[name], wanted[name]) for name in seen if seen[name] != wanted[name]}
