"""A second deployment: one that needs keys, exports traces, and has two HTTP workers."""

import threading
from hashlib import sha256
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.harness import becomes, deployed, eventually, taste_groups

KEYS = {
    "page": 'scopes = ["query"]\nmodels = ["shop"]',
    "watch": 'scopes = ["inspect"]\nmodels = ["other"]',
    "till": 'scopes = ["write"]\ntenant = "north"',
    "app": 'scopes = ["write"]\ntenant = "south"',
}


@pytest.fixture(scope="module")
def collector():
    spans = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            if self.path == "/v1/traces":
                for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                    spans.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", spans
        server.shutdown()


@pytest.fixture(scope="module")
def closed(tmp_path_factory, kafka, ray_cluster, collector):
    more = f'[telemetry]\notlp_endpoint = "{collector[0]}"\n'
    more += '[http]\nworkers = 2\nallowed_origins = ["https://shop.example"]\n'
    for name, rights in KEYS.items():
        more += f'[keys.{name}]\nsha256 = "{sha256(name.encode()).hexdigest()}"\n{rights}\n'
    models = {"shop": {"rank": 4}, "other": {"rank": 4}}
    with deployed(tmp_path_factory.mktemp("closed"), models, kafka, ray_cluster, more) as site:
        site.client.request("POST", "/ingest", content=taste_groups())
        becomes(lambda: len(site.client.status()["services"]["serving"]), 2)
        site["shop"].train()
        yield site


def bearing(key, **more):
    return {"Authorization": f"Bearer {key}"} | more


@pytest.mark.parametrize(
    ("key", "method", "path", "status"),
    [
        ("none", "GET", "/health", 200),
        ("none", "GET", "/ready", 200),
        ("none", "GET", "/recommend/u0", 401),
        ("none", "GET", "/status", 401),
        ("none", "GET", "/metrics", 401),
        ("none", "GET", "/model", 401),
        ("none", "GET", "/openapi.json", 401),
        ("none", "POST", "/pref/a/b", 401),
        ("page", "GET", "/recommend/u0", 200),
        ("page", "GET", "/models/other/recommend/u0", 403),
        ("page", "GET", "/models/other/model", 403),
        ("page", "GET", "/user/allIDs", 403),
        ("page", "POST", "/pref/a/b", 403),
        ("watch", "GET", "/metrics", 403),
        ("till", "GET", "/recommend/u0", 403),
        ("till", "POST", "/admin/reset", 403),
        ("till", "GET", "/model", 200),
    ],
)
def test_a_key_has_its_scopes_and_models_only(closed, key, method, path, status):
    assert closed.http.request(method, path, headers=bearing(key)).status_code == status


def test_status_and_openapi_show_a_key_its_own_models(closed):
    assert list(closed.http.get("/status", headers=bearing("watch")).json()["models"]) == ["other"]
    assert "shop" not in closed.http.get("/openapi.json", headers=bearing("watch")).text


def test_tenants_do_not_share_idempotency_keys(closed):
    for key in ("till", "app", "till"):
        closed["other"].post(f"pref/{key}/i", headers=bearing(key, **{"Idempotency-Key": "1"}))
    assert closed["other"].train()["events"] == 2


def test_a_listed_origin_may_read(closed):
    response = closed.http.get(
        "/recommend/u0", headers=bearing("page", Origin="https://shop.example")
    )
    assert response.status_code == 200
    assert response.headers["access-control-allow-origin"] == "https://shop.example"


def test_one_trace_follows_an_event_from_http_through_kafka_to_serving(closed, collector):
    trace, caller = "ab" * 16, "cd" * 8
    headers = bearing("till", traceparent=f"00-{trace}-{caller}-01")
    closed["shop"].post("events", json={"user": "traced", "item": "g0-0"}, headers=headers)

    def children(parent):
        ours = [span for span in collector[1] if span.trace_id.hex() == trace]
        return [span for span in ours if span.parent_span_id.hex() == parent]

    (request,) = eventually(lambda: children(caller))
    (learn,) = eventually(lambda: children(request.span_id.hex()))
    assert (request.name, learn.name) == ("POST /events", "learn")
    becomes(lambda: [span.name for span in children(learn.span_id.hex())], ["apply", "apply"])
