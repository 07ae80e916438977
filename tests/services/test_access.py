"""A deployment as Oryx's could be: TLS, a prefix and passwords, and a copy that is read-only."""

import ssl
import subprocess
from dataclasses import replace

import httpx
import pytest
import requests

from gemsbok import BadSettings, Client, Refused, Unavailable
from gemsbok.launch.ports import answers, free_port
from gemsbok.settings.access import password_hash
from tests.harness import becomes, deployed, taste_groups
from tests.test_passwords import certify

PASSWORD = "pä:ss word"
USERS = {"oryx": ["query", "inspect", "write"], "page": ["query"]}


@pytest.fixture(scope="module")
def site(tmp_path_factory, kafka, ray_cluster):
    folder = tmp_path_factory.mktemp("access")
    certify(folder, "server", "-addext subjectAltName=DNS:localhost")
    more = f"""
        [http]
        prefix = "/oryx/v2/"
        allowed_origins = ["https://shop.example"]
        max_body_mb = 1
        tls_cert = "{folder}/server.crt"
        tls_key = "{folder}/server.key"
    """
    for user, scopes in USERS.items():
        more += f'[keys.{user}]\nuser = "{user}"\nscopes = {scopes}\n'
        more += f'password_hash = "{password_hash(user, PASSWORD)}"\n'
    models = {"shop": {"rank": 4}, "words": {"app": "wordcount"}}
    with deployed(folder, models, kafka, ray_cluster, more) as site:
        site.ca, site.named = folder / "server.crt", site.url.replace("127.0.0.1", "localhost")
        trust = ssl.create_default_context(cafile=site.ca)
        site.http = httpx.Client(base_url=site.named, verify=trust, trust_env=False)

        port, first = free_port(), site.supervisor._slots["batch"].child
        command = (*first.command[:-1], "ingest", "serving", "--port", str(port))
        env = first.env | {"GEMSBOK_HTTP__READ_ONLY": "true"}
        site.supervisor.start(replace(first, name="copy", command=command, env=env))
        site.read_only = f"https://localhost:{port}/oryx/v2"

        site.client.send(taste_groups().split())
        site.supervisor.wait_until(lambda: answers(port), "the copy")
        becomes(lambda: len(site.client.status()["services"]["serving"]), 2)
        site.client.train()
        yield site
        site.http.close()  # or stopping waits for each idle TLS connection
        site.client.close()


def test_commands_in_the_folder_trust_a_certificate_that_names_another_host(site):
    assert site.url.startswith("https://127.0.0.1:") and site.url.endswith("/oryx/v2")
    assert "shop (als)" in site.command("status").stdout
    assert "sent 1 " in site.command("ingest", "-", input="user,item\nfiled,g0-0\n").stdout


def test_a_client_elsewhere_verifies_the_certificate_and_its_name(site, tmp_path, monkeypatch):
    def ask(url, **more):
        with Client(url, directory=tmp_path, user="page", password=PASSWORD, **more) as client:
            return client.model()

    with pytest.raises(BadSettings, match=r"self.signed.*GEMSBOK_CA"):
        ask(site.named)
    with pytest.raises(BadSettings, match="mismatch"):
        ask(site.url, ca=site.ca)
    with pytest.raises(Unavailable, match="write https"):
        ask(site.url.replace("https", "http"), patience=0)
    monkeypatch.setenv("GEMSBOK_CA", str(site.ca))
    assert ask(site.named)["name"] == "shop"


def test_the_folder_vouches_for_no_other_certificate(site, tmp_path):
    certify(tmp_path, "served")
    with pytest.raises(BadSettings, match="not trusted"):
        Client(site.url, directory=tmp_path).status()


