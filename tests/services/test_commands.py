"""The command line, against a running deployment."""

import json
import subprocess
import sys

from tests.harness import becomes, taste_groups


def test_ingest_train_status_tail_and_reset(site):
    model, named = site["cli"], ("--model", "cli")
    file = site.config.with_name("events.csv")
    file.write_text("user,item\n" + taste_groups())
    site.command("ingest", file, *named)
    site.command("ingest", file, *named)
    assert "Generation 1 of cli is serving: 200 events" in site.command("train", *named).stdout
    assert model.ids("recommend", "u2", howMany=1) == ["g2-0"]
    site.command("ingest", file, "--again", *named)
    site.command("ingest", "-", *named, input="user\titem\npiped\tg0-0\n")
    becomes(lambda: model.known("piped"), {"g0-0"})
    model.archived(401)

    status = json.loads(site.command("status", "--json").stdout)
    assert {k: status["models"]["cli"][k] for k in ("archived", "dead_letters", "generation")} == {
        "archived": 401,
        "dead_letters": 0,
        "generation": 1,
    }
    assert "401 events" in site.command("status").stdout
    last = json.loads(site.command("tail", "-n", "1", *named).stdout)
    assert (last["type"], last["value"]["rows"][0]["user"]) == ("Events", "piped")

    assert site.command("reset", *named, input="n\n", check=False).returncode == 1
    assert "--model" in site.command("reset", "--yes", check=False).stderr
    assert model.status()["archived"] == 401
    site.command("reset", *named, input="y\n")
    assert (model.status()["archived"], model.get("recommend", "u2")) == (0, 503)
    site.command("ingest", file, *named)
    assert model.train()["events"] == 200
    assert model.known("piped") == set()


def test_mistakes_name_their_fix(site):
    assert "the nearest is 'shop'" in site.command("train", "--model", "shpo", check=False).stderr
    assert "the nearest is 'updates'" in site.command("tail", "update", check=False).stderr
    assert "the nearest is 'speed'" in site.command("run", "sped", check=False).stderr


def test_the_data_folder_is_all_that_commands_need(site, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "gemsbok", *arguments, "--dir", site.settings.dir]
        return json.loads(subprocess.check_output(command, cwd=tmp_path))

    assert run("tail", "heartbeats", "-n", "1")["type"] == "Heartbeat"
    assert list(run("status", "--json", "--model", "words")["models"]) == ["words"]


def test_up_refuses_an_apps_bad_setting_before_it_starts_anything(tmp_path):
    (tmp_path / "gemsbok.toml").write_text("[models.shop]\nrnak = 3")
    command = [sys.executable, "-m", "gemsbok", "up", "--port", "0"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr == "gemsbok: models.shop: unknown key 'rnak'; the nearest is 'rank'\n"
    assert not (tmp_path / "gemsbok-data").exists()


def test_help_loads_nothing_heavy():
    code = "import sys, gemsbok.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pyarrow", "ray", "numba", "pydantic", "httpx", "fastapi"} & set(loaded)
