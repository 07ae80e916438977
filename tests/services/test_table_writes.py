"""A table's way from a file and from requests to the archive."""

from tests.harness import becomes

MODELS = {"table-writes": {"app": "forest", "target": "time"}}


def test_the_first_file_settles_the_columns_until_a_reset(site, tmp_path):
    model, file = site["table-writes"], tmp_path / "first.csv"
    assert model.request("POST", "train", content="a,time\n1,x\n2,\n").status_code == 400
    assert model.get("model")["columns"] is None

    file.write_text("id;position;time\n007;1,5;early\n008;2,5;late\n")
    said = site.command("ingest", file, "--model", model.name).stdout
    assert "sent 2 rows" in said and "numbers: 'position'" in said and "left out: 'id'" in said
    about = model.get("model")
    assert [(each["type"], each["role"]) for each in about["columns"]] == [
        ("ignore", "left out"),
        ("number", "input"),
        ("category", "target"),
    ]
    model.post("train/009,3,late")
    model.post("events", json={"time": "early", "position": 4})
    refused = model.request("POST", "events", json={"time": "early", "positon": 4})
    assert (refused.status_code, "the nearest is 'position'" in refused.text) == (400, True)
    assert [(row["c0"], row["c1"], row["c2"]) for row in model.archived(4)] == [
        ("007", 1.5, "early"),
        ("008", 2.5, "late"),
        ("009", 3, "late"),
        (None, 4, "early"),
    ]

    site.client.reset(model.name)
    becomes(lambda: model.get("model")["columns"], None)
    assert model.request("POST", "columns", json={"columns": []}).status_code == 400
    model.post("events", json={"time": "early", "other": 4})
    assert [each["name"] for each in model.get("model")["columns"]] == ["time", "other"]
