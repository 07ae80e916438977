"""Users' own code: the examples in a real deployment with no install, and an entry point."""

import ast
import re
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
import tomlkit

import gemsbok
from gemsbok.testing import Contract, Sandbox
from tests.harness import becomes, deployed, taste_groups

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def site(tmp_path_factory, kafka, ray_cluster):
    folder, models = tmp_path_factory.mktemp("own"), {}
    for example in EXAMPLES.glob("*/gemsbok.toml"):
        shutil.copytree(example.parent, folder, dirs_exist_ok=True)
        models |= tomlkit.loads(example.read_text()).unwrap()["models"]
    (folder / "gemsbok.toml").unlink()
    models["messages"]["selection"] = {"vary": {"smoothing": [0.5, 1]}, "test_fraction": 0.3}
    models["shop"]["rank"] = 4
    with deployed(folder, models, kafka, ray_cluster) as site:
        yield site


def test_an_app_beside_the_settings_runs_through_all_services(site):
    model = site["messages"]
    site.command("ingest", "messages.txt", "--model", "messages")
    refused = model.request("POST", "add", content="ham fine\nunlabelled")
    assert (refused.status_code, refused.text[:6]) == (400, "row 2:")
    model.train()
    assert model.ids("classify", "Win a FREE prize") == ["spam", "ham"]
    assert model.state().generations[-1].evaluation.measure == "accuracy"

    model.post("add", "news Parliament votes on the budget\nnews Budget passes parliament")
    becomes(lambda: model.ids("classify", "parliament budget")[0], "news")
    live = model.get("classify", "parliament budget")
    model.train()
    assert model.get("classify", "parliament budget") == [pytest.approx(each) for each in live]


def test_a_rescorer_and_exports_work_over_http(site):
    shop = site["shop"]
    shop.post("ingest", taste_groups())
    shop.train()
    assert shop.ids("recommend", "u0", howMany=1) == ["g0-0"]
    rules = ["boost:g3-5", "hide:g0-0"]
    assert shop.ids("recommend", "u0", howMany=1, rescorerParams=rules) == ["g3-5"]
    refused = shop.request("GET", "mostPopularItems?rescorerParams=sort")
    assert (refused.status_code, "hide:ID" in refused.text) == (400, True)
    assert shop.request("GET", "export/items.parquet").content.startswith(b"PAR1")


def test_an_entry_point_names_an_app(tmp_path, monkeypatch):
    shutil.copy(EXAMPLES / "naive_bayes" / "naive_bayes.py", tmp_path / "their_bayes.py")
    (info := tmp_path / "their_bayes-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: their-bayes\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[gemsbok.apps]\nbayes = their_bayes:NaiveBayes\n")
    monkeypatch.syspath_prepend(tmp_path)
    box = Sandbox("bayes", smoothing=2)
    box.send(["spam win", "ham lunch"])
    box.train()
    assert box.ask("classify/win")[0] == {"id": "spam", "value": pytest.approx(0.6)}
    with pytest.raises(gemsbok.BadSettings, match="the nearest is 'bayes'"):
        Sandbox("bays")


@pytest.mark.parametrize("file", ["naive_bayes/naive_bayes.py", "rescorer/shop_rules.py"])
def test_the_examples_use_only_public_names(file):
    source = (EXAMPLES / file).read_text()
    used = {
        node.attr
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "gemsbok"
    }
    assert used and used <= set(gemsbok.__all__) and "from gemsbok" not in source


def test_every_public_name_can_be_imported():
    assert all(getattr(gemsbok, name) for name in gemsbok.__all__)


class Totals(gemsbok.Model):
    def __init__(self, app, built):
        self.app, self.built, self.live = app, built, app.totals(None)

    def learn(self, rows):
        self.apply(changes := {"totals": self.app.totals(rows)})
        return changes

    def apply(self, changes):
        self.live = pa.concat_tables([self.live, changes["totals"]])

    def changes(self):
        return {"totals": self.live}

    def total(self, ask, shop):
        """A shop's sales"""
        rows = self.built + self.live.to_pylist()
        return sum(row["amount_sum"] or 0.0 for row in rows if row["shop"] == shop)


class SalesSettings(gemsbok.TableSettings):
    columns: list[str] = ["shop", "amount"]
    types: dict[str, str] = {"shop": "category", "amount": "number"}


class Sales(gemsbok.TableApp):
    Settings = SalesSettings
    queries = (gemsbok.Query("total/{shop}", Totals.total, gemsbok.NUMBER),)

    def totals(self, rows):
        if rows is None:
            return pa.schema({"shop": pa.string(), "amount_sum": pa.float64()}).empty_table()
        return self.values(rows).group_by("shop").aggregate([("amount", "sum")])

    def train(self, history):
        blocks = history.read().map(self.totals)
        return {"totals": gemsbok.packed(pa.concat_tables(blocks).to_pylist())}

    def load(self, arrays, clock):
        return Totals(self, gemsbok.unpacked(arrays["totals"]))


class TestAnOwnTableApp(Contract):
    app = Sales
    rows = [{"shop": f"s{n % 3}", "amount": n / 2} for n in range(30)]
    queries = ["total/s0", "total/s2"]
    bad_rows = [{"shop": "s0", "amount": "much"}]


def test_the_tutorial_shows_the_examples_own_code():
    page = (EXAMPLES.parent / "docs" / "apps.md").read_text()
    sources = "".join(word for path in EXAMPLES.glob("*/*.py") for word in path.read_text().split())
    shown = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    assert shown and [code for code in shown if "".join(code.split()) not in sources] == []
