"""`gemsbok import-oryx` writes settings that load, and that mean what Oryx's did."""

import socket
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from gemsbok import cli
from gemsbok.catalog import create_app
from gemsbok.errors import GemsbokError
from gemsbok.settings import load_settings
from gemsbok.settings.access import password_hash
from gemsbok.settings.selection import Range

ALS = "oryx.batch.update-class = com.cloudera.oryx.app.batch.mllib.als.ALSUpdate\n"
KMEANS = "oryx.batch.update-class = com.cloudera.oryx.app.batch.mllib.kmeans.KMeansUpdate\n"
FOREST = """
oryx.serving.model-manager-class = com.cloudera.oryx.app.serving.rdf.model.RDFServingModelManager
oryx.input-schema {
  feature-names = [id, "a.b", c, d, e, f, y], id-features = [id], target-feature = y
}
"""


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, *options):
        Path("oryx.conf").write_text(text)
        done = CliRunner().invoke(
            cli.app, ["import-oryx", "oryx.conf", *options], catch_exceptions=False
        )
        settings = load_settings()
        model = settings.models["default"]
        to_do, _, dropped = done.output.partition("no longer apply")
        own = create_app("default", model).settings.model_dump()
        return SimpleNamespace(all=settings, model=model, own=own, to_do=to_do, dropped=dropped)

    return run


def has(found, **expected):
    assert {key: found[key] for key in expected} == expected


def test_a_silent_file_gets_oryx_s_defaults_and_not_ours(imported):
    found = imported(ALS)
    has(found.own, rank=10, alpha=1, regularization=0.001, regularizer="count", ranking="als")
    has(found.own, log_strength=False, known_items=None)
    has(vars(found.model), train_interval=timedelta(hours=6), max_data_age=None, speed=True)
    has(vars(found.model.follow[0]), topic="OryxInput", format="oryx")
    assert (found.all.kafka.servers, found.all.http.port) == ("localhost:9092", 80)
    assert found.dropped == ""


def test_substitutions_includes_and_access(imported, monkeypatch):
    monkeypatch.setenv("ORYX_SECRET", "hunter2")
    monkeypatch.setenv("ORYX_PORT", "8443")
    Path("site.conf").write_text('brokers = "k1:9092,k2:9092"\noryx.serving.memory = 2000m\n')
    found = imported(
        """{
        include "site"
        include "absent.conf"
        oryx {
          id = "Shop Front"
          input-topic { broker = ${brokers}, message.topic = ${oryx.update-topic.message.topic}2 }
          batch.update-class = "com.cloudera.oryx.app.batch.mllib.als.ALSUpdate"
          batch.streaming.generation-interval-sec = 60
          batch.streaming.config = ${oryx.default-streaming-config}
          batch.storage { max-age-data-hours = 48, max-age-model-hours = ${?ORYX_UNSET} }
          serving.api {
            secure-port = 1
            secure-port = ${?ORYX_PORT}
            user-name = ann, password = ${ORYX_SECRET}, read-only = on, context-path = "/shop/"
            keystore-file = "a\\nport = 1.jks", keystore-password = changeit, key-alias = null
          }
          als { no-known-items = true, sample-rate = 0.3, rescorer-provider-class = com.shop.Stock }
          als.iterations = 7
          als.iterations = ${?ORYX_UNSET}
          mine.token = abc123
        }}"""
    )
    assert (found.all.deployment, found.all.kafka.servers) == ("shop-front", "k1:9092,k2:9092")
    has(vars(found.all.http), port=8443, read_only=True, prefix="/shop", host="127.0.0.1")
    has(vars(found.all.keys["oryx"]), user="ann", password_hash=password_hash("ann", "hunter2"))
    has(vars(found.model), train_interval=timedelta(minutes=1), max_data_age=timedelta(days=2))
    has(found.own, known_items=False, iterations=7)
    assert found.model.follow[0].topic == "OryxUpdate2" and found.all.http.tls_cert
    written = Path("gemsbok.toml").read_text()
    for key in ("rescorer-provider-class", "keystore-file", "mine.token", "absent.conf"):
        assert key in found.to_do and key in written
    for key in ("als.sample-rate", "serving.memory", "keystore-password"):
        assert key in found.dropped and key in written
    for secret in ("hunter2", "changeit", "abc123"):
        assert secret not in written + found.to_do + found.dropped
    assert Path("gemsbok.toml").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "text",
    [
        "oryx.als.iterations = 7\noryx.als.iterations = ${?ORYX_N}\noryx.als.implicit = true",
        "oryx.als.iterations = 1\noryx { als { iterations = 7, iterations = ${?ORYX_N} } }",
        "n = 7\noryx.als.iterations = ${n}\noryx.als.iterations = ${?ORYX_N}\noryx.als.seed = 1",
        "n = 7\nbase { iterations = ${n}, iterations = ${?ORYX_N} }\noryx.als = ${base}",
    ],
)
def test_an_optional_variable_wins_only_if_it_is_set(imported, monkeypatch, text):
    assert imported(ALS + text).own["iterations"] == 7
    monkeypatch.setenv("ORYX_N", "9")
    assert imported(ALS + text, "--force").own["iterations"] == 9


