"""An OTLP backend on loopback, over HTTP and gRPC, that keeps what it gets and can be made to fail."""

import gzip
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


def attributes(holder):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in holder.attributes}


def spans_of(bodies):
    return [
        span
        for body in list(bodies)
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in resource.scope_spans
        for span in scope.spans
    ]


class Backend:
    """`answer` gives the HTTP status for a body, or a status and headers. `certificate` is one of trustme's."""

    def __init__(self, certificate=None):
        self.answer = lambda body: 200
        self.traces, self.metrics, self.headers, self.tried_at = [], [], [], []
        backend = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = gzip.decompress(self.rfile.read(int(self.headers["Content-Length"])))
                status, headers = backend._take(self.path.removeprefix("/v1/"), body, self.headers.items())
                self.send_response(status)
                for name, value in {"Content-Length": "0", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._grpc = grpc.server(ThreadPoolExecutor(2), [self._service("trace"), self._service("metrics")])
        if certificate:
            import ssl

            certificate.configure_cert(context := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH))
            self._http.socket = context.wrap_socket(self._http.socket, server_side=True)
            pair = (certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes())
            port = self._grpc.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        else:
            port = self._grpc.add_insecure_port("127.0.0.1:0")
        secure = "s" if certificate else ""
        self.url = f"http{secure}://127.0.0.1:{self._http.server_port}"
        self.urls = {"http": self.url, "grpc": f"grpc{secure}://127.0.0.1:{port}"}

    def __enter__(self):
        self._grpc.start()
        threading.Thread(target=self._http.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._grpc.stop(0)
        self._http.shutdown()
        self._http.server_close()

    def spans(self, *, rollups=False):
        return [span for span in spans_of(self.traces) if (span.name == "rollup") == rollups]

    def points(self, name):
        """Each pushed point of a metric, after the instance that wrote it."""
        return [
            (attributes(resource.resource)["service.instance.id"], point)
            for body in list(self.metrics)
            for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for metric in resource.scope_metrics[0].metrics
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]

    def _take(self, signal, body, headers):
        self.headers.append({name.lower(): value for name, value in headers})
        self.tried_at.append(time.monotonic())
        answer = self.answer(body)
        if answer == 200:
            getattr(self, signal).append(body)
        return answer if isinstance(answer, tuple) else (answer, {})

    def _service(self, package):
        def export(body, context):
            status, _ = self._take("traces" if package == "trace" else package, body, context.invocation_metadata())
            if status != 200:
                context.abort(grpc.StatusCode.UNAVAILABLE if status == 503 else grpc.StatusCode.INVALID_ARGUMENT, "no")
            return b""

        service = f"opentelemetry.proto.collector.{package}.v1.{package.title()}Service"
        return grpc.method_handlers_generic_handler(service, {"Export": grpc.unary_unary_rpc_method_handler(export)})