def test_every_route_is_under_the_prefix_and_probes_also_at_the_root(site):
    root, auth = site.named.removesuffix("/oryx/v2"), ("oryx", PASSWORD)
    paths = ["", "/", "/health", "/ready", "/status", "/metrics", "/models/shop/recommend/u0"]
    under = [site.http.get(site.named + path, auth=auth, follow_redirects=True) for path in paths]
    assert [response.status_code for response in under] == [200] * 7
    outside = [site.http.get(root + path, auth=auth).status_code for path in paths]
    assert outside == [404, 404, 200, 200, 404, 404, 404]
    assert site.http.get(f"{site.named}0/health").status_code == 404
    assert "nearest is 'shop'" in site.http.get("/models/shp/model", auth=auth).text
    document = site.http.get("/openapi.json", auth=auth).json()
    assert document["servers"] == [{"url": "/oryx/v2"}] and "/recommend/{user}" in document["paths"]
    assert set(document["components"]["securitySchemes"]) == {"key", "digest", "basic"}


@pytest.mark.parametrize("scheme", ["--digest", "--basic", "--anyauth"])
def test_curl_reads_and_writes(site, scheme):
    def curl(path, *more):
        options = "-sS", "--fail", "--noproxy", "*", "--cacert", site.ca, "-u", f"oryx:{PASSWORD}"
        command = ["curl", *options, scheme, *more, site.named + path]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    curl(f"/pref/a%2F{scheme}/g0-0", "-d", "2")
    becomes(lambda: curl(f"/knownItems/a%2F{scheme}?unused=1,2"), "g0-0\n")


def test_requests_reads_and_writes_with_digest(site):
    with requests.Session() as session:
        session.auth = requests.auth.HTTPDigestAuth("oryx", PASSWORD)
        session.verify, session.trust_env = str(site.ca), False
        writes = [session.post(f"{site.named}/ingest", "r,g0-0") for _ in range(3)]
        assert [response.status_code for response in writes] == [204] * 3
        assert session.get(f"{site.named}/status").ok


def test_a_nonce_from_one_copy_holds_at_another(site):
    auth = httpx.DigestAuth("page", PASSWORD)
    first = site.http.get("/recommend/u0", auth=auth)
    second = site.http.get(f"{site.read_only}/recommend/u1", auth=auth)
    assert [(r.status_code, len(r.history)) for r in (first, second)] == [(200, 1), (200, 0)]


def test_a_user_has_their_scopes_and_a_stranger_is_challenged(site):
    assert site.http.post("/pref/a/b", auth=httpx.DigestAuth("page", PASSWORD)).status_code == 403
    for path in ("/recommend/u0", "/status"):
        response = site.http.get(path, auth=httpx.DigestAuth("oryx", "wrong"))
        assert response.status_code == 401
        assert response.headers["www-authenticate"].startswith('Digest realm="Oryx"')


@pytest.mark.parametrize("origin", ["https://shop.example", "https://other.example", "null"])
def test_no_other_page_can_use_a_password_that_the_browser_remembers(site, origin):
    response = site.http.post("/pref/a/b", auth=("oryx", PASSWORD), headers={"Origin": origin})
    assert response.status_code == 403


def test_a_read_only_copy_answers_and_builds_and_changes_no_data(site, request):
    client = Client(site.read_only, directory=site.settings.dir)
    request.addfinalizer(client.close)
    for write in (
        lambda: client.prefer("u0", "g1-0"),
        lambda: client.forget("u0", "g0-1"),
        lambda: client.send({"user": "u0", "item": "g1-0"}),
        lambda: client.send("a line", model="words"),
        lambda: client.reset("shop"),
    ):
        with pytest.raises(Refused, match="read-only") as refusal:
            write()
        assert refusal.value.status == 403
    assert client.train()["serving"]
    assert sorted(client.known_items("u0")) == [f"g0-{item}" for item in range(1, 6)]


def test_rows_beyond_the_body_limit_go_in_pieces_that_count_once(site):
    lines = [f"{'long' * 250} often"] * 3000
    for _ in range(2):
        site.client.send(lines, model="words", idempotency_key="import")
    site.client.train("words")
    assert site.client.count("often", model="words") == 3000
