"""Each example, run as a script against a real processor, shows its effect in `taskcost report`."""

import itertools
import os
import subprocess
import sys

import pytest

from support.needs import ROOT
from support.provider import GPT_USD, chat, standard_answer
from support.serving import taskcost


@pytest.fixture
def run(serve, provider, tmp_path):
    """Returns the report, as JSON and as its words in a terminal."""
    processor, numbers = serve(), itertools.count()
    environment = {
        "TASKCOST_ENDPOINT": processor.url,
        "TASKCOST_SPOOL": str(tmp_path / "spool"),
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "ANTHROPIC_BASE_URL": provider.url,
        "OPENAI_API_KEY": "fake",
        "ANTHROPIC_API_KEY": "fake",
    }

    def run_example(name, answer=standard_answer):
        provider.answer = lambda path, body: answer(path, body) | {"id": f"reply-{next(numbers)}"}
        script = [sys.executable, ROOT / "examples" / f"{name}.py"]
        subprocess.run(script, env=os.environ | environment, check=True, timeout=300)
        return processor.report(), " ".join(taskcost("report", env=environment).stdout.split())

    return run_example


def test_cascade(run):
    def unsure_of_one(path, body):
        hard = body["model"] == "gpt-4o-mini" and "old flat" in body["messages"][0]["content"]
        return chat(body, words=["unsure" if hard else "refund"])

    report, text = run("cascade", unsure_of_one)
    acknowledge, classify = report["levers"]["cascades"]
    assert (classify["usd"], classify["direct_usd"]) == (0.00413, 0.0105)  # 3 x $0.00021 and 1 x $0.0035; 3 x $0.0035
    assert acknowledge["usd"] + classify["usd"] == pytest.approx(report["total"]["usd"])
    assert "classify 3 33.3% $0.00138 $0.00350 100.0% 100.0%" in text


def test_prompt_cache(run):
    report, text = run("prompt_cache")
    cache = report["levers"]["prompt_cache"]
    # Each of 6 calls saves $0.90 a million on 2,000 tokens, and pays $0.25 more on 300 and $1 more on 400.
    assert (cache["read_saving_usd"], cache["write_premium_usd"]) == (0.0108, 0.00285)
    assert "2 tasks 71.4% $0.0108 $0.00285 $0.00795 100.0%" in text
    assert [(entry["part"], entry["count"], entry["tasks"]) for entry in cache["breaks"]] == [("system", 2, 1)]
    assert "system 2 1 100.0%" in text


def test_tool_cache(run):
    report, text = run("tool_cache")
    assert (report["total"]["usd"], report["total"]["tools"]) == (0.01, 1)
    assert "carrier-api 4 3 75.0% $0.0300 100.0%" in text


def test_subtask_cache(run):
    report, text = run("subtask_cache")
    assert report["levers"]["caches"][0]["avoided_usd"] == 2 * GPT_USD
    assert report["total"]["usd"] == 0.01058  # 3 answers at $0.0035 and 4 embeddings at $0.00002
    assert "faq 5 2 40.0% $0.00700 100.0% 100.0% faq: 1 hit by similarity; 1 stale result refused." in text


def test_early_exit(run):
    report, text = run("early_exit")
    assert report["total"]["calls"] == 1 + 3 + 3
    for row in ("goal satisfied 1 1 100.0%", "no progress 1 1 0.0%", "diminishing returns 1 1 100.0%"):
        assert row in text


def test_budget(run, provider):
    def billed_as_asked(path, body):
        tokens = len(body["messages"][0]["content"]) // 4, min(300, body["max_tokens"])
        return chat(body, {"prompt_tokens": tokens[0], "completion_tokens": tokens[1], "total_tokens": sum(tokens)})

    report, text = run("budget", billed_as_asked)
    assert report["total"]["calls"] == len(provider.seen)
    assert 0.04 < report["total"]["usd"] <= 0.05 + 0.02  # the ceiling and the hand-off's extension
    assert "tripped on usd 1 1 0.0% extended 1 1 0.0%" in text
