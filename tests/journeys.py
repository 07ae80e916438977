"""Generated shoppers whose next item is evident."""

import numpy as np

from gemsbok.reading.rules import event_table

ITEMS, START = 150, 1_700_000_000_000


def journeys(users=250, steps=12, seed=0):
    """Each user walks along the catalogue from a place of their own, a minute to a step."""
    starts = np.random.default_rng(seed).integers(ITEMS, size=users)
    return [
        {"user": f"u{user}", "item": f"i{(start + step) % ITEMS}", "time": minute(5 * user + step)}
        for user, start in enumerate(starts.tolist())
        for step in range(steps)
    ]


def minute(number):
    return START + 60_000 * int(number)


def table(events):
    defaults = {"user": None, "item": None, "strength": 1, "time": None, "type": None}
    defaults |= {"delete": False, "basket": None}
    return event_table(*([each.get(k, v) for each in events] for k, v in defaults.items()))
