"""Clustering beside Spark MLlib and scikit-learn: training at equal quality, and POST /assign.

Ours is timed through `client.train`, from the archive to a generation that serves. scikit-learn
reads Parquet, encodes and fits. Spark only fits, on vectors that are already encoded in memory.
All run warm, with their default starts and stopping rules. One function gives every SSE, from the
centres alone.
"""

import statistics
import time

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import pairwise_distances_argmin_min
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from benchmarks import cost, note, tabular
from benchmarks.deployment import deployed, timed, wait_for_archive

MILLION, ASSIGNED = 1_000_000, 100_000
EQUAL = 0.99  # of their SSE over ours
SPARK, SKLEARN = "Spark MLlib", "scikit-learn"


def cases(data):
    """A name, a frame, k, and the peer."""
    yield "1M × 10 blobs", (frame := blobs(MILLION, 10, 8)), 8, SKLEARN
    yield "1M × 10 blobs", frame, 8, SPARK
    yield "1M × 20 blobs", blobs(MILLION, 20, 60), 100, SKLEARN
    if data is None:
        note("without --data, only generated data is used")
        return
    for name in tabular.TARGETS:
        frame = tabular.read(data, name)
        yield name, frame, 10, SPARK
        yield f"{name} × 10", tabular.enlarged(frame, 10 * len(frame)), 10, SPARK
    yield "adult", (frame := tabular.read(data, "adult")), 100, SPARK
    yield "adult at 1M", tabular.enlarged(frame, MILLION), 10, SKLEARN
    frame = tabular.read(data, "kddcup99").drop(columns="label")
    yield "kddcup99", frame, 23, SPARK
    yield "kddcup99 at 1M", tabular.enlarged(frame, MILLION), 23, SKLEARN


def run(data, chosen=None):
    chosen = chosen or list(cases(data))
    models = {
        _model(name, k): {"app": "kmeans", "k": k} | tabular.declared(frame)
        for name, frame, k, _ in chosen
    }
    ours = {}
    with deployed(**models) as deployment:
        client = deployment.client()
        for name, frame, k, peer in chosen:
            if (model := _model(name, k)) not in ours:
                client.send(frame, model=model)
                wait_for_archive(client, model, len(frame))
                client.train(model)
                seconds = statistics.median(timed(client.train, model) for _ in range(3))
                ours[model] = seconds, client.clusters(model=model)
            if peer == SKLEARN:
                theirs, pipeline = with_sklearn(frame, k, deployment.dir / "peer.parquet")
                found = pipeline[0], pipeline[-1].cluster_centers_
                yield from compared(name, frame, k, peer, *ours[model], theirs, *found)
                yield assigned(name, frame, pipeline, f"{deployment.url}/models/{model}")
    if against_spark := [case for case in chosen if case[-1] == SPARK]:
        with tabular.spark() as session:
            dense = blobs(50_000, 30, 30).to_numpy()
            for matrix in (dense, dense * (dense > 8)):  # to warm the JVM, on sparse vectors too
                with_spark(session, matrix, 10)
            for name, frame, k, peer in against_spark:
                encoder = encoder_for(frame)
                theirs, centres = with_spark(session, encoder.fit_transform(frame), k)
                own = ours[_model(name, k)]
                yield from compared(name, frame, k, peer, *own, theirs, encoder, centres)


def _model(name, k):
    return f"{''.join(filter(str.isalnum, name.lower()))}-{k}"


def blobs(rows, columns, count):
    """Gaussian clusters of unequal size and spread, some of which overlap."""
    random = np.random.default_rng(0)
    member = random.choice(count, rows, p=random.dirichlet(np.full(count, 2)))
    noise = random.normal(size=(rows, columns)) * random.uniform(1, 4, (count, 1))[member]
    values = random.uniform(-10, 10, (count, columns))[member] + noise
    return pd.DataFrame(values.round(4)).add_prefix("x")


def encoder_for(frame):
    """Our space. Scaling first, which passes over missing numbers, leaves their mean at 0."""
    numbers, words = list(frame.select_dtypes("number")), tabular.categories(frame)
    gaps = frame[numbers].isna().any(axis=None)
    filled = [SimpleImputer(strategy="constant", fill_value=0)] if gaps else []
    return make_column_transformer(
        (make_pipeline(StandardScaler(), *filled), numbers),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), words),
    )


def with_sklearn(frame, k, file):
    frame.to_parquet(file, index=False)
    pipeline = make_pipeline(encoder_for(frame), KMeans(k, random_state=0))
    pipeline.fit(pd.read_parquet(file)[:10_000])
    return timed(lambda: pipeline.fit(pd.read_parquet(file))), pipeline


def with_spark(session, matrix, k):
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler

    with tabular.in_spark(session, pd.DataFrame(matrix).add_prefix("x")) as rows:
        assembler = VectorAssembler(inputCols=rows.columns, outputCol="features")
        # Not `cache`: Spark would then keep no copy of its own, and decode each row in every step.
        vectors = assembler.transform(rows).select("features").localCheckpoint()
        began = time.perf_counter()
        fitted = KMeans(k=k, seed=0).fit(vectors)
        seconds = time.perf_counter() - began
    return seconds, np.array(fitted.clusterCenters())


def compared(name, frame, k, peer, seconds, clusters, theirs, encoder, centres):
    case = f"{name}, {len(frame):,} rows, k = {k}"
    yield cost(f"{case}: training", peer, seconds, theirs, "s", 5 if peer == SPARK else 1)
    matrix = encoder.transform(frame)
    own = encoded(encoder, frame, [cluster["centre"] for cluster in clusters])
    yield cost(f"{case}: quality", peer, sse(matrix, own), sse(matrix, centres), "SSE", EQUAL)


def encoded(encoder, frame, centres):
    """The centres of `GET /clusters` in the peer's space. What no share names is missing."""
    scaler, one_hot = (step for _, step, _ in encoder.transformers_)
    parts = [scaler.transform(pd.DataFrame(centres)[list(frame.select_dtypes("number"))])]
    for at, name in enumerate(tabular.categories(frame)):
        for value in one_hot.categories_[at]:
            shares = (centre[name] for centre in centres)
            parts.append(
                [1 - sum(s.values()) if pd.isna(value) else s.get(value, 0) for s in shares]
            )
    return np.column_stack(parts)


def sse(matrix, centres):
    return float((pairwise_distances_argmin_min(matrix, centres)[1] ** 2).sum())


def assigned(name, frame, pipeline, url):
    body = tabular.as_csv(frame[:ASSIGNED])
    ours, lines = tabular.posted(f"{url}/assign", body)
    with tabular.behind_fastapi(pipeline, list(frame), "assign") as peer:
        theirs, expected = tabular.posted(f"{peer}/assign", body)
    assert len(lines) == len(expected) == ASSIGNED
    case = f"{name}, k = {pipeline[-1].n_clusters}: POST /assign of {ASSIGNED:,} rows"
    return cost(case, "pandas + scikit-learn behind FastAPI", ours, theirs, "s", 2)
