"""What the benchmarks of table models share: data, Spark, and a peer behind FastAPI."""

import io
import os
import statistics
import sys
import tempfile
from contextlib import contextmanager

import httpx
import numpy as np
import pandas as pd

from benchmarks.deployment import timed, wait_for_archive
from benchmarks.serve import served

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
]
TARGETS = {"adult": "income", "covtype": "Cover_Type", "housing": "median_house_value"}
_REQUEST_ROWS = 50_000


def read(data, name):
    """One of `TARGETS`, or "kddcup99", as a DataFrame. Class labels are text."""
    if name == "adult":
        options = {"names": ADULT, "skipinitialspace": True, "na_values": "?"}
        parts = [data / "adult" / f"adult-{part}.csv.gz" for part in ("train", "test")]
        frame = pd.concat([pd.read_csv(part, **options) for part in parts], ignore_index=True)
        return frame.assign(income=frame["income"].str.rstrip("."))
    if name == "covtype":
        frame = pd.read_csv(data / "covtype-sample/train.csv.gz").drop(columns="Id")
        return frame.assign(Cover_Type="type-" + frame["Cover_Type"].astype(str))
    if name == "housing":
        return pd.read_csv(data / "california-housing/housing.csv.gz")
    (file,) = (data / "kddcup99").glob("*.gz")
    return pd.read_csv(file, names=[*(f"f{n}" for n in range(41)), "label"])


def split(frame, seed=0):
    """Rows to train on, and a random quarter to test on."""
    held_out = np.random.default_rng(seed).random(len(frame)) < 0.25
    return frame[~held_out], frame[held_out]


def enlarged(frame, rows, seed=0):
    """Rows drawn from `frame`, with each measurement moved by some 2% so that none repeats."""
    random = np.random.default_rng(seed)
    drawn = frame.iloc[random.integers(len(frame), size=rows)].reset_index(drop=True)
    for name in frame.select_dtypes("number"):
        if frame[name].nunique() > 20:
            noise = random.normal(0, 0.02 * frame[name].std(), rows)
            drawn[name] = (drawn[name] + noise * (drawn[name] != 0)).round(4)
    return drawn


def categories(frame):
    return list(frame.select_dtypes(exclude="number"))


def declared(frame):
    """The settings that give a model exactly this frame's columns."""
    types = {name: "category" if name in categories(frame) else "number" for name in frame}
    return {"columns": list(frame), "types": types}


def as_csv(frame):
    return frame.to_csv(header=False, index=False).encode()


def load(client, model, frame):
    """Write rows to a model with `declared` columns, and wait until they are archived."""
    for start in range(0, len(frame), _REQUEST_ROWS):
        rows = as_csv(frame[start : start + _REQUEST_ROWS])
        headers = {"Content-Type": "text/csv"}
        client.request("POST", f"/models/{model}/events", content=rows, headers=headers)
    wait_for_archive(client, model, len(frame))


def posted(url, body, repeats=5):
    """The median seconds of a POST of CSV after one to warm up, and the lines of its answer."""
    with httpx.Client(trust_env=False, timeout=300, headers={"Content-Type": "text/csv"}) as http:
        lines = http.post(url, content=body).raise_for_status().text.splitlines()
        times = [timed(lambda: http.post(url, content=body)) for _ in range(repeats)]
    return statistics.median(times), lines


@contextmanager
def spark():
    """A local session on every core."""
    from pyspark.sql import SparkSession

    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory(prefix="gemsbok-spark-") as folder:
        options = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "8g",
            "spark.local.dir": folder,
            "spark.log.level": "ERROR",
            "spark.sql.shuffle.partitions": os.cpu_count(),
            "spark.sql.warehouse.dir": folder,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        session = SparkSession.builder.master("local[*]").config(map=options).getOrCreate()
        try:
            yield session
        finally:
            session.stop()


@contextmanager
def in_spark(session, frame):
    """A DataFrame of numbers as a Spark one, cached, with a partition for each core."""
    with tempfile.TemporaryDirectory(prefix="gemsbok-spark-") as folder:
        frame.to_parquet(f"{folder}/rows.parquet", index=False)
        rows = session.read.parquet(folder).repartition(os.cpu_count()).cache()
        rows.count()
        try:
            yield rows
        finally:
            rows.unpersist()


def behind_fastapi(pipeline, columns, route, texts=()):
    """Serve a fitted scikit-learn pipeline, which takes a DataFrame, from another process.

    Yields the URL. `GET /route/{row}` and `POST /route` take CSV with these `columns`, of which
    `texts` are read as text even if they are empty.
    """
    return served(_Peer(pipeline, columns, route, dict.fromkeys(texts, str)))


class _Peer:
    def __init__(self, pipeline, columns, route, types):
        self.pipeline, self.columns, self.route, self.types = pipeline, columns, route, types

    def __call__(self):
        from fastapi import FastAPI, Request
        from fastapi.concurrency import run_in_threadpool
        from fastapi.responses import PlainTextResponse

        app = FastAPI()

        @app.get(f"/{self.route}/{{row}}")
        def one(row: str):
            return PlainTextResponse(self.answers(row.encode()))

        @app.post(f"/{self.route}")
        async def many(request: Request):
            return PlainTextResponse(await run_in_threadpool(self.answers, await request.body()))

        app.get("/{probe:path}")(lambda: None)  # `served` asks whether it is up
        return app

    def answers(self, body):
        rows = pd.read_csv(io.BytesIO(body), names=self.columns, dtype=self.types)
        return "\n".join(map(str, self.pipeline.predict(rows).tolist())) + "\n"
