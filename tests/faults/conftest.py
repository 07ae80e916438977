"""A deployment with its own broker and Ray, all of which these tests may kill."""

import pytest

from tests.harness import declared_models, deployed

WORDS = {"app": "wordcount"}
MODELS = {
    "shop": {"rank": 4},
    "swap": {"rank": 4},
    "damage": {"rank": 4},
    "file": {"rank": 4},
    **dict.fromkeys(["kills", "outage", "copies", "retention", "anew", "input"], WORDS),
}


@pytest.fixture(scope="package")
def site(request, tmp_path_factory):
    models = MODELS | declared_models(request, __package__)
    with deployed(tmp_path_factory.mktemp("faults"), models) as site:
        yield site
