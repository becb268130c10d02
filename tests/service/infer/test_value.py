"""A proposed `[value]` gives the total that was planted, however the table records its money."""

import json

import pytest

from consumers.players.apply import apply
from consumers.players.rules import Rules
from consumers.players.valuation import lifetime
from schemas.events import parse_event
from schemas.game import parse_game
from schemas.times import DAY, HOUR
from service.infer.guess import propose_game
from tests.service.importer.reading import NOON, NOW, as_csv, read, save
from tests.support.needs import real_data

PLAYERS = 12
BUY = {"event": "purchase"}
FORMS = {
    "text": ([BUY | {"price": "$1,099.50"}, BUY | {"price": "4.99"}], 1104.49),
    "euros": ([BUY | {"amount": "1.099,50 €"}, BUY | {"amount": "4,99 €"}], 1104.49),
    "cents by name": ([BUY | {"amount_cents": 500}], 5),
    "cents by value": ([BUY | {"price": 499}, BUY | {"price": 99}], 5.98),
    "millionths": ([BUY | {"price": 1_990_000}], 1.99),
    "yen": ([BUY | {"price": 499, "currency": "JPY"}], 499),
    "a converted amount": ([BUY | {"amount": 300, "currency": "JPY", "amount_usd": 2.5}], 2.5),
    "two currencies": ([BUY | {"price": 2.5, "ccy": code} for code in ("EUR", "EUR", "JPY")], 5),
    "a refund's type": ([BUY | {"revenue": 9.5, "kind": kind} for kind in ("sale", "sale", "Chargeback")], 9.5),
    "a refund's name": ([BUY | {"price": 9.5}, {"event": "purchase_refunded", "price": 2.5}], 7),
    "a refund's flag": ([BUY | {"price": 9.5, "is_refund": False}, BUY | {"price": 2.5, "is_refund": True}], 7),
    "a status": ([BUY | {"price": n + 0.5, "status": s} for n, s in enumerate(["paid", "failed", "refunded"])], 0.5),
    "copies": ([BUY | {"price": 2.5, "orderId": "a"}, {"event": "iap_verified", "price": 2.5, "orderId": "a"}], 2.5),
    "an order's items": ([BUY | {"price": price, "order_id": "a"} for price in (2.5, 1.5)], 4),
    "testers": ([BUY | {"price": 2.5}, BUY | {"price": 9.5, "is_test": 1}], 2.5),
    "a test store": ([BUY | {"price": 2.5, "env": "prod"}, BUY | {"price": 9.5, "env": "sandbox"}], 2.5),
    "renewals": ([{"event": "subscribed", "price": 2.5}, {"event": "subscription_renewed", "price": 2.5}], 5),
    "a payment's tag": ([{"event": "x", "price": 2.5, "payment_tag": "a"}, {"event": "shop", "price": 9}], 2.5),
    "a shop's prices": ([{"event": "shop", "price": 9.5}], None),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_proposed_value_gives_each_player_what_they_paid(form, tmp_path):
    payments, paid = FORMS[form]
    rows = [
        {"player_id": f"p{player}", "time": NOON + player * DAY + place * HOUR} | row
        for player in range(PLAYERS)
        for place, row in enumerate([{"event": "won"}, *payments])
    ]
    path = save(tmp_path, as_csv(*rows))
    game = parse_game(propose_game([path], NOW).toml)
    rules = Rules(game)
    player = rules.new_player("p0")
    for event in read(path).events[: 1 + len(payments)]:
        apply(player, parse_event(json.dumps(event).encode(), NOW), rules, {})
    assert (lifetime(player.value) if game.value else None) == pytest.approx(paid)


def test_a_shop_with_orders_a_month_apart_gets_its_revenue_and_a_longer_churn_after():
    proposal = propose_game([real_data("cdnow-orders.csv.gz")], NOW + 365 * DAY)
    game = parse_game(proposal.toml)
    assert (game.value.property, game.value.currency, game.value.scale) == ("dollar_value", "USD", 1)
    assert game.churn_after == 90 * DAY
    assert "The median time between a player's sessions is 3" in " ".join(proposal.notes)
