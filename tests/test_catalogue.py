"""Rankings with a catalogue, whether it came before the build or after."""

from collections import Counter
from urllib.parse import urlencode

import numpy as np
import pytest

from gemsbok.apps.als import rules
from gemsbok.apps.als.blend import scorers
from gemsbok.errors import BadInput, BadSettings, Unavailable, UnknownId
from gemsbok.testing import Sandbox, services

GROUPS, EACH = 4, 100
ROUTES = [
    "recommend/u0",
    "recommendToMany/u0/u1",
    "recommendToAnonymous/g0-1/g0-2",
    "recommendWithContext/u0/g0-3",
    "related/g0-1",
    "similarity/g0-1",
    "mostPopularItems",
]
ITEMS = [
    {"id": f"g{g}-{n}", "group": f"g{g}", "price": n, "tags": ["odd" if n % 2 else "even", "any"]}
    for g in range(GROUPS)
    for n in range(EACH)
]
BY_ID = {item["id"]: item for item in ITEMS}
NEW = [{"id": f"new-{g}", "group": f"g{g}", "price": 1000} for g in range(GROUPS)]


def events():
    """Each user walks along the items of one group, so that order matters."""
    random = np.random.default_rng(0)
    walks = random.integers(EACH, size=(300, 1)) + random.geometric(0.2, (300, 10)).cumsum(axis=1)
    return [
        f"u{user},g{user % GROUPS}-{item % EACH},1,{1_700_000_000_000 + 1000 * (user + 50 * step)}"
        for (user, step), item in np.ndenumerate(walks)
    ]


def shop(when="before", **settings):
    box = Sandbox("als", **{"rank": 8, "iterations": 4, "ranking": "als"} | settings)
    box.send(events())
    if when == "before":
        box.send(ITEMS + NEW, "items")
    box.train()
    if when == "after":
        box.send(ITEMS + NEW, "items")
    return box


@pytest.fixture(scope="module", params=["als before", "als after", "blend before", "blend after"])
def box(request):
    ranking, when = request.param.split()
    return shop(when, ranking=ranking)


def ask(box, route, **params):
    return box.ask(f"{route}?{urlencode(params, doseq=True)}")


def ids(box, route, **params):
    return [each["id"] for each in ask(box, route, **params)]


@pytest.mark.parametrize("route", ROUTES)
def test_filters_and_lists_apply_before_the_top(box, route):
    found = ask(box, route, filter="group = g3 and price < 40 and tags = odd", fields="price,group")
    assert len(found) == 10
    for each in found:
        assert each["fields"] == {"price": BY_ID[each["id"]]["price"], "group": "g3"}
        assert each["fields"]["price"] in range(1, 40, 2)
    first = ids(box, route)
    assert not {*first[:3]} & {*ids(box, route, exclude=[",".join(first[:2]), first[2]])}
    some = ["g2-5", "g3-6", "g3-7", "unknown"]
    assert sorted(ids(box, route, candidates=some, filter="price > 5")) == ["g3-6", "g3-7"]
    assert box.ask(route, {"candidates": []}) == []
    posted = box.ask(f"{route}?howMany=3", {"candidates": list(BY_ID), "filter": "group = g2"})
    assert [each["id"][:2] for each in posted] == ["g2"] * 3


@pytest.mark.parametrize("route", ROUTES)
def test_caps_hold_and_pages_fill_without_overlap(box, route):
    found = ids(box, route, cap="group:3", filter="price < 1000", howMany=20)
    assert Counter(item[:2] for item in found) == {f"g{g}": 3 for g in range(GROUPS)}
    assert ids(box, route, cap="group:3", filter="price < 1000", offset=4, howMany=4) == found[4:8]
    assert len(ids(box, route, cap="tags:2", filter="tags = any")) == 2


@pytest.mark.parametrize("route", ROUTES)
def test_boosts_move_items_up_and_down(box, route):
    plain = ids(box, route)
    price = BY_ID[plain[8]]["price"]
    assert ids(box, route, boost=f"1000:price = {price}").index(plain[8]) < 4
    group, price = BY_ID[plain[0]]["group"], BY_ID[plain[0]]["price"]
    assert ids(box, route, boost=f"0.001:price={price} and group={group}")[0] == plain[1]


