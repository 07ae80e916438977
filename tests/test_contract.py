"""The exported contract: every built-in app passes it."""

import numpy as np

from gemsbok.testing import Contract
from tests.harness import taste_groups

_RANDOM = np.random.default_rng(0)
_POINTS = [
    {"x": round(3 * kind + x, 3), "y": round(y, 3), "colour": ["red", "green", "blue"][kind]}
    for kind, (x, y) in zip([0, 1, 2] * 100, _RANDOM.normal(size=(300, 2)).tolist(), strict=True)
]
_ROWS = "0.2,0.1,red\n3.3,-1,\n5,,purple"


class TestRecommender(Contract):
    app = "als"
    settings = {"rank": 4}
    rows = taste_groups(size=8) + "u0,g0-1,\nlate,g1-1,3\nlate,novel\n"
    queries = [
        "recommend/u0?howMany=99",
        "recommend/late?howMany=99",
        "recommendToMany/u1/u39?howMany=99",
        "recommendToAnonymous/g1-1=2?howMany=99",
        "similarity/novel?howMany=99",
        "estimate/u38/g2-1/novel",
        "because/u2/g2-1",
        "mostPopularItems?howMany=99",
        "knownItems/u0",
        "user/allIDs",
    ]
    bad_rows = ["alone", "u,i,much", {"user": "u"}]


class TestRatings(Contract):
    app = "als"
    settings = {"rank": 2, "implicit": False}
    rows = [
        {"user": f"u{u}", "item": f"i{i}", "strength": 5 if u % 2 == i % 2 else 1}
        for u in range(20)
        for i in range(12)
    ]
    queries = ["estimate/u0/i0/i1", "recommend/u19?considerKnownItems=true&howMany=99"]


class TestWordCount(Contract):
    app = "wordcount"
    rows = [f"word{n % 7} and word{n // 2}" for n in range(30)]
    queries = ["count", "distinct", "distinct/and", "count/word14"]
    bad_rows = ["word " * 1001]


class TestKMeans(Contract):
    app = "kmeans"
    settings = {"k": 3}
    rows = _POINTS
    queries = ["assign/0,0,red", "distanceToNearest/3,1,green", ("assign", _ROWS), "clusters"]
    bad_rows = ["1,2", "far,2,red", {"x": 1, "why": 2}]


class TestClassifyingForest(Contract):
    app = "forest"
    settings = {"target": "colour"}
    rows = _POINTS
    queries = [
        "predict/0,0,",
        "classificationDistribution/1.5,0,",
        "classificationDistribution/4.5,1,",
        ("predict", _ROWS),
        "feature/importance",
    ]
    bad_rows = ["1,2", "far,2,red", "1,2,"]


class TestRegressionForest(Contract):
    app = "forest"
    settings = {"target": "x"}
    rows = _POINTS
    queries = ["predict/,0,red", ("predict", _ROWS), "feature/importance"]
    bad_rows = ["far,2,red", ",2,red"]
