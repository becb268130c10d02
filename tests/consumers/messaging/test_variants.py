import pytest
from scipy.stats import chi2_contingency, chisquare

from consumers.log.partitioning import digest
from consumers.messaging.campaigns import start_campaign
from consumers.messaging.enrolment import members
from consumers.messaging.results import measure_all
from consumers.messaging.variants import assign_variant
from consumers.store.experiments import StoredTrigger, read_campaign, read_trigger
from consumers.store.players import key_of, read_accounts
from schemas.campaign import CampaignPlan
from schemas.trigger import TriggerPlan
from service.queries.campaigns import player_experiments
from tests.support.pipeline import at, event, link

OFFERS = {"gems": 1, "discount": 1}


def listed(dispatch, name="trigger/winback"):
    return {player.id: each.variant for each, player in members(dispatch.store, dispatch.archive, name, "treated")}


def sent(dispatch):
    """Return the variant of each message since the last call, by player."""
    found = {each.message["data"]["player_id"]: each.message["data"]["variant"] for each in dispatch.receiver.requests}
    dispatch.receiver.requests.clear()
    return found


def entries(dispatch, player_id):
    [(_, player)] = read_accounts(dispatch.store, [key_of(dispatch.store, player_id)])
    return player_experiments(dispatch.archive, player).entries


def hashed_to(trigger, variant, prefix):
    """Return an id that would get this variant by itself."""
    names = (f"{prefix}{n}" for n in range(999))
    return next(name for name in names if assign_variant(trigger.key, OFFERS, digest(name)) == variant)


def test_variants_follow_their_weights_whatever_the_holdout_the_order_or_another_experiment():
    weights, digests = {"a": 1, "b": 2, "c": 5}, [digest(f"p{n}") for n in range(8000)]
    trigger = StoredTrigger(plan=TriggerPlan(id="t", destination="crm", holdout=0.5), created=0, key="one")
    given = [assign_variant("one", weights, each) for each in digests]
    assert chisquare([given.count(name) for name in weights], [1000, 2000, 5000]).pvalue > 0.001
    assert given == [assign_variant("one", {"c": 10, "a": 2, "b": 4}, each) for each in digests]
    for other in (list(map(trigger.treats, digests)), [assign_variant("two", weights, each) for each in digests]):
        pairs = list(zip(given, other, strict=True))
        assert chi2_contingency([[pairs.count((a, b)) for a in weights] for b in set(other)]).pvalue > 0.001


def test_a_variant_outlasts_a_link_a_rebuild_and_the_loss_of_redis(make_dispatch):
    dispatch = make_dispatch(40)
    trigger = dispatch.make(activated="began", holdout=0, window="1d", cooldown="1d", variants=OFFERS)
    first = sent(dispatch.enter().deliver().record())
    assert first == listed(dispatch)
    assert read_trigger(dispatch.store, "winback").counts.variants == {
        name: list(first.values()).count(name) for name in OFFERS
    }
    assert {each.variant for each in dispatch.deliveries().recent} <= set(OFFERS)

    guest = next(name for name, variant in first.items() if variant == "gems")
    account = hashed_to(trigger, "discount", "account-")
    first[account] = first.pop(guest)
    dispatch.advance(2.2, link(guest, account, 2.1))
    dispatch.pipeline.rebuild().lose_redis()
    dispatch.restart()
    dispatch.advance(2.5, *(event(name, 2.4) for name in first)).enter().deliver().record()
    assert sent(dispatch) == first == listed(dispatch)
    found = entries(dispatch, guest)
    assert [(each.id, each.variant, each.message.status) for each in found] == [("winback", "gems", "delivered")] * 2
    assert found[0].entered_at > found[1].entered_at
    assert found[0].message.id != found[1].message.id


def test_ids_with_different_variants_become_one_member_with_that_of_the_first_entry(make_dispatch):
    dispatch = make_dispatch(0)
    trigger = dispatch.make(activated="began", holdout=0, window="1d", cooldown="1d", variants=OFFERS)
    guest, account = hashed_to(trigger, "gems", "guest-"), hashed_to(trigger, "discount", "account-")
    dispatch.advance(1.1, event(guest, 1.05, "tutorial", maybe_guest=True)).enter().deliver()
    dispatch.advance(1.2, event(account, 1.15, "tutorial")).enter()
    dispatch.advance(1.3, link(guest, account, 1.25)).deliver()
    assert sent(dispatch) == {guest: "gems"}
    assert "another variant" in dispatch.deliveries().recent[0].detail

    dispatch.advance(2.5, event(account, 2.4)).enter().deliver()
    assert sent(dispatch) == listed(dispatch) == {account: "gems"}
    assert [(each.variant, each.players) for each in dispatch.results().variants] == [("gems", 1), ("discount", 0)]


def test_a_campaigns_better_variant_is_named_and_its_members_are_listed_with_theirs(make_dispatch):
    dispatch = make_dispatch(600)
    plan = CampaignPlan(id="c", player_ids=[f"p{n}" for n in range(600)], holdout=0.2, window="1d", variants=OFFERS)
    made = start_campaign(dispatch.store, dispatch.archive, None, plan, at(1))
    offers = listed(dispatch, "c")
    gems, discount = ([name for name in offers if offers[name] == variant] for variant in OFFERS)
    assert [each.players for each in made.variants] == [len(gems), len(discount)]
    assert [(each.kind, each.group, each.variant, each.message) for each in entries(dispatch, gems[0])] == [
        ("campaign", "treated", "gems", None)
    ]
    dispatch.advance(4, *(event(name, 1.5) for name in gems[:120] + discount[:10]))
    measure_all(dispatch.store, dispatch.archive)
    found = read_campaign(dispatch.store, "c")
    assert (found.status, found.best_variant, [each.returned for each in found.variants]) == (
        "final",
        "gems",
        [120, 10],
    )
    assert found.variants[0].lift.value == pytest.approx(120 / len(gems), abs=1e-4)


@pytest.mark.parametrize("holdout", [0.2, 0])
def test_a_small_variants_own_message_event_withholds_its_lift_and_the_choice_of_the_best(make_dispatch, holdout):
    dispatch = make_dispatch(1500)
    dispatch.make(activated="began", holdout=holdout, window="1d", variants={"gems": 1, "discount": 19})
    offers = listed(dispatch.enter())
    gems = [name for name in offers if offers[name] == "gems"]
    # Twelve are under 2% of all who return, and about a fifth of this variant.
    playing = (event(f"p{n}", 1.5) for n in range(1500) if n % 10 and f"p{n}" not in gems[:12])
    dispatch.advance(2.1, *playing, *(event(name, 1.2, "gems_granted") for name in gems[:12]))
    found = dispatch.results()
    assert [each.withheld for each in found.variants] == [["gems_granted"], []]
    assert (found.lift, found.variants[0].lift, found.best_variant) == (None, None, None)
    assert bool(found.variants[1].lift) == bool(holdout)
    assert '"gems_granted"' in found.variants_message
