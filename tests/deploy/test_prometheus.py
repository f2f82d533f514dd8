"""A real Prometheus scrapes a real processor with the shipped configuration, and evaluates every shipped query."""

import itertools
import json
import re
import subprocess

import pytest
import yaml

from support.needs import ROOT, eventually, free_port, program
from support.otlp import HOUR, NOW, request, span
from support.programs import fetch, listening
from support.wire import Scrape, ask, export

DEPLOY = ROOT / "deploy"
RULES = DEPLOY / "prometheus" / "rules.yml"
TOKEN = {"Authorization": "Bearer scraper"}
VARIABLES = {"$job": "taskcost", "$type": ".*", "$variant": ".*", "$__rate_interval": "1m"}


def day_of_work(number):
    labels = {"type": "refund", "variant": "cap-20", "start": NOW - 72 * HOUR}
    return request(
        [
            span(task=f"won {number}", model="m", usd=0.25, input=10, outcome="accepted", **labels),
            span(task=f"lost {number}", model="m", usd=0.5, input=10, outcome="rejected", **labels),
            span(task=f"lost {number}", model="unknown", input=10, **labels),
            span({"taskcost.control.budget.tripped": "usd"}, task=f"lost {number}", kind="task", **labels),
        ]
    )


def test_every_query_of_the_dashboard_and_the_rules(serve, tmp_path):
    serving = serve("--token=scraper")
    export(serving, day_of_work(0), **TOKEN)
    configuration = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())
    configuration.update({"global": {"scrape_interval": "2s", "evaluation_interval": "1s"}, "rule_files": [str(RULES)]})
    (job,) = configuration["scrape_configs"]
    job["authorization"]["credentials_file"] = "token"
    # One processor under two names stands for two replicas, whose figures must not be added up.
    job["static_configs"] = [{"targets": [f"127.0.0.1:{serving.port}"], "labels": {"instance": name}} for name in "ab"]
    (tmp_path / "token").write_text("scraper\n")
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(configuration))
    dashboard = (DEPLOY / "grafana" / "dashboard.json").read_text()
    for name, value in VARIABLES.items():
        dashboard = dashboard.replace(name, value)
    panels = {p["title"]: t["expr"] for p in json.loads(dashboard)["panels"] for t in p["targets"] if "expr" in t}
    days, port = itertools.count(1), free_port()

    def values(query):
        return [float(series["value"][1]) for series in fetch(f"{url}/api/v1/query", query=query)["data"]["result"]]

    def rising():
        export(serving, day_of_work(next(days)), **TOKEN)
        return values("count(up == 1) == 2") and values("ledger:taskcost_budget_trips:rate10m > 0")

    def rules():
        return [rule for group in fetch(f"{url}/api/v1/rules")["data"]["groups"] for rule in group["rules"]]

    options = (f"--config.file={tmp_path}/prometheus.yml", f"--storage.tsdb.path={tmp_path}/data")
    with listening(port, program("prometheus"), f"--web.listen-address=127.0.0.1:{port}", *options) as url:
        eventually(rising, 120)
        eventually(lambda: all(map(values, panels.values())))
        assert len(panels) == 16
        for title in ("Cost per successful task", "Cost per successful task, by variant", "Fully loaded"):
            assert values(panels[title]) == [0.75]
        assert values(panels["Success rate, by variant"]) == [0.5]
        assert len(values("ledger:taskcost_tasks:rate10m")) == 1
        for variable in json.loads(dashboard)["templating"]["list"]:
            if found := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
                assert fetch(f"{url}/api/v1/label/{found[2]}/values", **{"match[]": found[1]})["data"]
        alarmed = {"TaskcostBudgetsTrip", "TaskcostCallsUnpriced"}
        eventually(lambda: {rule["name"] for rule in rules() if rule.get("alerts")} == alarmed)
        assert {rule["health"] for rule in rules()} == {"ok"}

    scraped = ask(serving, "GET", "/metrics", **TOKEN).body.decode()
    assert set(re.findall(r"(?<!:)\btaskcost_\w+", RULES.read_text())) <= {s.name for s in Scrape(scraped).samples}
    subprocess.run([program("promtool"), "check", "metrics"], input=scraped, text=True, check=True)


ENOUGH = {
    "taskcost_window_successes": "500x200",
    "taskcost_window_tasks": "900x200",
    "taskcost_window_provisional": "0x200",
}


@pytest.mark.parametrize(
    ("alert", "series"),
    [
        ("TaskcostCostPerSuccessRose", ENOUGH | {"taskcost_window_usd_per_success": "0.4x190 0.6x9"}),
        ("TaskcostSuccessRateFell", ENOUGH | {"taskcost_window_success_rate": "0.8x190 0.6x9"}),
        ("TaskcostSpendSurged", {"ledger:taskcost_spend_usd:rate10m": "0.001x198 0.1x1"}),
    ],
)
def test_the_alerts_that_need_days_of_history(tmp_path, alert, series):
    groups = [group for group in yaml.safe_load(RULES.read_text())["groups"] if group["name"] == "taskcost-cost"]
    (query,) = (rule["expr"] for rule in groups[0]["rules"] if rule["alert"] == alert)
    checks = [
        {"expr": f"count({query})", "eval_time": "180h"},
        {"expr": f"count({query})", "eval_time": "200h", "exp_samples": [{"value": 1}]},
    ]
    given = [{"series": f'{name}{{job="taskcost"}}', "values": values} for name, values in series.items()]
    test = {"interval": "1h", "input_series": given, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"evaluation_interval": "1h", "tests": [test]}))
    subprocess.run([program("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)
