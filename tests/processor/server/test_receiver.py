"""The receiver against OTLP's specification, over real sockets."""

import gzip
import json
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from support.otlp import request, span
from support.wire import JSON, PROTOBUF, Scrape, as_json, ask, export, grpc_export, peak_megabytes
from taskcost_processor.receive.wire import delimited

COMPRESS = {
    "identity": bytes,
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": lambda body: pa.compress(body, "zstd", asbytes=True),
}


def encoded(body, content_type):
    return json.dumps(as_json(body)).encode() if content_type == JSON else body


def ten_with_two_bad(task):
    bad = [span(task="x" * 513, usd=1.0, input=1), span(task=task, usd=-1.0, input=1)]
    return request([*bad, *(span(task=task, usd=0.25, input=1) for _ in range(8))])


def inside_a_span(content):
    return delimited(b"\x0a", delimited(b"\x12", delimited(b"\x12", content)))


@pytest.mark.parametrize("encoding", COMPRESS)
@pytest.mark.parametrize("content_type", [PROTOBUF, JSON])
def test_a_batch_of_ten_with_two_refused_is_a_partial_success(running, content_type, encoding):
    task = f"partial {content_type} {encoding}"
    body = COMPRESS[encoding](encoded(ten_with_two_bad(task), content_type))
    reply = export(running, body, content_type, Content_Encoding=encoding)
    assert (reply.status, reply.headers.get_content_type()) == (200, content_type)
    if content_type == JSON:
        assert reply.json["partialSuccess"]["rejectedSpans"] == "2"
    else:
        assert ExportTraceServiceResponse.FromString(reply.body).partial_success.rejected_spans == 2
    assert b"512 characters" in reply.body
    assert running.task(task)["usd"] == 2.0


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip])
def test_grpc_takes_a_batch_beyond_its_usual_size(running, compression):
    task = f"grpc {compression}"
    body = ten_with_two_bad(task) + request([span({"gen_ai.prompt": "x" * 5_000_000})])
    reply = ExportTraceServiceResponse.FromString(grpc_export(running, body, compression=compression))
    assert reply.partial_success.rejected_spans == 2
    assert running.task(task)["usd"] == 2.0


def test_success_leaves_partial_success_unset_and_an_empty_request_succeeds(running):
    for body in (request([span()]), b""):
        assert export(running, body)[::2] == (200, b"")
        assert export(running, encoded(body, JSON), "application/json; charset=utf-8")[::2] == (200, b"{}")
        assert grpc_export(running, body) == b""


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"garbage", {}),
        (request([span(task="cut short")])[:-3], {}),
        (b"not gzip", {"Content_Encoding": "gzip"}),
        (gzip.compress(request([span(task="cut short")]))[:-6], {"Content_Encoding": "gzip"}),
        (b"\x1b" * 2_000_000, {}),
        (inside_a_span(delimited(b"\x4a", delimited(b"\x12", b"\x7b" * 2_000_000))), {}),
    ],
    ids=["garbage", "truncated", "not gzip", "truncated gzip", "nested groups", "nested groups in a value"],
)
def test_bad_protobuf_is_a_400_with_a_status(running, body, headers):
    reply = export(running, body, **headers)
    assert (reply.status, reply.headers.get_content_type()) == (400, PROTOBUF)
    assert "the body is not" in Status.FromString(reply.body).message


@pytest.mark.parametrize("wire_type", [0, 1, 5])
def test_a_field_of_the_wrong_wire_type_cannot_smuggle_nesting_past_the_check(running, wire_type):
    hidden = delimited(b"\x12", b"\x1b" * 2_000_000)
    body = bytes([8 | wire_type]) + delimited(b"", hidden)
    assert export(running, body).status in (200, 400)
    assert ask(running, "GET", "/healthz").status == 200


@pytest.mark.parametrize(
    "body", [b"garbage", b"[]", b'{"resourceSpans": 3}', b"[" * 100_000], ids=lambda body: body[:8]
)
def test_bad_json_is_a_400_in_json(running, body):
    reply = export(running, body, JSON)
    assert (reply.status, reply.json["code"]) == (400, 3)


def test_bad_data_over_grpc_is_an_invalid_argument(running):
    with pytest.raises(grpc.RpcError) as refusal:
        grpc_export(running, b"garbage")
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_wrong_method_type_encoding_or_path(running):
    wrong_method = ask(running, "GET", "/v1/traces")
    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
    assert export(running, b"", "application/xml").status == 415
    assert export(running, b"", Content_Encoding="snappy").status == 415
    assert "/v1/traces" in ask(running, "POST", "/traces", b"", PROTOBUF).json["error"]


@pytest.mark.parametrize("signal", ["metrics", "logs"])
def test_other_signals_are_refused_clearly_and_for_good(running, signal):
    reply = ask(running, "POST", f"/v1/{signal}", b"", PROTOBUF)
    assert reply.status == 404
    assert "traces only" in Status.FromString(reply.body).message
    assert "traces only" in export(running, b'{"resource%s": []}' % signal.title().encode(), JSON).json["message"]
    with pytest.raises(grpc.RpcError, match="traces only") as refusal:
        grpc_export(running, b"", signal)
    assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED


def test_one_bad_request_does_not_cost_those_that_arrive_with_it(running):
    bodies = [
        b"\x0a\x02\x10\x01\xff" if n % 5 == 0 else request([span(task="crowd", usd=0.25, input=1)]) for n in range(40)
    ]
    with ThreadPoolExecutor(20) as senders:
        statuses = list(senders.map(lambda body: export(running, body).status, bodies))
    assert statuses == [400 if n % 5 == 0 else 200 for n in range(40)]
    assert running.task("crowd")["usd"] == 8.0


def test_limits_give_a_refusal_in_bounded_memory(serve):
    serving = serve()
    serving.send(span(task="warm", usd=0.25, input=1))
    before = peak_megabytes(serving)
    gigabyte = gzip.compress(bytes(2**24)) * 64
    swollen = {
        "64 MiB": gigabyte,
        "100,000 spans": gzip.compress(delimited(b"\x0a", delimited(b"\x12", b"\x12\x00" * 10**7)), 1),
        "4,000,000 attributes": gzip.compress(inside_a_span(b"\x4a\x00" * 10**7), 1),
    }
    for limit, body in swollen.items():
        reply = export(serving, body, Content_Encoding="gzip")
        assert reply.status == 413
        assert limit in Status.FromString(reply.body).message
    assert export(serving, b"", Content_Length=str(2**30)).status == 413
    assert export(serving, iter([bytes(2**20)] * 65)).status == 413
    lists = b"[" + b"[]," * 10**7 + b"[]]"
    assert export(serving, lists, JSON).status == ask(serving, "POST", "/api/outcomes", lists, JSON).status == 413
    with pytest.raises(grpc.RpcError) as refusal:
        grpc_export(serving, bytes(65 * 2**20), compression=grpc.Compression.Gzip)
    assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    assert peak_megabytes(serving) - before < 400
    assert Scrape.of(serving).sum("processor_held_bytes") == 0
    assert "Traceback" not in serving.log
