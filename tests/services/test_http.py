"""The port itself: who is let in, and what it says about the deployment."""

import re
import socket
from urllib.parse import urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import becomes


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Origin": "https://page.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
)
def test_a_web_page_can_neither_read_nor_write(site, headers):
    for method, path in [("GET", "/status"), ("GET", "/user/allIDs"), ("POST", "/pref/a/b")]:
        assert site.http.request(method, path, headers=headers).status_code == 403
    assert site.http.get("/status", headers={"Origin": site.url}).status_code == 200


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_commands_need_the_key_even_on_loopback(site, headers):
    for action in ("train", "reset"):
        response = site["shop"].request("POST", f"admin/{action}", headers=headers)
        assert (response.status_code, "admin.key" in response.text) == (401, True)
    assert (site.settings.dir / "admin.key").stat().st_mode & 0o077 == 0


def test_an_oversized_body_is_refused_before_it_is_sent(site):
    with socket.create_connection(("127.0.0.1", urlsplit(site.url).port)) as connection:
        connection.sendall(
            b"POST /ingest HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9999999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_a_long_answer_is_compressed_on_request(shop):
    path = "estimate/u0" + "/g0-0" * 400
    plain = shop.request("GET", path, headers={"Accept-Encoding": "identity"})
    for coding in ("gzip", "deflate"):
        packed = shop.request("GET", path, headers={"Accept-Encoding": coding})
        assert (packed.headers["content-encoding"], packed.text) == (coding, plain.text)
    assert "content-encoding" not in plain.headers


def test_openapi_describes_each_models_routes(site):
    paths = site.http.get("/openapi.json").json()["paths"]
    assert {"/status", "/recommend/{user}", "/models/words/distinct/{word}"} <= paths.keys()
    assert paths["/models/shop/pref/{user}/{item}"].keys() == {"post", "delete"}
    names = [each["name"] for each in paths["/recommend/{user}"]["get"]["parameters"]]
    assert names == [
        *("user", "howMany", "offset", "rescorerParams"),
        *("filter", "exclude", "candidates", "boost", "cap", "fields"),
        *("explain", "considerKnownItems"),
    ]


def test_every_route_is_in_the_docs(site, request):
    page = "".join(path.read_text() for path in request.config.rootpath.glob("docs/*.md"))
    paths = site.http.get("/openapi.json").json()["paths"]
    heads = {re.sub(r"^/models/[\w-]+|/\{.*", "", path) for path in paths}
    assert [head for head in heads if head not in page] == []


def test_metrics_have_rates_latency_lag_age_and_unknown_ids(site, shop):
    def read():
        families = text_string_to_metric_families(site.http.get("/metrics").text)
        values = {}
        for sample in (s for family in families for s in family.samples):
            if sample.labels.get("model") == "shop":
                values[sample.name] = values.get(sample.name, 0) + sample.value
        return values

    before = read()
    shop.post("ingest", "measured,g0-0\nmeasured,g0-1\n")
    (
        shop.get("recommend", "u0"),
        shop.get("recommend", "nobody"),
        shop.get("estimate", "u0", "nothing"),
    )
    after = read()
    grown = {name: after[name] - before.get(name, 0) for name in after}
    assert grown["gemsbok_events_total"] == 2
    assert grown["gemsbok_queries_total"] == 3
    assert grown["gemsbok_unknown_id_queries_total"] == 2
    assert grown["gemsbok_request_seconds_count"] == 4
    assert after["gemsbok_unknown_id_share"] == pytest.approx(
        after["gemsbok_unknown_id_queries_total"] / after["gemsbok_queries_total"]
    )
    assert after["gemsbok_model_age_seconds"] > 0
    becomes(
        lambda: (read()["gemsbok_lag_records"], "gemsbok_freshness_seconds_count" in read()),
        (0, True),
    )


@pytest.mark.parametrize("headers", [{}, {"Connection": "close"}])
def test_head_has_the_headers_of_get(shop, headers):
    head, get = (shop.request(m, "estimate/u0/g0-0", headers=headers) for m in ("HEAD", "GET"))
    assert (head.status_code, int(head.headers["content-length"])) == (200, len(get.content))


def test_an_endless_head_is_cut_off(site):
    with socket.create_connection(("127.0.0.1", urlsplit(site.url).port), 30) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nLong: " + b"a" * (128 << 10))
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
