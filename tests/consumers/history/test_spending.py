"""The models of spending learn from what the worker would have held, and predict games that they were not made for."""

from copy import deepcopy
from random import Random

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from consumers.history import spending
from consumers.history.players import build_players
from consumers.history.sessions import player_chunks, read_sessions
from consumers.history.spending import read_panel
from consumers.log.partitioning import player_key
from consumers.models.spending.learning import SpendingState, learn_spending
from consumers.models.spending.model import PLAY_FIELDS
from consumers.players.apply import apply
from consumers.players.rules import Rules
from consumers.players.timeline import GameTimeline, Gap
from consumers.players.valuation import purchases_of
from schemas import limits
from schemas.game import parse_game
from schemas.times import DAY, HOUR, SECOND
from tests.support import spenders
from tests.support.pipeline import at
from tests.support.replay import archived

FREE_TO_PLAY = parse_game(spenders.FREE_TO_PLAY)
MONEY = parse_game("""
timezone = "America/Los_Angeles"
segments = ["platform"]
activations.bought = { event = "buy" }
value = { property = "usd", transaction = "receipt", window = "7d" }
""")
GAPS = Gap(at(50), at(52)), Gap(at(51), at(60), 0, "ios")


@pytest.fixture(scope="module")
def purchases():
    """Purchases with refunds, renewals and copies. Two of the players have more days of them than a player keeps."""
    random, events = Random(1), []
    for player, count in enumerate([190, 150, 30, 8, 3, 1]):
        for hours in random.sample(range(150 * 24), count):
            name = random.choices(["buy", "refund", "subscription_renewed", "play"], [8, 1, 1, 1])[0]
            money = {"usd": random.choice([0.99, 5, 99]), "receipt": f"r{random.randrange(900)}"}
            properties = {"platform": "ios" if player % 2 else "pc"} | (money if name != "play" else {})
            events.append(spenders.parsed(f"p{player}", name, at(0) + hours * HOUR, **properties))
    return sorted(events, key=lambda event: event.time)


@pytest.fixture(scope="module")
def money_history(purchases):
    with archived(MONEY, purchases) as history:
        yield history


def applied(events, rules, outages=()):
    players = {}
    for event in events:
        apply(players.setdefault(event.player_id, rules.new_player(event.player_id)), event, rules, {}, outages)
    return players


def test_a_past_situation_is_what_the_worker_held_at_that_moment(purchases, money_history):
    timeline, rules = GameTimeline(at(200), gaps=GAPS), Rules(MONEY)
    panel, compared = read_panel(money_history, timeline), 0
    for moment in (at(day) + 1800 * SECOND for day in range(3, 170, 4)):
        players = applied((event for event in purchases if event.time <= moment), rules)
        for name, player in players.items():
            place = panel.keys.searchsorted([player_key(name)])
            assert panel.have_begun(place, moment).item() == bool(player.sessions)
            if not player.sessions:
                continue
            found, past = panel.situations(place, moment), player.history(MONEY.churn_after, timeline.outages())
            assert [each.item() for each in found.purchases] == list(purchases_of(player.value))
            assert (found.state.item(), found.silence.item()) == (
                rules.state(player, past.end),
                timeline.silence(player, moment),
            )
            for field in PLAY_FIELDS:
                assert getattr(found.past, field).item() == getattr(past, field), field
            compared += 1
    assert compared > 150


def test_the_days_that_a_player_keeps_depend_on_no_order_or_link_and_a_rebuild_gives_them(purchases, money_history):
    rules = Rules(MONEY)
    wanted = {name: player.value for name, player in applied(purchases, rules).items()}
    assert len(wanted["p0"].days) == limits.PURCHASE_DAYS

    shuffled = Random(2).sample(purchases, len(purchases))
    assert {name: player.value for name, player in applied(shuffled, rules).items()} == wanted
    one, other = (applied(half, rules)["p0"].value for half in (shuffled[::2], shuffled[1::2]))
    assert rules.valuation.merge(one, other) == wanted["p0"]
    [chunk] = player_chunks(money_history)
    rebuilt = build_players(money_history, chunk, read_sessions(money_history, chunk), 0)
    assert {player.id: player.value for player in rebuilt} == wanted


@pytest.fixture(scope="module")
def events():
    return spenders.free_to_play(9_000, 140, seed=1, payer_share=0.06)


@pytest.fixture(scope="module")
def history(events):
    with spenders.history_of_table(FREE_TO_PLAY, events) as history:
        yield history


@pytest.fixture(scope="module")
def panel(history):
    return read_panel(history, GameTimeline())


