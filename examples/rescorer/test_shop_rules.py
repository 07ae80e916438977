import pytest

from gemsbok import BadInput
from gemsbok.testing import Sandbox


@pytest.fixture(scope="module")
def shop():
    box = Sandbox("als", rank=4, rescorers=["shop_rules:ShopRules"])
    box.send(["ann,tent", "bob,tent", "bob,stove", "cy,sale-kite", "cy,ball"])
    box.train()
    return box


@pytest.mark.parametrize(
    ("params", "first"),
    [
        ("", "stove"),
        ("rescorerParams=boost:sale-", "sale-kite"),
        ("rescorerParams=hide:stove&rescorerParams=hide:sale-kite", "ball"),
    ],
)
def test_rules_change_the_best_item(shop, params, first):
    assert shop.ask(f"recommend/ann?{params}")[0]["id"] == first


def test_an_unknown_rule_is_refused(shop):
    with pytest.raises(BadInput, match="hide:ID"):
        shop.ask("recommend/ann?rescorerParams=sort")
