"""The built-in list of events that are not play, and amounts as people write them."""

import pytest

from schemas.errors import BadInput
from schemas.game import parse_game
from schemas.money import read_amount
from schemas.play import is_listed, names_a_refund

NOT_PLAY = """push_sent, Push Notification Delivered, pushSent, notification_receive, Email Opened, email_link_clicked,
    winback_push_sent, sms-sent, $campaign_delivery, [Braze] Canvas Entry, outOfGameSend, Audience Entered, app_remove,
    uninstall, Application Uninstalled, Application Updated, subscription_renewed, app_store_subscription_renew,
    RENEWAL, rc_cancellation_event, Subscription Cancelled, trial_converted, refund, Order Refunded, chargeback,
    refunds, experiment_assigned, ab_test_assignment, $experiment_started, Install Attributed, af_uninstall,
    push_opened"""
PLAY = """level_won, push_block, push, mail_opened, gift_sent, message_sent, chat_message_received, install, first_open,
    subscription_purchased, purchase, match_cancelled, quest_assigned, experiment_completed, attribute_upgraded,
    campaign_started, renew_energy, af_purchase, af_level_achieved, refund_requested, notification_settings_opened"""


def names(text):
    return [name.strip() for name in text.split(",")]


def test_what_happens_to_a_player_is_listed_and_what_they_do_is_not():
    assert [name for name in names(NOT_PLAY) if not is_listed(name)] == []
    assert [name for name in names(PLAY) if is_listed(name)] == []
    assert list(filter(names_a_refund, names(NOT_PLAY))) == ["refund", "Order Refunded", "chargeback", "refunds"]


def test_a_definition_adds_to_the_list_and_overrules_it():
    game = parse_game('ignore = ["ping"]\nplay = ["push_opened"]')
    assert list(filter(game.is_play, ["ping", "push_opened", "push_sent", "won"])) == ["push_opened", "won"]
    assert game.fingerprint() != parse_game('ignore = ["ping"]').fingerprint()


@pytest.mark.parametrize(
    ("text", "number", "currency"),
    [
        ("$1,099.50", 1099.5, "USD"),
        ("1.099,50 €", 1099.5, "EUR"),
        ("1\u202f099,50\u00a0€", 1099.5, "EUR"),
        ("4,99", 4.99, None),
        ("1,099", 1099, None),
        ("1.099 €", 1099, "EUR"),
        ("$1.250", 1.25, "USD"),
        ("KWD 1.250", 1.25, "KWD"),
        ("CHF 1'099.50", 1099.5, "CHF"),
        ("₹1,09,900", 109_900, "INR"),
        ("R$ 4,99", 4.99, "BRL"),
        ("4.99 usd", 4.99, "USD"),
        ("¥1,200", 1200, "JPY"),
        ("($4.99)", -4.99, "USD"),
        ("-$4.99", -4.99, "USD"),
        ("$-.99", -0.99, "USD"),
        ("5,- €", 5, "EUR"),
    ],
)
def test_an_amount_is_read_as_people_write_it(text, number, currency):
    written = read_amount(text)
    assert (written.number, next(iter(written.currencies), None)) == (number, currency)


@pytest.mark.parametrize("text", ["", "free", "$", "1.2.3", "4,99,1", "12 gems", "2026-03-01", "1" * 50])
def test_other_text_is_no_amount(text):
    assert read_amount(text) is None


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("rates = { EUR = 1.08 }", "need the currency"),
        ('currency = "USD"\nrates = { usd = 2 }', "can only be 1"),
        ("scale = 0", "value.scale"),
        ("refunds = {}", "every purchase"),
    ],
)
def test_a_value_that_could_only_be_wrong_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        parse_game(f'[value]\nproperty = "price"\n{keys}')
