"""`taskcost ingest`, on each form that the Collector's file exporter writes."""

import gzip
import json

import pyarrow as pa
import pytest

from support.backend import spans_of
from support.needs import shared
from support.otlp import request, span
from support.serving import taskcost
from support.wire import as_json
from taskcost_processor.receive import files

REQUESTS = [request([span(task=f"filed {n}", usd=0.25, input=1) for _ in range(2)]) for n in range(3)]
LINES = [json.dumps(as_json(body)).encode() for body in REQUESTS]


def zstd(content):
    return pa.compress(content, "zstd", asbytes=True)


def prefixed(pieces):
    return b"".join(len(piece).to_bytes(4) + piece for piece in pieces)


FORMS = {
    "lines": b"\n".join(LINES) + b"\n",
    "lines from Windows": b"\xef\xbb\xbf" + b"\r\n\r\n".join(LINES),
    "lines after a blank one": b"\n" + b"\n".join(LINES),
    "one indented request": json.dumps(as_json(b"".join(REQUESTS)), indent=1).encode(),
    "one protobuf request": b"".join(REQUESTS),
    "prefixed protobuf": prefixed(REQUESTS),
    "prefixed zstd protobuf": prefixed(map(zstd, REQUESTS)),
    "prefixed zstd JSON": prefixed(map(zstd, LINES)),
    "zstd file": zstd(prefixed(REQUESTS[:1])) + zstd(prefixed(REQUESTS[1:])),
    "gzip file": gzip.compress(b"\n".join(LINES)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_spans(tmp_path, form):
    (path := tmp_path / "traces").write_bytes(FORMS[form])
    assert spans_of(files.as_protobuf(piece).request for _, piece in files.pieces(path)) == spans_of(REQUESTS)


@pytest.mark.parametrize("first", [LINES[0][:-9], LINES[0][9:]], ids=["without its end", "without its start"])
def test_a_damaged_first_line_costs_only_itself(tmp_path, first):
    (tmp_path / "traces").write_bytes(b"\n".join([first, *LINES[1:]]))
    result = taskcost("ingest", "traces", "--store=ledger.duckdb", cwd=tmp_path)
    assert (result.stdout, "traces, line 1: not valid JSON" in result.stderr) == ("Ingested 4 spans.\n", True)


def test_through_a_processor_what_can_be_read_is_stored_once_and_the_rest_is_named(running, tmp_path):
    bad_span = json.dumps(as_json(request([span(task="filed 0", usd=-1.0)]))).encode()
    (tmp_path / "a.jsonl").write_bytes(
        b"\n".join([LINES[0], b'{"resourceLogs": []}', bad_span, LINES[1], LINES[2][:-9]])
    )
    (tmp_path / "b.pb").write_bytes(prefixed(REQUESTS)[:-9])
    (tmp_path / "c.csv").write_text("id,status\n")
    (tmp_path / "d.json").write_text('{"name": "something else"}')
    names = ("a.jsonl", "b.pb", "c.csv", "d.json", "missing")
    result = taskcost("ingest", *names, "--json", "--endpoint", running.url, cwd=tmp_path)
    answer = json.loads(result.stdout)
    assert (result.returncode, answer["spans"], answer["refused_spans"], answer["skipped_requests"]) == (1, 8, 1, 1)
    causes = (
        "line 5: not valid JSON",
        "1 span refused",
        "middle of request 3",
        "not OTLP",
        "no resourceSpans",
        "No such",
    )
    assert all(cause in line for cause, line in zip(causes, result.stderr.splitlines(), strict=True))
    assert [running.task(f"filed {n}")["usd"] for n in range(2)] == [0.5, 0.5]


def test_into_a_store_with_another_librarys_spans(tmp_path):
    store = ("--store", tmp_path / "ledger.duckdb")
    assert "No such file" in taskcost("ingest", tmp_path / "missing", *store).stderr
    assert not list(tmp_path.iterdir())
    sample = shared("data/peer-spans/logfire.json")
    assert taskcost("ingest", sample, sample, *store).stdout == "Ingested 4 spans.\n"
    total = json.loads(taskcost("report", "--json", "--since=2026-01-01", *store).stdout)["total"]
    assert total["unattributed_usd"] == 0.005975
