"""A forest, from HTTP through Kafka, Ray and Faust, and back."""

from xml.etree import ElementTree

import pytest

from tests.harness import becomes, eventually

MODELS = {"fruit": {"app": "forest", "target": "fruit", "trees": 10}}
JSON = {"Accept": "application/json"}


@pytest.fixture(scope="module")
def fruit(site):
    model = site["fruit"]
    kinds = [("yellow", 100, "banana"), ("red", 150, "apple"), ("red", 5, "cherry")]
    rows = [
        {"colour": colour, "grams": grams + n % 7 / 2, "fruit": name}
        for n in range(40)
        for colour, grams, name in kinds
    ]
    model.post("events", json=rows)
    model.train()
    return model


def test_oryx_routes_answer_in_their_shapes(fruit):
    assert fruit.request("GET", "predict/red,6,").text == "cherry"
    assert fruit.request("GET", "predict/red,6,", headers=JSON).text == "cherry"
    assert fruit.request("POST", "predict", content="red,151,\nred,6,\n").text == "apple\ncherry\n"
    found = fruit.request("GET", "classificationDistribution/red,6,").text
    assert found == "apple,0.0\nbanana,0.0\ncherry,1.0\n"
    importances = fruit.get("feature", "importance")
    assert sum(importances) == pytest.approx(1) and importances[2] == 0
    assert fruit.get("feature", "importance", "1") == importances[1]
    assert fruit.get("feature", "importance", "3") == 400
    refused = fruit.request("GET", "predict/red,heavy,")
    assert refused.status_code == 400 and "grams" in refused.text


def test_the_client_asks_by_column_name(site, fruit):
    rows = [{"grams": 101, "colour": "yellow"}, {"grams": 6, "colour": "red"}] * 2000
    assert site.client.predict(rows, model="fruit") == ["banana", "cherry"] * 2000
    assert site.client.probabilities(rows[1], model="fruit")["cherry"] == 1
    assert set(site.client.importances(model="fruit")) == {"colour", "grams"}


def test_a_new_class_is_learned_live_exported_and_kept_by_the_next_build(fruit):
    fruit.post("train/red,900,melon")
    eventually(lambda: "melon" in fruit.ids("classificationDistribution", "red,900,"))
    fruit.post("train", "red,900,melon\n" * 200)
    becomes(lambda: fruit.request("GET", "predict/red,900,").text, "melon")
    exported = ElementTree.fromstring(fruit.request("GET", "export/model.pmml").content)
    melons = exported.findall(".//{*}ScoreDistribution[@value='melon']")
    assert [n for each in melons if (n := int(each.get("recordCount")))] == [201] * 10
    fruit.train()
    assert fruit.request("POST", "predict", content="red,900,\nred,151,").text == "melon\napple\n"