def test_ranges_become_a_search_and_a_negated_error_changes_sign(imported):
    found = imported(
        ALS
        + """oryx.als { implicit = false, hyperparams { features = [5, 20, 50], lambda = [0, 1] } }
        oryx.ml.eval { candidates = 4, hyperparam-search = grid, threshold = -0.9 }"""
    )
    vary = {"rank": Range(min=5, max=20), "regularization": Range(min=1e-9, max=1.0)}
    has(vars(found.model.selection), vary=vary, candidates=4, search="grid", threshold=0.9)
    assert "hyperparams.features" in found.to_do


def test_with_no_test_a_range_is_its_middle(imported):
    more = "oryx { als.hyperparams.features = [4, 8], ml.eval { test-fraction = 0, threshold = 1 }}"
    found = imported(ALS + more)
    assert (found.own["rank"], found.model.selection.vary) == (6, {})
    assert "threshold" in found.dropped


def test_kmeans(imported):
    found = imported(
        KMEANS
        + """oryx.input-schema { num-features = 3, categorical-features = [] }
        oryx.input-schema.ignored-features = [1]
        oryx.kmeans { evaluation-strategy = DAVIES_BOULDIN, hyperparams.k = 4 }
        oryx.ml.eval.threshold = -2"""
    )
    has(found.own, k=4, iterations=30, scale=False, init="k-means||", measure="davies_bouldin")
    has(found.own, columns=["0", "1", "2"], types={"0": "number", "1": "ignore", "2": "number"})
    assert found.model.selection.threshold == 2


def test_forests(imported):
    more = "oryx.rdf.hyperparams.impurity = [gini, entropy]\noryx.ml.eval.threshold = 0.8\n"
    found = imported(FOREST + more + "oryx.input-schema.categorical-features = [y, c]")
    has(found.own, task="classification", trees=20, max_depth=8, max_bins=100, features_per_split=3)
    has(found.own["types"], id="ignore", c="category", **{"a.b": "number"})
    has(vars(found.model.selection), vary={"impurity": ["gini", "entropy"]}, threshold=0.8)
    found = imported(FOREST + "oryx.input-schema.numeric-features = [y]", "--force")
    has(found.own, task="regression", target="y", impurity="variance", features_per_split=2)
    has(found.own["types"], d="category")


def test_the_word_counter_and_classes_of_one_s_own(imported):
    found = imported("oryx.serving.application-resources = com.cloudera.oryx.example.serving")
    assert (found.model.app, "Java" in found.to_do) == ("wordcount", False)
    found = imported(ALS + "oryx.serving.model-manager-class = com.shop.Serving", "--force")
    assert (found.model.app, found.model.speed) == ("als", False)
    assert "com.shop.Serving is Java" in found.to_do


def test_a_file_is_replaced_only_by_force(imported):
    Path("gemsbok.toml").write_text("# mine")
    with pytest.raises(GemsbokError, match="--force"):
        imported(ALS)
    with pytest.raises(GemsbokError, match="the file to import"):
        imported(ALS, "--force", "--out", "oryx.conf")
    assert Path("gemsbok.toml").read_text() == "# mine"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("model.features = 30", "no `oryx` section"),
        ("[1]", "no `oryx` section"),
        ("oryx {\n  id = 1", "not valid HOCON at line 2"),
        ("oryx.id = ${ORYX_UNSET}", "ORYX_UNSET"),
        ('include required("absent.conf")', "cannot read absent.conf"),
        ('include "oryx.conf"', "includes itself"),
        (ALS + "oryx.als.iterations = many", "oryx.als.iterations must be a whole number"),
        (ALS + "oryx.als.hyperparams.features = 9999", "rank"),
        (ALS + "oryx.serving.api { user-name = a, password = 007 }", "must be text in quotes"),
        (KMEANS, "feature-names or num-features"),
        (FOREST + "oryx.input-schema.numeric-features = [dd]", "the nearest is 'd'"),
    ],
)
def test_a_file_that_cannot_be_imported_writes_nothing(imported, text, says):
    with pytest.raises(GemsbokError, match=says):
        imported(text)
    assert not Path("gemsbok.toml").exists()


def test_an_included_url_is_never_fetched(imported):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        Path("inner.conf").write_text(f'include "http://127.0.0.1:{server.getsockname()[1]}/a"')
        with pytest.raises(GemsbokError, match="only local files"):
            imported(ALS + 'include "inner.conf"')
        with pytest.raises(BlockingIOError):
            server.accept()