def learned(panel, until, state=None):
    state = deepcopy(state) or SpendingState()
    learn_spending(state, panel, until, FREE_TO_PLAY)
    return state


def test_the_track_record_is_what_pandas_finds_of_the_predictions_of_that_time(events, panel):
    record = learned(panel, at(140)).track_record()
    period = record.periods[-1]
    start = int(pd.Timestamp(period.day).timestamp())
    earlier = learned(panel, start * SECOND).served
    players = np.flatnonzero(panel.have_begun(np.arange(len(panel.keys)), (start - 1) * SECOND))
    chances, values = earlier.forecasts(panel.situations(players, (start - 1) * SECOND))

    def spent(first):
        within = events[events["time"].between(first, first + 30 * spenders.DAY_SECONDS - 1)]
        return within.groupby(within["player_id"].map(player_key))["price"].sum().reindex(panel.keys[players]).fillna(0)

    after, before = spent(start), spent(start - 30 * spenders.DAY_SECONDS)
    assert period.players == events.query("time < @start and name == 'close'")["player_id"].nunique()
    assert (period.actual_payers, period.naive_payers) == ((after > 0).sum(), (before > 0).sum())
    totals = period.predicted_value, period.actual_value, period.naive_value
    assert totals == pytest.approx((values.sum(), after.sum(), before.sum()), abs=0.01)
    assert period.auc == pytest.approx(roc_auc_score(after > 0, chances), abs=1e-4)
    ranks = pd.Series(values, after.index).rank()
    assert period.gini == pytest.approx(after.cov(ranks) / after.cov(after.rank()), abs=1e-4)


def test_play_predicts_a_first_purchase_better_than_tenure_and_the_payers_come_as_predicted(panel):
    record = learned(panel, at(140)).track_record()
    assert record.first_purchase_auc.model > record.first_purchase_auc.naive + 0.1
    assert record.gini.model > record.gini.naive
    assert record.error.model < record.error.naive
    predicted, actual = np.sum([(each.predicted_payers, each.actual_payers) for each in record.periods], 0)
    assert predicted == pytest.approx(actual, rel=0.2)


def test_a_refit_knows_nothing_later_and_refits_add_up_however_they_are_batched(events, panel):
    early = learned(panel, at(85))
    with spenders.history_of_table(FREE_TO_PLAY, events[events["time"] < early.position // SECOND]) as truncated:
        assert learned(read_panel(truncated, GameTimeline()), at(85)) == early
    assert early.record
    assert learned(panel, at(140), learned(panel, at(101), early)) == learned(panel, at(140))


def test_days_that_an_outage_hides_are_neither_learned_nor_scored(history, panel):
    broken = read_panel(history, GameTimeline(gaps=(Gap(at(100), at(135)),)))
    # The refits of days 117 and 127 learn only moments whose 30 days reach well into the outage.
    for each, learns in ((panel, True), (broken, False)):
        before, after = learned(each, at(110)), learned(each, at(130))
        old, new = (np.frombuffer(state.pays.sums) for state in (before, after))
        has_only_faded = np.allclose(new / new[0], old / old[0])
        assert has_only_faded != learns
        assert (after.record[-1].start + 27 * DAY > at(100)) == learns


def test_a_sample_of_a_large_game_stands_for_all_of_its_players(history, panel, monkeypatch):
    monkeypatch.setattr(spending, "MOST_PLAYERS", 2_000)
    sample = read_panel(history, GameTimeline())
    assert len(sample.keys) < 2_700
    assert sample.weights.sum() == pytest.approx(len(panel.keys))
    whole, part = (learned(each, at(140)).track_record() for each in (panel, sample))
    assert (whole.sampled, part.sampled) == (False, True)
    assert part.periods[-1].actual_value == whole.periods[-1].actual_value
    assert part.periods[-1].predicted_payers == pytest.approx(whole.periods[-1].predicted_payers, rel=0.1)


def test_one_giant_first_order_does_not_raise_the_value_of_all_who_have_not_paid(events, panel):
    has_paid = events["player_id"].isin(events.dropna(subset="price")["player_id"])
    purchase = events.dropna(subset="price").query("name != 'refund'").iloc[[0]]
    visit = events[~has_paid & (events["time"] > at(60) // SECOND)].sort_values("time").iloc[0]
    order = purchase.assign(player_id=visit["player_id"], time=visit["time"] + 5 * spenders.DAY_SECONDS, price=1e7)
    with spenders.history_of_table(FREE_TO_PLAY, pd.concat([events, order], ignore_index=True)) as history:
        with_giant = learned(read_panel(history, GameTimeline()), at(140)).served
    assert 1 < with_giant.first_value / learned(panel, at(140)).served.first_value < 4
