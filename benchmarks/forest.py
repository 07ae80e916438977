"""Forests beside scikit-learn and Spark MLlib: quality, training, and /predict.

Ours is timed warm through `client.train`: from the archive, with a scoring build beside it, to a
generation that serves. The peers only fit, on every core, on rows that are already encoded and in
memory. Quality is accuracy or RMSE on a quarter of the rows that was held out.
"""

import json
from dataclasses import dataclass, field
from urllib.parse import quote

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from benchmarks import cost, gain, note, tabular
from benchmarks.deployment import deployed, timed
from benchmarks.serve import wrk

MILLION, POSTED = 1_000_000, 100_000
EQUAL = 0.99  # quality within this ratio
SPARK, SKLEARN = "Spark MLlib", "scikit-learn"
SPARK_DEPTH, SPARK_PATIENCE = 10, 15  # seconds, after which none deeper is tried


@dataclass
class Case:
    name: str
    train: pd.DataFrame
    test: pd.DataFrame
    target: str
    settings: dict = field(default_factory=dict)  # on both sides, though Spark may go deeper
    seconds: float = 0  # these two: ours, once measured
    quality: float = 0

    @property
    def model(self):
        return "".join(filter(str.isalnum, self.name.lower()))

    @property
    def classifies(self):
        return self.target in tabular.categories(self.train)

    def declared(self):
        task = "classification" if self.classifies else "regression"
        own = {"app": "forest", "target": self.target, "task": task}
        return own | tabular.declared(self.train) | self.settings

    def larger(self, name, rows, **settings):
        """Each side is enlarged alone, so that no test row has a twin in training."""
        sides = tabular.enlarged(self.train, rows), tabular.enlarged(self.test, 50_000)
        return Case(f"{self.name} {name}", *sides, self.target, settings)

    def judge(self, predicted):
        wanted = self.test[self.target].to_numpy()
        if self.classifies:
            return float(np.mean(np.asarray(predicted) == wanted))
        return float(np.sqrt(np.mean((np.asarray(predicted, float) - wanted) ** 2)))

    def against(self, peer, theirs, target):
        compare, unit = (gain, "accuracy") if self.classifies else (cost, "RMSE")
        return compare(f"{self.name}, quality", peer, self.quality, theirs, unit, target)

    def timing(self, peer, theirs, target):
        settings = "".join(f", {key} = {value}" for key, value in self.settings.items())
        return cost(f"{self.name}{settings}, training", peer, self.seconds, theirs, "s", target)


def generated(name, rows, **settings):
    x, y = make_classification(rows + 50_000, 20, n_informative=10, n_classes=3, random_state=0)
    frame = pd.DataFrame(x.round(4)).add_prefix("x").assign(y=np.array(list("abc"))[y])
    return Case(name, frame[:rows], frame[rows:], "y", settings)


def run(data):
    if data:
        sets = tabular.TARGETS.items()
        small = [Case(name, *tabular.split(tabular.read(data, name)), y) for name, y in sets]
    else:
        note("without --data, only generated data is used")
        small = [generated("generated", 30_000)]
    tenfold = [each.larger("× 10", 10 * len(each.train), trees=30, max_depth=12) for each in small]
    large = [generated("1M × 20 generated", MILLION, trees=10)]
    large += [small[0].larger("at 1M", MILLION, trees=20)] if data else []
    yield from measure(small, tenfold, large)


def measure(small, tenfold, large):
    cases = [*small, *tenfold, *large]
    with deployed(**{case.model: case.declared() for case in cases}) as deployment:
        client = deployment.client()
        for case in cases:
            tabular.load(client, case.model, case.train)
            if case is cases[0]:
                client.train(case.model)  # every worker loads its code
            case.seconds = timed(client.train, case.model)
            case.quality = case.judge(client.predict(case.test, model=case.model))
            note(f"{case.name}: {case.seconds:.2f} s, quality {case.quality:.5g}")
        for case in small:
            fits = [with_sklearn(case, one_hot) for one_hot in (False, True)]
            results = [case.against(SKLEARN, quality, 1) for _, quality, _ in fits]
            yield min(results, key=lambda result: result.ratio)  # its better encoding
            yield from over_http(case, fits[0][2], deployment, one_row=case is small[0])
    for case in large:
        seconds, quality, _ = with_sklearn(case)
        yield case.timing(SKLEARN, seconds, 2)
        yield case.against(SKLEARN, quality, EQUAL)
    with tabular.spark() as session:
        with_spark(session, small[0], 6)  # to warm the JVM
        for case in [*small, *tenfold]:
            for depth in range(case.settings.get("max_depth", SPARK_DEPTH), 31, 4):
                seconds, quality = with_spark(session, case, depth)
                result = case.against(peer := f"{SPARK} at depth {depth}", quality, EQUAL)
                if result.ratio * EQUAL <= 1 or seconds > SPARK_PATIENCE:
                    break
            yield case.timing(peer, seconds, 5)
            yield result


