"""One deployment for all of these tests. A test that writes has a model to itself.

A module declares further models in a `MODELS` of its own.
"""

import pytest

from tests.harness import declared_models, deployed, taste_groups

ALS = {"rank": 4}
MODELS = {
    "oryx": ALS | {"speed": False},
    "shop": ALS,
    "writes": ALS,
    "refusals": ALS,
    "input": ALS,
    "bulk": ALS,
    "swap": ALS,
    "cli": ALS,
    "failing": ALS,
    "auto": ALS | {"auto_train": True},
    "aging": ALS | {"max_data_age": "3s", "max_generations": 2},
    "words": {"app": "wordcount"},
    "garbage": {"app": "wordcount"},
    "many": {"app": "wordcount"},
    "swept": {"app": "wordcount"},
}


@pytest.fixture(scope="package")
def site(request, tmp_path_factory, kafka, ray_cluster):
    models = MODELS | declared_models(request, __package__)
    with deployed(tmp_path_factory.mktemp("site"), models, kafka, ray_cluster) as site:
        yield site


@pytest.fixture(scope="package")
def shop(site):
    """Four groups of users with their own items. Tests add users and items of their own."""
    model = site["shop"]
    model.post("ingest", taste_groups())
    model.train()
    return model
