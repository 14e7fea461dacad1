"""Spans, as an OTLP receiver on loopback gets them."""

import os

import pytest
from certificates import self_signed
from mounts import Mount
from processes import eventually
from receivers import GrpcReceiver, Receiver, spans
from sidecar import SAMPLE, Envoy, Sidecar, application, config_arguments, policy_arguments

RECEIVERS = {"grpc": GrpcReceiver, "http": Receiver}
TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
PARENTS = [
    [("traceparent", f"00-{TRACE}-{PARENT}-01")],
    [("b3", f"{TRACE}-{PARENT}-1")],
    [("x-b3-traceid", TRACE), ("x-b3-spanid", PARENT), ("x-b3-sampled", "1")],
]


def traced(spawn, folder, **settings) -> Sidecar:
    config = config_arguments(folder, distributed_tracing=settings, decision_logs={"console": True})
    return Sidecar(spawn, [*config, *policy_arguments(folder, "allow := true")])


@pytest.mark.parametrize("protocol", RECEIVERS)
def test_a_span_is_its_callers_child_and_is_flushed_at_shutdown(spawn, tmp_path, protocol):
    with RECEIVERS[protocol]() as collector:
        settings = {"type": protocol, "address": collector.address, "service_name": "authz", "sample_percentage": 0}
        sidecar = traced(spawn, tmp_path, **settings)
        ids = [sidecar.check(metadata=parent).dynamic_metadata["decision_id"] for parent in PARENTS]
        sidecar.check(metadata=[("traceparent", f"00-{TRACE}-{PARENT}-00")])
        sidecar.check()
        sidecar.terminate()
    exported = spans(collector)
    assert [span["opa.decision_id"] for span in exported] == ids
    for span, event in zip(exported, sidecar.events(), strict=False):
        assert (span["trace"], span["parent"], span["service.name"]) == (TRACE, PARENT, "authz")
        assert (span["name"], span["regogate.allowed"]) == ("envoy.service.auth.v3.Authorization/Check", True)
        assert (event["trace_id"], event["span_id"]) == (TRACE, span["span"])


@pytest.mark.parametrize(("receiver", "protocol"), [(GrpcReceiver, "grpc"), (Receiver, "http/protobuf")])
def test_the_standard_variables_are_enough(spawn, receiver, protocol):
    with receiver() as collector:
        variables = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{collector.address}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": protocol,
            "OTEL_EXPORTER_OTLP_HEADERS": "x-tenant=a",
            "OTEL_SERVICE_NAME": "named",
            "OTEL_RESOURCE_ATTRIBUTES": "k8s.pod.name=p",
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }
        sidecar = Sidecar(spawn, SAMPLE, env=os.environ | variables)
        sidecar.check(b"\x0a\x05cut")
        [span] = eventually(lambda: spans(collector), "a span")
    assert (span["service.name"], span["k8s.pod.name"], span["parent"]) == ("named", "p", "")
    assert (span["error.type"], collector.taken[0][1]["x-tenant"]) == ("request_parse_error", "a")


@pytest.mark.parametrize("protocol", RECEIVERS)
@pytest.mark.parametrize("trusted", [True, False])
def test_tls_to_the_collector(spawn, tmp_path, protocol, trusted):
    ours, other = (Mount(tmp_path / name, self_signed()).path for name in ["ours", "other"])
    files = {"tls_cert_file": f"{ours}/tls.crt", "tls_private_key_file": f"{ours}/tls.key"}
    files["tls_ca_cert_file"] = f"{ours if trusted else other}/tls.crt"
    with RECEIVERS[protocol](ours) as collector:
        sidecar = traced(spawn, tmp_path, type=protocol, address=collector.address, encryption="mtls", **files)
        sidecar.check()
        sidecar.terminate()
    assert len(spans(collector)) == int(trusted)


def test_a_real_envoys_span_is_the_parent(spawn, tmp_path):
    def add_tracing(config):
        manager = config["static_resources"]["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"]
        tracer = {
            "@type": "type.googleapis.com/envoy.config.trace.v3.OpenTelemetryConfig",
            "grpc_service": {"envoy_grpc": {"cluster_name": "collector"}},
            "service_name": "envoy",
        }
        manager["tracing"] = {"provider": {"name": "envoy.tracers.opentelemetry", "typed_config": tracer}}
        clusters = config["static_resources"]["clusters"]
        address = {"socket_address": {"address": "127.0.0.1", "port_value": int(collector.address.split(":")[1])}}
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": address}}]}]
        assignment = {"cluster_name": "collector", "endpoints": endpoints}
        clusters.append(clusters[0] | {"name": "collector", "load_assignment": assignment})
        flush_at_once = {"tracing.opentelemetry.min_flush_spans": 1}
        config["layered_runtime"] = {"layers": [{"name": "static", "static_layer": flush_at_once}]}

    with GrpcReceiver() as collector, application() as upstream:
        batching = {"batch_timeout_ms": 10}
        sidecar = traced(spawn, tmp_path, type="grpc", address=collector.address, batch_span_processor_options=batching)
        assert Envoy(spawn, tmp_path, sidecar.grpc_port, upstream, add_tracing).request("GET", "/").status == 200
        [ours] = eventually(lambda: [span for span in spans(collector) if "opa.decision_id" in span], "our span")
        [parent] = eventually(lambda: [span for span in spans(collector) if span["span"] == ours["parent"]], "Envoy's")
    assert (parent["service.name"], parent["trace"]) == ("envoy", ours["trace"])
