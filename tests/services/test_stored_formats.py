"""What any release stored still opens. `stored/N` is a store in format N, and never changes."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import becomes, deployed

STORED = Path(__file__).with_name("stored")
SETTINGS = {
    "old-shop": {"rank": 4},
    "old-words": {"app": "wordcount"},
    "old-blend": {"rank": 4},
    "old-forest": {"app": "forest", "target": "kind", "trees": 3},
    "old-clusters": {"app": "kmeans", "k": 2},
}


def nearly(answer):
    if isinstance(answer, list):
        return [pytest.approx(row, abs=1e-5) for row in answer]
    return pytest.approx(answer) if isinstance(answer, float) else answer


@pytest.mark.parametrize("version", sorted(path.name for path in STORED.iterdir()))
def test_a_stored_deployment_answers_as_it_did_and_goes_on(tmp_path, kafka, ray_cluster, version):
    name = f"format-{version}"
    shutil.copytree(STORED / version, tmp_path / "data/store" / name)
    stored = json.loads((STORED / version / "answers.json").read_text())
    with deployed(
        tmp_path, {model: SETTINGS[model] for model in stored}, kafka, ray_cluster, name=name
    ) as site:
        for model, answers in stored.items():
            for path, answer in answers.items():
                becomes(lambda: site[model].get(*path.split("/")), nearly(answer))  # noqa: B023
        shop, words = site["old-shop"], site["old-words"]
        words.post("add", "a b")
        becomes(lambda: (words.get("count", "a"), words.get("distinct", "a")), (3, 3))
        assert words.train()["events"] == 4
        assert shop.train()["events"] == 203
        for model in stored.keys() - {"old-shop", "old-words"}:
            assert site[model].train()["events"] == site[model].status()["archived"] > 40
        assert "keys/" not in str(shop.status()["notices"])
