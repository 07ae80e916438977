"""What the columns of event files are commonly called."""

import re


def _ids(stems: str) -> tuple[str, ...]:
    ends = ("id", "uuid", "key", "no", "number", "code", "idx", "", "name")
    return tuple(stem + end for stem in stems.split() for end in ends)


def _of_event(ends: str) -> tuple[str, ...]:
    stems = "event transaction order invoice purchase review rating visit view click unix utc"
    stems += " created occurred ordered purchased rated viewed clicked played"
    return tuple(stem + end for stem in stems.split() for end in ends.split())


# For each role, groups of names. An earlier group wins; two matches in one group are ambiguous.
# Counts and prices are no strengths by default: their range would swamp a model.
NAMES: dict[str, tuple[tuple[str, ...], ...]] = {
    "user": (
        (*_ids("user"), "uid"),
        _ids("customer cust household member visitor client account reviewer buyer shopper"),
    ),
    "item": (
        (*_ids("item"), "iid"),
        (
            *_ids("product movie film artist track song book article video game business anime"),
            *("sku", "asin", "isbn", "stockcode", "contentid"),
        ),
    ),
    "strength": (("strength",), ("rating", "ratings", "bookrating", "stars", "score", "weight")),
    "time": (
        ("timestamp", "datetime", "ts", "unixtime", "epoch", *_of_event("timestamp datetime ts")),
        ("time", "timestampms", "unixreviewtime", *_of_event("time")),
        ("date", *_of_event("date at")),
    ),
    "type": (("type", "eventtype"), ("event", "action", "eventname", "behaviortype")),
    "delete": (("delete",),),
    "basket": (("basket",),),
}


def plain(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def is_name_of(role: str, name: str) -> bool:
    return plain(name) in _KNOWN[role]


_KNOWN = {role: {name for group in groups for name in group} for role, groups in NAMES.items()}
