"""kerfd's spans, as OTLP receivers built on OpenTelemetry's own protos get them."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tritonclient.grpc as triton
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import Kerfd, wait_until
from onnx_models import deploy, floats, mlp
from rest_client import Rest, RestError

ROWS = {"x": floats(3, 40)}
PARENT = "00f067aa0ba902b7"


def attributes(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}


def traceparent(trace, sampled=True):
    return {"traceparent": f"00-{trace:032x}-{PARENT}-0{sampled:d}"}


class Receiver(trace_service_pb2_grpc.TraceServiceServicer):
    def __init__(self):
        self.spans, self.resource, self.headers = [], {}, {}

    def Export(self, request, context=None):
        for batch in request.resource_spans:
            self.resource = attributes(batch.resource)
            self.spans += [span for scope in batch.scope_spans for span in scope.spans]
        if context:
            self.headers = dict(context.invocation_metadata())
        return trace_service_pb2.ExportTraceServiceResponse()

    def trace(self, trace_id):
        """The call's span, and its children by name. It ends last."""
        spans = [span for span in self.spans if span.trace_id == trace_id]
        calls = [span for span in spans if span.kind == Span.SPAN_KIND_SERVER]
        return calls and (
            calls[0],
            {s.name: s for s in spans if s.parent_span_id == calls[0].span_id},
        )

    def wait_for(self, trace):
        wait_until(lambda: self.trace(trace.to_bytes(16, "big")))
        return self.trace(trace.to_bytes(16, "big"))


@contextlib.contextmanager
def over_grpc(receiver):
    server = grpc.server(ThreadPoolExecutor(1))
    trace_service_pb2_grpc.add_TraceServiceServicer_to_server(receiver, server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    yield port
    server.stop(0)


@contextlib.contextmanager
def over_http(receiver):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            assert "Content-Encoding" not in self.headers
            receiver.headers = {name.lower(): value for name, value in self.headers.items()}
            if self.path == "/v1/traces":
                receiver.Export(trace_service_pb2.ExportTraceServiceRequest.FromString(body))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


@pytest.fixture
def receiver(request, monkeypatch):
    protocol, made = getattr(request, "param", "grpc"), Receiver()
    with (over_grpc if protocol == "grpc" else over_http)(made) as port:
        variables = {
            "EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "EXPORTER_OTLP_PROTOCOL": protocol,
            "EXPORTER_OTLP_HEADERS": "team=ranking",
            "EXPORTER_OTLP_COMPRESSION": "gzip",
            "BSP_SCHEDULE_DELAY": "50",
        }
        for name, value in variables.items():
            monkeypatch.setenv(f"OTEL_{name}", value)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield made


@pytest.mark.parametrize("receiver", ["grpc", "http/protobuf", ""], indirect=True)
def test_a_call_continues_its_callers_trace(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", "zone=a")
    with Kerfd(tmp_path / "kerfd") as server:
        deploy(mlp(), tmp_path, server, "m")
        Rest(server).run("m", ROWS, headers={**traceparent(1), "tracestate": "vendor=x"})
        call, children = receiver.wait_for(1)
    assert (call.name, call.parent_span_id.hex(), call.trace_state) == (
        "ModelInfer",
        PARENT,
        "vendor=x",
    )
    assert (
        attributes(call).items()
        >= {"kerf.model": "m", "kerf.version": "1", "rpc.system": "http"}.items()
    )
    assert children.keys() == {"queue", "run"}
    spans = [call, children["queue"], children["run"]]
    times = [s.start_time_unix_nano for s in spans] + [
        spans[2].end_time_unix_nano,
        call.end_time_unix_nano,
    ]
    # Each span reads the wall clock for itself.
    assert all(later > earlier - 1e6 for earlier, later in zip(times, times[1:]))
    assert attributes(children["run"])["kerf.requests"] == 1
    assert receiver.resource.items() >= {"service.name": "kerfd", "zone": "a"}.items()
    assert receiver.headers["team"] == "ranking"


def test_compiles_loads_and_errors_are_in_the_trace_that_waited(receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "ranking")
    with Kerfd(tmp_path / "kerfd") as server:
        deploy(mlp(), tmp_path, server, "m")
        assert server.stop() == 0
        steps = {
            s.name: receiver.trace(s.trace_id)[1].keys()
            for s in receiver.spans
            if not s.parent_span_id
        }
        assert (steps["Transform"], steps["FinishTransform"]) == (
            {"queue", "plan"},
            {"queue", "compile", "load"},
        )
        server.start()
        with triton.InferenceServerClient(
            server.address, channel_args=[("grpc.enable_http_proxy", 0)]
        ) as client:
            x = triton.InferInput("x", [3, 40], "FP32").set_data_from_numpy(ROWS["x"])
            client.infer("m", [x], headers=traceparent(2))
        assert receiver.wait_for(2)[1].keys() == {"load", "queue", "run"}
        with pytest.raises(RestError) as refusal:
            Rest(server).run("m", {}, headers=traceparent(3))
        call, _ = receiver.wait_for(3)
    assert (call.status.code, "input 'x' is missing" in call.status.message) == (
        Status.STATUS_CODE_ERROR,
        True,
    )
    assert attributes(call)["kerf.request"] in str(refusal.value)
    assert receiver.resource["service.name"] == "ranking"


@pytest.mark.parametrize(
    ("variables", "traces"),
    [
        ({}, {"sampled", "new"}),
        ({"TRACES_SAMPLER": "parentbased_traceidratio", "TRACES_SAMPLER_ARG": "0"}, {"sampled"}),
        ({"TRACES_SAMPLER": "always_on"}, {"sampled", "unsampled", "new"}),
        ({"SDK_DISABLED": "True"}, set()),
        ({"TRACES_EXPORTER": "none"}, set()),
    ],
)
def test_sampling(variables, traces, receiver, tmp_path, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"OTEL_{name}", value)
    calls = {
        "sampled": traceparent(1),
        "unsampled": traceparent(2, sampled=False),
        "new": {"traceparent": "junk"},
    }
    with Kerfd(tmp_path / "kerfd") as server:
        for name, headers in calls.items():
            with pytest.raises(RestError):
                Rest(server).run(name, ROWS, headers=headers)
        Rest(server).json("/v2/health/live")
        assert server.stop() == 0
    assert {attributes(span)["kerf.model"] for span in receiver.spans} == traces


def test_a_collector_that_is_down_fails_no_call_and_no_stop(tmp_path, monkeypatch):
    with over_http(Receiver()) as port:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "50")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Kerfd(tmp_path / "kerfd") as server:
        deploy(mlp(), tmp_path, server, "m")
        wait_until(lambda: "event=tracing_failed" in server.log)
        Rest(server).run("m", ROWS)
        assert server.stop() == 0


@pytest.mark.parametrize("name", ["TRACES_EXPORTER", "EXPORTER_OTLP_PROTOCOL", "TRACES_SAMPLER"])
def test_a_setting_that_kerfd_cannot_follow_is_named(name, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv(f"OTEL_{name}", "other")
    with pytest.raises(AssertionError, match=f"kerfd: OTEL_{name} "):
        Kerfd(tmp_path / "kerfd")
