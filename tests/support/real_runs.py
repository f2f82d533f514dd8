"""Published agent runs (HumanEval and tau2-bench) as OTLP. The data is not part of this repository."""

import csv

from support.needs import shared
from support.otlp import HOUR, NOW, SECOND, span


def rows(name):
    with open(shared(f"data/real-runs/{name}.csv"), newline="") as file:
        return list(csv.DictReader(file))


def real_runs(dataset):
    """Returns spans and verdicts. The variant is the configuration, and tags give the trial and the shared input."""

    def task_id(row):
        return f"{row['config']}/{row['trial']}/{row['task_id']}"

    spans = [
        span(
            {"taskcost.tag.trial": row["trial"], "taskcost.tag.input": row["task_id"]},
            task=task_id(row),
            run=task_id(row),
            type=dataset,
            variant=row["config"],
            model=row["model"],
            input=int(row["input_tokens"]),
            output=int(row["output_tokens"]),
            usd=float(row["usd"]),
            start=NOW - 72 * HOUR + int(row["call"]) * SECOND,
        )
        for row in rows(f"{dataset}_calls")
        if row.get("role", "agent") == "agent"
    ]
    verdicts = [
        {"task_id": task_id(row), "outcome": "accepted" if row["success"] == "1" else "rejected"}
        for row in rows(f"{dataset}_runs")
    ]
    return spans, verdicts
