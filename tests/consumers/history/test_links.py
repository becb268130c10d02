"""Which guests the archive links to which accounts."""

import random

import pytest

from consumers.history import links
from consumers.history.links import settle_claims
from schemas import limits
from schemas.events import guest_twin
from tests.support.pipeline import event, link

IDS = "ada", "bo", "cy", "phone", "tablet"


def maybe(guest, account, days):
    return link(guest, account, days) | {"maybe_guest": True}


def test_the_earliest_claim_wins_whatever_the_order_of_arrival(make_rig):
    rig = make_rig().send(link("phone", "bo", 2)).drain().load(event("ada", 1, guest_id="phone"))
    assert (settle_claims(rig.archive), settle_claims(rig.archive)) == (1, 0)
    assert rig.links(*IDS) == [("phone", "ada")]


def test_an_accepted_link_stands_against_an_earlier_claim_and_counts_once(make_rig):
    rig = make_rig().send(link("phone", "bo", 2), link("phone", "ada", 1)).accept("phone", "bo", 2).drain()
    rig.accept("phone", "bo", 3).accept("phone", "ada", 1).drain()
    assert (settle_claims(rig.archive), rig.links(*IDS)) == (0, [("phone", "bo")])


def test_a_guest_links_once_whether_or_not_it_has_become_a_twin(make_rig):
    rig = make_rig().accept("phone", "ada", 1).drain()
    rig.send(event("phone", 2), link("phone", "bo", 3)).accept("phone", "bo", 3, twin=True).drain()
    assert (settle_claims(rig.archive), rig.links(*IDS)) == (0, [("phone", "ada")])


def test_an_account_keeps_its_own_guests_though_its_twin_is_linked(make_rig):
    rig = make_rig().send(link("bo", "ada", 1), link("phone", "bo", 2))
    rig.accept("bo", "ada", 1, twin=True).drain().accept("phone", "bo", 2).drain()
    assert rig.links(*IDS) == [("~guest:bo", "ada"), ("phone", "bo")]


def test_an_accepted_link_makes_no_chain_with_one_that_was_settled(make_rig):
    rig = make_rig().load(maybe("bo", "ada", 1))
    settle_claims(rig.archive)
    rig.send(maybe("phone", "bo", 2), maybe("ada", "cy", 2)).accept("phone", "bo", 2).accept("ada", "cy", 2).drain()
    assert (settle_claims(rig.archive), rig.links(*IDS)) == (0, [("bo", "ada")])


def test_an_erasure_frees_a_guest_for_a_link_that_is_read_together_with_it(make_rig):
    rig = make_rig().send(link("phone", "ada", 1)).accept("phone", "ada", 1).erase("ada", 2)
    rig.send(link("phone", "bo", 4), link("phone", "cy", 3)).accept("phone", "bo", 4).drain()
    assert settle_claims(rig.archive) == 0
    assert sorted(rig.links(*IDS)) == [("phone", "ada"), ("phone", "bo")]


def reference(claims, accounts):
    """The rules as the manual states them, on plain ids."""
    linked = {}
    for _, account, guest in sorted(claims):
        guest = guest_twin(guest) if guest in accounts else guest
        is_free = guest not in linked and guest not in linked.values()
        if is_free and account not in linked and list(linked.values()).count(account) < limits.GUESTS:
            linked[guest] = account
    return list(linked.items())


@pytest.mark.parametrize("seed", range(4))
def test_random_claims_are_settled_by_the_rules(make_rig, monkeypatch, seed):
    monkeypatch.setattr(limits, "GUESTS", 2)
    monkeypatch.setattr(links, "_CLAIMS_AT_ONCE", 25)
    chance, rig = random.Random(seed), make_rig()
    ids = [f"id{number}" for number in range(60)]
    claims = [(days, *chance.sample(ids[: chance.choice([12, 60])], 2)) for days in chance.sample(range(500), 100)]
    accounts = set(chance.sample(ids, 15))
    rig.load(*(event(each, 0) for each in accounts))
    for part in ([each for each in claims if each[0] < 100], [each for each in claims if each[0] >= 100]):
        rig.load(*(maybe(guest, account, days / 100) for days, account, guest in part))
        settle_claims(rig.archive)
    assert rig.links(*ids) == reference(claims, accounts)
