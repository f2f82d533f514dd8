"""Speaks to a running processor as senders and scrapers do, and shows the whole reply."""

import base64
import http.client
import json
import re
from typing import NamedTuple

import grpc
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prometheus_client.parser import text_string_to_metric_families

PROTOBUF, JSON = "application/x-protobuf", "application/json"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def ask(serving, method, path, body=None, content_type=None, **headers):
    """Underscores in the names of headers become hyphens."""
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    connection = http.client.HTTPConnection("127.0.0.1", serving.port, timeout=120)
    try:
        connection.request(method, path, body, named | ({"Content-Type": content_type} if content_type else {}))
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())
    finally:
        connection.close()


def export(serving, body, content_type=PROTOBUF, **headers):
    return ask(serving, "POST", "/v1/traces", body, content_type, **headers)


def grpc_address(serving):
    return re.search(r"grpcs?://(127\.0\.0\.1:\d+)", serving.log)[1]


def grpc_export(serving, body, signal="trace", **options):
    with grpc.insecure_channel(grpc_address(serving)) as channel:
        method = f"/opentelemetry.proto.collector.{signal}.v1.{signal.title()}Service/Export"
        return channel.unary_unary(method)(body, timeout=120, **options)


def as_json(body):
    """A protobuf request as OTLP/JSON values."""

    def with_hex_ids(holder):
        ids = holder.keys() & {"traceId", "spanId", "parentSpanId"}
        return holder | {name: base64.b64decode(holder[name]).hex() for name in ids}

    stock = MessageToDict(ExportTraceServiceRequest.FromString(body), use_integers_for_enums=True)
    return json.loads(json.dumps(stock), object_hook=with_hex_ids)


class Scrape:
    def __init__(self, text):
        self.samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    @classmethod
    def of(cls, serving):
        return cls(ask(serving, "GET", "/metrics").body.decode())

    def series(self, name, **labels):
        return [s for s in self.samples if s.name == f"taskcost_{name}" and labels.items() <= s.labels.items()]

    def sum(self, name, **labels):
        return sum(sample.value for sample in self.series(name, **labels))

    def net(self, name, **labels):
        return self.sum(f"{name}_total", **labels) - self.sum(f"reversed_{name}_total", **labels)


def peak_megabytes(serving):
    with open(f"/proc/{serving.process.pid}/status") as status:
        return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) / 1024
