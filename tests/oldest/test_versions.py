"""The provider SDKs that are installed: the newest under `make test`, and the oldest under `make test-oldest`."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support import cloud_cases, serving
from support.clouds import GEMINI_USD, SONNET_USD
from support.needs import ROOT
from support.provider import CLAUDE_USD, GPT_USD

HERE = Path(__file__).parent
WAYS = ["sync plain", "sync streamed", "async plain", "async streamed"]
CALLS = {
    "openai": [GPT_USD, GPT_USD],
    "anthropic": [CLAUDE_USD],
    "google": [GEMINI_USD],
    "bedrock": [SONNET_USD],
    "litellm": [GPT_USD, CLAUDE_USD],
}
cloud = cloud_cases.cloud


@pytest.fixture(scope="module")
def processor(tmp_path_factory):
    started = serving.Serving(tmp_path_factory.mktemp("versions") / "ledger.duckdb")
    yield started
    started.kill()


@pytest.mark.parametrize("name", CALLS)
def test_calls_are_priced_stopped_and_delivered_without_a_warning(name, cloud, processor, tmp_path):
    env = os.environ | {
        "PYTHONPATH": str(HERE.parent),
        "TASKCOST_ENDPOINT": processor.url,
        "TASKCOST_SPOOL": str(tmp_path),
        "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",  # or it downloads them
    }
    command = [sys.executable, HERE / "calling.py", name, cloud.url]
    ran = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert ran.returncode == 0, ran.stderr

    usd = pytest.approx(sum(CALLS[name]), abs=1e-9)
    assert json.loads(ran.stdout.splitlines()[-1]) == {"spent": dict.fromkeys(WAYS, usd), "refused": WAYS, "faults": {}}
    assert len(cloud.seen) == len(WAYS) * len(CALLS[name])
    assert [processor.task(f"{name} {way}")["usd"] for way in WAYS] == [usd] * len(WAYS)
    assert not re.findall("taskcost[: ].*", ran.stderr)


def test_the_pins_are_the_versions_that_the_project_claims():
    pins = dict(line.split("==") for file in HERE.glob("*.txt") for line in file.read_text().split())
    stated = re.findall(r"^\| `(.+?)` \| (\S+) \|", (ROOT / "docs" / "versions.md").read_text(), re.MULTILINE)
    assert dict(stated) == pins
    for requirement in tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]:
        name, floor = re.match(r"(.+)>=([\d.]+)", requirement).groups()
        assert pins[name] in (floor, f"{floor}.0")
