"""A clustering through all four services."""

import numpy as np
import pandas as pd

from tests.harness import becomes

MODELS = {
    "segments": {"app": "kmeans", "k": 2, "scale": False, "columns": ["spend", "plan"]},
    "crowd": {"app": "kmeans", "k": 3},
}


def test_oryx_routes_and_live_centres(site):
    model = site["segments"]
    model.post("add", "0.5,basic\n1.5,basic\n" * 10 + "99.5,gold\n100.5,gold\n" * 10)
    model.train()
    for accept in ("text/plain", "application/json"):
        headers = {"Accept": accept}
        assert model.request("GET", "assign/90,gold", headers=headers).text == "1"
        assert model.request("GET", "distanceToNearest/4,basic", headers=headers).text == "3.0"
    rows = "2,basic\n98,gold\n"
    assert model.request("POST", "assign", content=rows).text == "0\n1\n"
    assert model.request("POST", "assign", content=rows, headers=headers).json() == ["0", "1"]
    assert model.request("POST", "distanceToNearest", content=rows).text == "1.0\n2.0\n"
    refused = model.request("POST", "assign", content=rows + "much,gold\n")
    assert refused.status_code == 400 and "row 3" in refused.text and "spend" in refused.text
    assert model.get("distanceToNearest", "1") == model.get("distanceToNearest", "1,a,2") == 400

    model.post("add/22,basic")
    first = {"id": "0", "size": 21, "centre": {"spend": 2, "plan": {"basic": 1}}}
    becomes(lambda: model.get("clusters")[0], first)
    assert b'size="21"' in site.client.export("segments", "model.pmml")


def test_a_build_over_several_blocks_is_scored_and_serves(site):
    random = np.random.default_rng(0)
    kinds = np.arange(120_000) % 3
    frame = pd.DataFrame(10 * kinds[:, None] + random.normal(size=(len(kinds), 2))).add_prefix("x")
    for start in range(0, len(frame), 40_000):
        site.client.send(frame[start : start + 40_000], model="crowd")
    generation = site["crowd"].train()
    assert generation["evaluation"]["measure"].startswith("silhouette over 2 scaled columns")
    assert generation["evaluation"]["score"] > 0.8
    assert [each["size"] for each in site.client.clusters(model="crowd")] == [40_000] * 3
    assert site.client.assign(frame[:5000], model="crowd") == kinds[:5000].tolist()
