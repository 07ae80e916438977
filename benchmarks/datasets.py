"""Public data sets, read from the folder that `--data` names."""

import bz2
import gzip
import re

import numpy as np
import pandas as pd

RATINGS = 1_000_209
RATING_COLUMNS = (58, 4_000_902)  # where users and items start in the unpacked R data file


def ncf_split(data):
    """MovieLens 1M, with one film held out for each user, as in He et al.'s NCF paper.

    Returns the training pairs' users and items, each user's test item, and each user's 99 sampled
    negatives. Ids are the paper's, which count from 0.
    """
    folder = data / "movielens-1m"
    table = bz2.decompress((folder / "ratings.rda").read_bytes())
    users, films = (np.frombuffer(table, ">i4", RATINGS, start) - 1 for start in RATING_COLUMNS)

    # The paper numbers films as they first appear in the original file, of which we have the head.
    # The table numbers them by the rank of their MovieID, and has lost the order of the lines.
    head = _numbers(folder / "ratings-users-1-2999.dat.gz").reshape(-1, 4)
    _, first_line = np.unique(head[:, 1], return_index=True)
    early = np.unique(films[users < head[:, 0].max()])[np.argsort(first_line)]
    by_user = films[np.lexsort((films, users))]
    order = list(dict.fromkeys([*early.tolist(), *by_user.tolist()]))
    items = np.argsort(order).astype(np.int32)[films]

    lines = _numbers(folder / "ml-1m.test.negative.gz").reshape(-1, 101)
    held_out, negatives = lines[:, 1], lines[:, 2:]
    train = items != held_out[users]
    return users[train].astype(np.int32), items[train], held_out, negatives


def streams(data):
    """Five data sets as `user`, `item` and `time` in seconds, each with how many items to keep."""

    def read(path, columns, **options):
        return pd.read_csv(data / path, usecols=columns, **options)

    tags = read("lastfm-2k/user_taggedartists.dat.gz", None, sep="\t")
    tags["time"] = pd.to_datetime(tags[["year", "month", "day"]])
    bought = ["household_id", "product_id", "transaction_timestamp"]
    found = {
        "MovieLens 1M": read(
            "movielens-1m/ratings-users-1-2999.dat.gz", [0, 2, 6], sep=":", header=None
        ),
        "MovieLens 100K": read("movielens-100k/ml-100k.inter.gz", [0, 1, 3], sep="\t"),
        "MovieLens small": read("movielens-latest-small/ratings.csv.gz", [0, 1, 3]),
        "Complete Journey": pd.read_parquet(data / "complete-journey/transactions.parquet")[bought],
        "Last.fm tags": tags[["userID", "artistID", "time"]],
    }
    for name, events in found.items():
        events = events.set_axis(["user", "item", "time"], axis=1)
        seconds = events["time"]
        if seconds.dtype.kind == "M":
            seconds = seconds.astype("datetime64[s]").astype("int64").clip(lower=0)
        yield name, events.assign(time=seconds), None if "MovieLens" in name else 8000


def _numbers(path):
    return np.array(re.findall(rb"\d+", gzip.decompress(path.read_bytes())), np.int32)
