from datetime import timedelta
from importlib.metadata import entry_points

import pytest

from gemsbok.catalog import create_app
from gemsbok.errors import BadSettings
from gemsbok.settings import (
    Http,
    Kafka,
    Key,
    ModelSettings,
    Ray,
    Settings,
    Telemetry,
    load_settings,
)
from gemsbok.settings.follow import Follow
from gemsbok.settings.selection import Selection


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load(text=None, **variables):
        if text:
            (tmp_path / "gemsbok.toml").write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        settings = load_settings()
        return settings, {name: create_app(name, model) for name, model in settings.models.items()}

    return load


def test_with_no_file_there_is_one_recommender_on_loopback(load):
    settings, apps = load()
    assert (list(apps), settings.models["default"].app, settings.http.host) == (
        ["default"],
        "als",
        "127.0.0.1",
    )


def test_variables_win_over_the_file_and_leave_the_rest_and_its_order(load):
    text = '[http]\nworkers = 3\n[models.b]\nrank = 5\n[models.a]\nmax_data_age = "90d"\nrank = 6'
    settings, apps = load(text, GEMSBOK_HTTP__PORT="81", GEMSBOK_MODELS__A__RANK="7")
    assert (settings.http.port, settings.http.workers) == (81, 3)
    assert [(name, app.settings.rank) for name, app in apps.items()] == [("b", 5), ("a", 7)]
    assert settings.models["a"].max_data_age == timedelta(days=90)


def test_ratings_have_their_own_defaults(load):
    _, apps = load(
        "[models]\na = {}\nb = {implicit = false}\nc = {implicit = false, log_strength = true}"
    )
    assert [app.settings.log_strength for app in apps.values()] == [None, False, True]


@pytest.mark.parametrize(
    ("text", "variables", "says"),
    [
        ("[htpp]", {}, "unknown key 'htpp'; the nearest is 'http'"),
        ("[kafka]\nserver = 'a'", {}, "kafka: unknown key 'server'; the nearest is 'servers'"),
        ("[models.a]\nrnak = 1", {}, "models.a: unknown key 'rnak'; the nearest is 'rank'"),
        ("[models.a]\nsped = true", {}, "the nearest is 'speed'"),
        ("[models.a]\napp = 'alz'", {}, "the nearest is 'als'"),
        ("[models.a]\nrank = 0", {}, "models.a.rank"),
        ("[models.a]\ntrain_interval = 'often'", {}, '"6h"'),
        ("[models.a]\nmax_data_age = 90", {}, '"90d"'),
        ('[models."../a"]', {}, "models.../a: a name is up to 63 lower-case"),
        ("[http]\nhost = '0.0.0.0'", {}, "needs API keys"),
        ("[kafka]\nnames = '{name}'", {}, "must contain {model}"),
        ("[http", {}, "cannot read"),
        ("", {"GEMSBOK_KAFKA_SERVERS": "a"}, "the nearest is 'GEMSBOK_KAFKA__SERVERS'"),
        ("", {"GEMSBOK_HTTP__PROT": "1"}, "the nearest is 'port'"),
    ],
)
def test_a_mistake_names_its_place_and_fix(load, text, variables, says):
    with pytest.raises(BadSettings) as refusal:
        load(text, **variables)
    assert says in str(refusal.value)


def test_every_key_is_in_the_docs(request):
    page = "".join(path.read_text() for path in request.config.rootpath.glob("docs/*.md"))
    own = [app.load().Settings for app in entry_points(group="gemsbok.apps")]
    sections = Settings, Http, Kafka, Ray, Telemetry, Key, ModelSettings, Selection, Follow, *own
    keys = [key for section in sections for key in section.model_fields]
    assert [key for key in keys if f"`{key}`" not in page and f"[{key}" not in page] == []