def test_boosts_and_caps_are_exact_for_plain_als():
    box = shop()
    everything = ask(box, "recommend/u0", howMany=1000, fields="*")
    boosts = {"price < 30": 3, "group = g0": 0.01, "tags = odd": 1.5}

    def boosted(each):
        fields = each["fields"]
        passed = [fields["price"] < 30, fields["group"] == "g0", "odd" in fields.get("tags", ())]
        factor = np.prod(list(boosts.values()), where=passed)
        return each["value"] * factor if each["value"] > 0 else each["value"] / factor

    for count in (5, 300):
        found = box.ask("recommend/u0", {"boost": boosts, "howMany": count})
        expected = sorted(map(boosted, everything), reverse=True)[:count]
        assert [each["value"] for each in found] == pytest.approx(expected, rel=1e-5)
    seen, expected = Counter(), []
    for each in everything:
        seen[each["fields"]["group"]] += 1
        expected += [each["id"]] * (seen[each["fields"]["group"]] <= 2)
    assert ids(box, "recommend/u0", cap="group:2") == expected


def test_an_item_without_events_is_placed_by_its_fields(box):
    assert {item[:2] for item in ids(box, "similarity/new-2")} == {"g2"}
    for route in "related/new-2", "recommendToAnonymous/new-2":
        assert [item[:2] for item in ids(box, route)].count("g2") >= 9
    assert ids(box, "similarity/g1-1", filter="price = 1000")[0] == "new-1"
    assert sorted(ids(box, "recommend/u1", filter="price = 1000")) == [i["id"] for i in NEW]
    assert "new-1" not in ids(box, "recommend/u1", howMany=3)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_placed_item_gives_way_to_its_events(when):
    box = shop(when)
    box.send([f"u{user},new-2" for user in range(1, 200, GROUPS)])
    assert {item[:2] for item in ids(box, "similarity/new-2", howMany=5)} == {"g1"}
    listed = ask(box, "recommend/u201", howMany=1000)
    [score] = [each["value"] for each in listed if each["id"] == "new-2"]
    assert score == pytest.approx(box.ask("estimate/u201/new-2")[0], rel=1e-4)


@pytest.mark.parametrize("ranking", ["als", "blend"])
def test_deleted_items_are_nowhere_until_posted_again(ranking):
    box = shop(ranking=ranking)
    routes = ROUTES + ["recommend/stranger"] * (ranking == "blend")
    gone = {ids(box, route)[0] for route in routes} | {"new-0", "never-seen"}
    for item in gone:
        box.send(path=f"items/{item}", method="DELETE")
    for _ in range(2):
        box.send(["u1,never-seen", "u1,new-0"])
        for route in routes:
            assert not gone & {*ids(box, route, howMany=1000)}
        with pytest.raises(UnknownId):
            box.ask("items/new-0")
        box.train()
    box.send({"id": "new-0", "size": {"eu": [41, 42]}}, "items")
    assert box.ask("items/new-0") == {"id": "new-0", "size": {"eu": [41, 42]}}
    assert ids(box, "recommend/u0", filter="size.eu = 42") == ["new-0"]


@pytest.mark.parametrize("when", ["before", "after"])
def test_live_restored_and_rebuilt_catalogues_agree(when):
    box, random = shop(when), np.random.default_rng(1)
    built_from, extras = (box._sent(), box._now), dict(box._extras) if when == "before" else {}
    asked = ["price < 20", "not group in (g0, g1)", "price is null or tags = odd", "price = free"]
    for _ in range(60):
        item = f"g{random.integers(GROUPS + 1)}-{random.integers(8)}"
        if random.random() < 0.2:
            box.send(path=f"items/{item}", method="DELETE")
        else:
            price = [3, 50.5, "free", None, [1, "x"], True][random.integers(6)]
            box.send({"id": item, "price": price, "group": f"g{random.integers(3)}"}, "items")
        box.send([f"u1,{item}"] * (random.random() < 0.3))
        ask(box, "recommend/u0", filter=random.choice(asked))

    def answers():
        route = "recommend/u0?considerKnownItems=true"
        found = [box.ask(route, {"filter": f, "howMany": 1000, "fields": "*"}) for f in asked]
        return [{each["id"]: (each["fields"], each["value"]) for each in own} for own in found]

    live, (speed, _) = answers(), box._copies
    restored = services.Built(box.app, *built_from, extras=extras).load()
    restored.apply(services.sent(speed.changes()))
    box._copies = speed, restored
    for now, then in zip(answers(), live, strict=True):
        assert now == {key: (own, pytest.approx(v, abs=1e-5)) for key, (own, v) in then.items()}
    box.train()
    for now, then in zip(answers(), live, strict=True):
        assert {k: v[0] for k, v in now.items()} == {k: v[0] for k, v in then.items()}