def encoder_for(case, one_hot=False):
    inputs = case.train.drop(columns=case.target)
    words = tabular.categories(inputs)
    coder = (
        OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        if one_hot
        else OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    )
    numbers = [name for name in inputs if name not in words]
    return make_column_transformer((coder, words), ("passthrough", numbers)).fit(case.train)


def with_sklearn(case, one_hot=False):
    """Seconds, quality and the pipeline."""
    encoder = encoder_for(case, one_hot)
    kind = RandomForestClassifier if case.classifies else RandomForestRegressor
    forest = kind(case.settings.get("trees", 100), n_jobs=-1, random_state=0)
    rows = encoder.transform(case.train).astype(np.float32)
    seconds = timed(forest.fit, rows, case.train[case.target].to_numpy())
    pipeline = make_pipeline(encoder, forest)
    return seconds, case.judge(pipeline.predict(case.test)), pipeline


def with_spark(session, case, depth):
    """Seconds and quality. It splits on categories natively, and needs missing values filled."""
    from pyspark.ml import classification, feature, regression

    encoder, (codes, labels) = encoder_for(case), pd.factorize(case.train[case.target])
    sizes = [len(known) for known in getattr(encoder.transformers_[0][1], "categories_", ())]

    def encoded(frame):
        rows = pd.DataFrame(encoder.transform(frame).astype(float))
        return rows.fillna(dict(enumerate(sizes))).fillna(rows.median()).add_prefix("x")

    def vectors(rows):
        for number, size in enumerate(sizes):
            nominal = {"ml_attr": {"type": "nominal", "num_vals": size + 1}}
            rows = rows.withMetadata(f"x{number}", nominal)
        inputs = [name for name in rows.columns if name.startswith("x")]
        return feature.VectorAssembler(inputCols=inputs, outputCol="features").transform(rows)

    kind = (
        classification.RandomForestClassifier
        if case.classifies
        else regression.RandomForestRegressor
    )
    trees, fitted = case.settings.get("trees", 100), []
    forest = kind(numTrees=trees, maxDepth=depth, maxBins=100, maxMemoryInMB=1024, seed=0)
    wanted = codes if case.classifies else case.train[case.target].to_numpy()
    with tabular.in_spark(session, encoded(case.train).assign(label=wanted * 1.0)) as rows:
        seconds = timed(lambda: fitted.append(forest.fit(vectors(rows))))
    with tabular.in_spark(session, encoded(case.test).assign(at=range(len(case.test)))) as rows:
        found = fitted[0].transform(vectors(rows)).select("at", "prediction").collect()
    predicted = np.array(sorted(found))[:, 1]
    return seconds, case.judge(labels[predicted.astype(int)] if case.classifies else predicted)


def over_http(case, pipeline, deployment, one_row):
    """The peer uses every core for many rows, and one for each single row, which is quicker."""
    ours = f"{deployment.url}/models/{case.model}"
    served = pipeline, list(case.test), "predict", tabular.categories(case.test)
    body = tabular.as_csv(tabular.enlarged(case.test, POSTED))
    seconds, answers = tabular.posted(f"{ours}/predict", body)
    with tabular.behind_fastapi(*served) as url:
        theirs, their_answers = tabular.posted(f"{url}/predict", body)
    assert len(answers) == len(their_answers) == POSTED
    name, peer = f"{case.name}, POST /predict, {POSTED:,} rows", f"{SKLEARN} behind FastAPI"
    yield cost(name, f"pandas + {peer}", seconds, theirs, "s", 2)
    if one_row:
        script = deployment.dir / "rows.lua"
        rows = ",".join(json.dumps(quote(row, ",")) for row in body.splitlines()[:5000])
        script.write_text(
            f"rows = {{{rows}}}\nrequest = function() return wrk.format("
            '"GET", wrk.path .. "/" .. rows[math.random(#rows)]) end'
        )
        rate, _ = wrk(f"{ours}/predict", script)
        pipeline[-1].n_jobs = 1
        with tabular.behind_fastapi(*served) as url:
            theirs, _ = wrk(f"{url}/predict", script)
        yield gain(f"{case.name}, /predict, one row", peer, rate, theirs, "requests/s", 20)
