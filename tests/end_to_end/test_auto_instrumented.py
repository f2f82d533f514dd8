import json
import os
import subprocess
import sys

from support.serving import BIN, taskcost

APPLICATION = """
import sys, anthropic, openai, taskcost
hello = [{"role": "user", "content": "Hello"}]
gpt = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="fake")
claude = anthropic.Anthropic(base_url=sys.argv[1], api_key="fake")
with taskcost.task("T-1", type="address"):
    gpt.chat.completions.create(model="gpt-4o-2024-08-06", messages=hello)
    with claude.messages.stream(model="claude-haiku-4-5-20251001", max_tokens=300, messages=hello) as stream:
        stream.until_done()
gpt.chat.completions.create(model="gpt-4o-2024-08-06", messages=hello)
"""


def test_an_application_under_the_launcher_ends_with_the_right_dollars_by_token_kind(serve, provider, tmp_path):
    processor = serve()
    environment = {"TASKCOST_ENDPOINT": processor.url, "TASKCOST_SPOOL": str(tmp_path / "spool")}
    command = [BIN / "opentelemetry-instrument", sys.executable, "-c", APPLICATION, provider.url]
    subprocess.run(command, env=os.environ | environment, check=True)
    assert taskcost("outcome", "T-1", "accepted", env=environment).returncode == 0

    total = json.loads(taskcost("report", "--json", env=environment).stdout)["total"]
    assert total["usd_by_kind"] == {
        "input": 0.0006,  # 200 at $2.50 and 100 at $1 a million
        "cache_write": 0.001175,  # 300 at $1.25 and 400 at $2
        "cache_read": 0.0012,  # 800 at $1.25 and 2,000 at $0.10
        "output": 0.003,  # 200 at $10 and 200 at $5
        "fees": 0,
        "tools": 0,
    }
    assert total["tokens"] == {"input": 300, "cache_write": 700, "cache_read": 2800, "output": 400, "reasoning": 50}
    assert (total["calls"], total["runs"], total["usd_per_success"]) == (2, 1, 0.005975)
    assert total["unattributed_usd"] == 0.0035
    assert "$0.00598" in taskcost("report", env=environment).stdout
    assert "claude-haiku-4-5-20251001  $0.00248" in taskcost("show", "T-1", env=environment).stdout