@pytest.mark.parametrize("ranking", ["als", "blend"])
def test_what_a_kept_filter_has_worked_out_changes_no_answer(ranking, monkeypatch):
    """Its own index, and its own trending items."""
    monkeypatch.setattr(rules, "_MANY", 0)
    monkeypatch.setattr(rules, "_MOST_LATE", 5)
    box, random = shop(ranking=ranking), np.random.default_rng(2)
    if box.model.blend:
        box.model.blend.trend.leaders[:, 20:] = -1  # as if there were many more items
        monkeypatch.setattr(scorers, "_FEW_ELIGIBLE", 0)
        monkeypatch.setattr(scorers, "_LEADERS", 12)
    for step in range(40):
        item = random.choice([*list(BY_ID)[::7], "new-1", "later"])
        box.send({"id": str(item), "price": int(random.integers(16))}, "items")
        box.send([f"u{step},g{step % GROUPS}-{step % 8}", "u1,new-1"][: step % 3])
        for route in ["recommend/u1", "recommend/stranger"][: 1 + bool(box.model.blend)]:
            kept = ask(box, route, filter="price < 8", boost="2:price = 3")
            fresh = ask(box, route, filter=f"price < 8{' ' * (step + 1)}", boost="2:price = 3")
            assert [each["value"] for each in kept] == pytest.approx([e["value"] for e in fresh])


def test_settings_stand_beside_the_request():
    box = shop("never", filter="price >= 50", boosts={"tags = odd": 1000}, caps={"group": 4})
    with pytest.raises(Unavailable, match=r"setting `filter`.*no item has the field 'price'"):
        box.ask("recommend/u0")
    box.send(ITEMS, "items")
    found = [BY_ID[item] for item in ids(box, "mostPopularItems", filter="price < 70")]
    assert len(found) == 10 and all(item["price"] in range(51, 70, 2) for item in found)
    assert max(Counter(item["group"] for item in found).values()) <= 4
    with pytest.raises(BadSettings, match="expected a value"):
        Sandbox("als", filter="price >")


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        (
            {"filter": "tags = odd and prise < 3"},
            r"'prise'; the nearest is 'price', at character 16",
        ),
        ({"boost": "2:grup = 1"}, "boost: unknown field 'grup'"),
        ({"boost": "group = 1"}, "boost: write it as in"),
        ({"boost": "0:group = 1"}, "boost: .*greater"),
        ({"cap": "grup:1"}, "cap: unknown field"),
        ({"cap": "group:x"}, "cap: .*integer"),
        ({"fields": "prise"}, "fields: unknown field"),
    ],
)
def test_bad_requests(box, params, cause):
    with pytest.raises(BadInput, match=cause):
        ask(box, "recommend/u0", **params)


def test_bad_bodies_and_text_answers(box):
    for body, cause in ({"filtre": ""}, "nearest is 'filter'"), ("[]", "object"), ("{", "JSON"):
        with pytest.raises(BadInput, match=cause):
            box.ask("recommend/u0", body)
    line = box.text("mostPopularItems?candidates=g1-1&fields=group,tags")
    assert line.split(",", 2)[2] == 'g1,"[""odd"",""any""]"\n'


@pytest.mark.parametrize("ranking", ["als", "blend"])
def test_an_erased_user_gets_what_an_unknown_one_gets(ranking):
    box = shop(ranking=ranking)
    box.send(["u0,new-1", "u0,only-theirs", "late,g1-1"])
    for user in "u0", "late":
        box.send(path=f"users/{user}", method="DELETE")

    def answer(route, user):
        try:
            return box.ask(route.replace("USER", user))
        except UnknownId:
            return 404

    for _ in range(2):
        for route in (
            "recommend/USER?explain=true",
            "recommendToMany/USER/u1",
            "recommendWithContext/USER/g1-1",
            "estimate/USER/g0-1",
            "because/USER/g0-1",
            "mostSurprising/USER",
            "knownItems/USER",
        ):
            assert answer(route, "u0") == answer(route, "late") == answer(route, "stranger"), route
        listed = box.ask("user/allIDs") + ids(box, "mostActiveUsers", howMany=1000)
        assert "u1" in listed and not {"u0", "late"} & {*listed}
        assert "only-theirs" not in ids(box, "mostPopularItems", howMany=1000)
        box.train()
