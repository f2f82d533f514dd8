import pytest

from support.real_runs import real_runs, rows


def test_real_runs_give_every_published_total(serve, store):
    processor = serve(store=store)
    for dataset in ("humaneval", "tau2_airline"):
        spans, verdicts = real_runs(dataset)
        processor.outcomes(*verdicts)
        processor.send(*spans)
    groups = processor.report(by="type,variant,tag:trial")["groups"]
    ours, published = {tuple(group["key"].values()): group for group in groups}, rows("published_totals")
    assert len(ours) == len(published) == 26
    for theirs in published:
        row = ours[theirs["dataset"], theirs["config"], theirs["trial"]]
        assert row["tasks"] == int(theirs["tasks"])
        assert row["success_rate"] * 100 == pytest.approx(float(theirs["success_pct"]), abs=1e-6)
        assert row["usd"] == pytest.approx(float(theirs["usd"]), abs=5e-8)
        if theirs["input_tokens"]:
            assert row["tokens"]["input"] == int(theirs["input_tokens"])
            assert row["tokens"]["output"] == int(theirs["output_tokens"])
