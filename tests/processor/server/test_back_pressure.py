"""When the processor cannot store, senders are told to come back, and they do."""

import socket
import threading

import grpc
import pytest
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from support.needs import eventually
from support.otlp import request, span
from support.wire import JSON, PROTOBUF, Scrape, ask, export, grpc_address, grpc_export
from taskcost_processor.server.intake import MAX_HELD_BYTES


def fill(serving):
    """Three senders that stall in the middle of their bodies, and between them hold all the memory."""
    stalled = [socket.create_connection(("127.0.0.1", serving.port)) for _ in range(3)]
    for sender in stalled:
        head = f"POST /v1/traces HTTP/1.1\r\nHost: localhost\r\nContent-Type: {PROTOBUF}\r\nContent-Length: {2**26}"
        sender.sendall(f"{head}\r\n\r\n".encode() + bytes(MAX_HELD_BYTES // 3))
    eventually(lambda: Scrape.of(serving).sum("processor_held_bytes") > MAX_HELD_BYTES - 3)
    return stalled


def test_a_full_processor_asks_for_a_retry_and_stores_nothing(running):
    stalled, body = fill(running), request([span(task="pressed", usd=0.25, input=1)])
    try:
        reply = export(running, body)
        assert (reply.status, reply.headers["Retry-After"]) == (503, "1")
        assert "busy" in Status.FromString(reply.body).message
        with pytest.raises(grpc.RpcError) as refusal:
            grpc_export(running, body)
        assert ask(running, "GET", "/api/tasks/pressed").status == 404
    finally:
        for sender in stalled:
            sender.close()
    assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    advice = RetryInfo()
    Status.FromString(dict(refusal.value.trailing_metadata())["grpc-status-details-bin"]).details[0].Unpack(advice)
    assert advice.retry_delay.seconds == 1
    eventually(lambda: export(running, body).status == 200)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
def test_the_python_exporters_retry_until_there_is_room(running, protocol):
    def turned_away():
        return Scrape.of(running).sum("processor_requests_total", protocol=protocol, result="unavailable")

    def make_room():
        eventually(lambda: turned_away() > before)
        for sender in stalled:
            sender.close()

    stalled, before = fill(running), turned_away()
    threading.Thread(target=make_room).start()
    exporter = (
        HttpExporter(f"{running.url}/v1/traces", timeout=60)
        if protocol == "http"
        else GrpcExporter(grpc_address(running), insecure=True, timeout=60)
    )
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    call = {"taskcost.task.id": f"retried {protocol}", "taskcost.cost.usd": 0.25}
    provider.get_tracer("app").start_span("chat", attributes=call).end()
    provider.shutdown()
    assert turned_away() > before
    assert running.task(f"retried {protocol}")["usd"] == 0.25


def test_a_ledger_that_fails_in_any_way_is_retryable_and_shows_in_the_health(serve, postgres):
    import psycopg

    store = postgres.new_store()
    serving, body = serve(store=store), request([span(task="T-1", usd=0.25, input=1)])
    with psycopg.connect(store, autocommit=True) as database:
        database.execute("ALTER TABLE inbox RENAME TO hidden")
        assert export(serving, body).status == 503
        assert ask(serving, "POST", "/api/outcomes", b'{"task_id": 1, "outcome": "accepted"}', JSON).status == 503
        with pytest.raises(grpc.RpcError) as refusal:
            grpc_export(serving, body)
        assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
        eventually(lambda: ask(serving, "GET", "/healthz").status == 503)
        assert [sample.value for sample in Scrape.of(serving).series("processor_ledger_up")] == [0]
        database.execute("ALTER TABLE hidden RENAME TO inbox")
    assert export(serving, body).status == 200
    assert serving.task("T-1")["usd"] == 0.25
    eventually(lambda: ask(serving, "GET", "/healthz").status == 200)
