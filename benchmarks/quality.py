"""The NCF split of MovieLens 1M, through a deployment with default settings."""

import numpy as np

from benchmarks import gain
from benchmarks.datasets import ncf_split
from benchmarks.deployment import deployed, table

PUBLISHED = {"HR@10": 0.722, "NDCG@10": 0.445}  # Rendle et al., arXiv 2110.14037, rank 64
TARGETS = {"HR@10": 0.715, "NDCG@10": 0.44}


def run(data):
    if data is None:
        raise SystemExit("this benchmark needs --data, a folder that holds movielens-1m")
    users, items, held_out, negatives = ncf_split(data)
    with deployed("default") as deployment:
        client = deployment.client()
        client.send_rows("default", table(users, items))
        client.train("default")
        ranks = []
        for user, (wanted, others) in enumerate(zip(held_out, negatives, strict=True)):
            candidates = [wanted, *(item for item in others if item != wanted)]
            scores = client.get(
                f"/estimate/user-{user}/" + "/".join(f"item-{i}" for i in candidates)
            )
            ranks.append(sum(score >= scores[0] for score in scores[1:]))  # a tie counts against us
    ranks = np.array(ranks)
    found = {"HR@10": np.mean(ranks < 10), "NDCG@10": np.mean((ranks < 10) / np.log2(ranks + 2))}
    for name, theirs in PUBLISHED.items():
        yield gain(name, "published iALS", float(found[name]), theirs, "", TARGETS[name] / theirs)
