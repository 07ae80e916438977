"""A generated shop: shoppers who each care about one or two departments."""

from typing import Any

import numpy as np
import pyarrow as pa

from gemsbok import clock
from gemsbok.reading.rules import event_table

DEPARTMENTS = {
    "camping": "tent sleeping-bag camp-stove head-torch hiking-boots trail-map water-filter "
    "rucksack compass hammock rain-jacket walking-poles",
    "coffee": "espresso-beans coffee-grinder milk-frother moka-pot paper-filters gooseneck-kettle "
    "tamper french-press espresso-cups coffee-scale cold-brew-jug travel-mug",
    "cycling": "bike-helmet inner-tube chain-oil bike-lights floor-pump saddle-bag cycling-gloves "
    "bike-lock tyre-levers bottle-cage mudguards bike-bell",
    "baking": "bread-flour loaf-tin dough-scraper rolling-pin dried-yeast proving-basket whisk "
    "cooling-rack piping-bag vanilla-pods cake-tin oven-gloves",
    "gardening": "trowel tomato-seeds watering-can secateurs compost plant-pots garden-twine "
    "kneeling-pad bird-feeder hose-reel tulip-bulbs wheelbarrow",
    "painting": "watercolours sable-brush sketchbook easel canvas oil-paints palette-knife "
    "charcoal masking-tape linseed-oil pastels varnish",
    "guitar": "guitar-strings capo plectrums clip-tuner guitar-strap amplifier jack-cable "
    "metronome chord-book guitar-stand fuzz-pedal gig-bag",
    "running": "running-shoes running-socks energy-gels sports-watch foam-roller running-belt "
    "reflective-vest blister-plasters running-cap electrolytes shorts massage-ball",
}
SHOPPERS = 3000
SHOPPER, HAS_BOUGHT, BUYS_NEXT = "shopper-1", ("tent", "head-torch"), "coffee-grinder"
FILTER = "department = 'camping' and price < 50"
NEW_ITEM = {"id": "pour-over-cone", "department": "coffee", "price": 14.5, "new": True}


def catalogue(seed: int = 0) -> list[dict[str, Any]]:
    random = np.random.default_rng(seed)
    return [
        {"id": item, "department": department, "price": int(random.integers(3, 90)) + 0.5}
        for department, items in DEPARTMENTS.items()
        for item in items.split()
    ]


def purchases(seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    names = np.array([items.split() for items in DEPARTMENTS.values()])
    shopper = np.repeat(np.arange(2, SHOPPERS + 1), random.integers(4, 16, SHOPPERS - 1))
    interests = random.integers(len(names), size=(SHOPPERS + 1, 2))
    department = interests[shopper, (random.random(len(shopper)) < 0.25).astype(int)]
    shelf = (names.shape[1] * random.random(len(shopper)) ** 1.5).astype(int)
    users = [f"shopper-{n}" for n in shopper] + [SHOPPER] * len(HAS_BOUGHT)
    items = [*names[department, shelf].tolist(), *HAS_BOUGHT]
    count = len(users)
    times = clock.now() - random.integers(1, 90 * clock.DAY, count)
    return event_table(
        users, items, [1] * count, times.tolist(), ["purchase"] * count, [False] * count
    )
