import os
import subprocess
import sys
import uuid

from support.needs import ROOT
from support.provider import standard_answer
from support.serving import taskcost


def test_the_examples_trip_and_extension_show_in_the_report(serve, provider, tmp_path):
    provider.answer = lambda path, body: standard_answer(path, body) | {"id": uuid.uuid4().hex}
    processor = serve()
    environment = {
        "TASKCOST_ENDPOINT": processor.url,
        "TASKCOST_SPOOL": str(tmp_path / "spool"),
        "OPENAI_BASE_URL": f"{provider.url}/v1",
        "OPENAI_API_KEY": "fake",
    }
    subprocess.run([sys.executable, ROOT / "examples/budget.py"], env=os.environ | environment, check=True, timeout=300)
    report = processor.report()
    budget = report["levers"]["budget"]
    assert [(trip["dimension"], trip["count"]) for trip in budget["trips"]] == [("usd", 1)]
    assert (budget["extensions"]["count"], report["total"]["calls"]) == (1, 15)  # 14 of $0.0035, and the hand-off
    assert "tripped on usd" in " ".join(taskcost("report", env=environment).stdout.split())
