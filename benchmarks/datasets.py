"""Public data sets, read from the folder that `--data` names."""

import bz2
import gzip
import re

import numpy as np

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


def _numbers(path):
    return np.array(re.findall(rb"\d+", gzip.decompress(path.read_bytes())), np.int32)
