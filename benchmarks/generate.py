"""Seeded, generated events for the benchmarks."""

import numpy as np


def events(count, users, items, seed=0, tastes=50, following=0.0):
    """User and item numbers, in random order.

    Activity is log-normal and popularity follows Zipf's law. Each user draws most items from one
    of `tastes` groups, so there is something to learn. A share of events, `following`, take
    the next item in the group of the user's item before. Every user and every item occurs.
    """
    random = np.random.default_rng(seed)
    activity = np.cumsum(random.lognormal(0, 1, users))
    user = np.searchsorted(activity, np.sort(random.random(count)) * activity[-1]).astype(np.int32)
    random.shuffle(user)
    item = (10 * ((items / 10 + 1) ** random.random(count) - 1)).astype(np.int32)
    own = random.random(count) < 0.7
    item[own] = item[own] // tastes * tastes + user[own] % tastes
    if following:
        order = np.argsort(user, kind="stable")
        later = 1 + np.flatnonzero(random.random(count - 1) < following)
        item[order[later]] = item[order[later - 1]] + tastes
    item %= items
    user[random.choice(count, users, replace=False)] = np.arange(users)
    item[random.choice(count, items, replace=False)] = np.arange(items)
    return user, random.permutation(items).astype(np.int32)[item]
