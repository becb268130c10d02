"""Cohorts' value, spend and the forecast, from an archive of a game with two channels whose future is known."""

from contextlib import contextmanager
from datetime import date, timedelta

import pandas as pd
import pytest

from consumers.archive import Archive
from consumers.archive.copying import copy_archive
from consumers.history import open_history
from consumers.history.choice import EVERYONE, PlayerChoice
from consumers.history.revenue import Revenue
from consumers.history.spend import spend_version, values_for_spend
from consumers.players.timeline import GameTimeline, Gap
from consumers.runtime.wall_clock import now
from schemas.errors import BadInput
from schemas.game import parse_game
from schemas.responses import Missing
from schemas.times import HOUR, SECOND
from service.importer.history import read_history
from service.importer.importing import archive_history
from service.importer.spend import add_spend, read_spend_files
from tests.support.economies import Economy, events_of
from tests.support.pipeline import at

TODAY, FIRST = 63, date(2024, 1, 1)
DEFINITION = 'segments = ["channel"]\n[value]\nproperty = "revenue"\ncurrency = "USD"\nrates = { EUR = 2 }\n'
GAME, TIMELINE = parse_game(DEFINITION), GameTimeline(clock=at(TODAY))
BY_CHANNEL = PlayerChoice(split="channel")


def day(number):
    return FIRST + timedelta(number)


@pytest.fixture(scope="module")
def future():
    """Every event of the first year of those who began by today."""
    good, poor = Economy(installs=60, payers=0.2, whales=0.5), Economy(installs=60, payers=0.03, whales=0.5)
    events = pd.concat([events_of(good, TODAY, 1, "search"), events_of(poor, TODAY, 2, "video")], ignore_index=True)
    events["began"] = events.groupby("player_id").day.transform("min")
    return events.assign(age=events.day - events.began, time=(at(0) + 12 * HOUR) // SECOND + events.day * 86_400)


def archive_of(events, folder, traits=None):
    columns = ["player_id", "time", "name", "revenue", "channel"]
    events[events.day < TODAY][columns].to_csv(folder / "events.csv", index=False)
    if traits is not None:
        traits.to_csv(folder / "users.csv", index=False)
    archive, users = (
        Archive.open(folder / "archive", "game", create=True),
        [folder / "users.csv"] * (traits is not None),
    )
    with read_history([folder / "events.csv"], GAME, now(), traits=users) as files:
        archive_history(archive, GAME, files)
    return archive


@contextmanager
def revenue_of(archive, timeline=TIMELINE, game=GAME):
    with open_history(archive, game) as history:
        yield Revenue(history, timeline)


def spend(archive, folder, rows, header="date,channel,cost"):
    (folder / "spend.csv").write_text("\n".join([header, *(",".join(map(str, row)) for row in rows)]))
    with open_history(archive, GAME) as history:
        return add_spend(archive, history, TIMELINE, read_spend_files([folder / "spend.csv"], GAME))


SPEND = [(day(number), channel, 60) for number in range(TODAY) for channel in ("Search", "video")]


@pytest.fixture(scope="module")
def archive(future, tmp_path_factory):
    folder = tmp_path_factory.mktemp("revenue")
    made = archive_of(future, folder)
    spend(made, folder, [*SPEND, (day(5), "tiktok", 500), (day(-3), "video", 70)])
    return made


@pytest.fixture(scope="module")
def revenue(archive):
    with revenue_of(archive) as found:
        yield found


@pytest.mark.parametrize(("by", "period"), [("day", "D"), ("week", "W"), ("month", "M")])
def test_what_was_observed_equals_pandas(revenue, future, by, period):
    seen = future[(future.day < TODAY) & (future.age < 30) & future.began.between(10, 55)]
    start = (pd.Timestamp(FIRST) + pd.to_timedelta(seen.began, "D")).dt.to_period(period).dt.start_time.dt.date
    expected = {
        key: (rows.player_id.nunique(), rows.dropna().player_id.nunique(), rows.revenue.sum())
        for key, rows in seen.groupby(["channel", start])
    }
    found = revenue.lifetime_value(PlayerChoice(since=day(10), until=day(55), split="channel"), 30, by).cohorts
    assert {(row.split, row.cohort) for row in found} == set(expected)
    for row in found:
        assert (row.players, row.payers, row.observed * row.players) == pytest.approx(
            expected[row.split, row.cohort], abs=0.01
        )
        assert row.observed <= row.low <= row.projected <= row.high
        assert (row.low == row.high) == (row.age >= 30)


def test_a_row_is_the_same_under_a_filter_a_split_and_a_period(revenue):
    split = [row for row in revenue.lifetime_value(BY_CHANNEL, 90, "week").cohorts if row.split == "video"]
    filtered = revenue.lifetime_value(PlayerChoice(("channel:video",), since=day(49)), 90, "week").cohorts
    assert filtered == [row.model_copy(update={"split": None}) for row in split[-2:]]


def test_one_channel_pays_back_on_about_the_true_day_and_the_other_does_not(revenue, future):
    returns = {each.split: each for each in revenue.lifetime_value(BY_CHANNEL, 90, "month").returns}
    for channel, rows in future.groupby("channel"):
        assert returns[channel].spend == 60 * TODAY
        assert returns[channel].roas_low < rows.revenue[rows.age < 90].sum() / (60 * TODAY) < returns[channel].roas_high
    paid = future[future.channel == "search"].groupby("age").revenue.sum().cumsum()
    assert returns["search"].payback_day == pytest.approx(paid[paid >= 60 * TODAY].index[0] + 1, abs=1)
    assert returns["search"].verdict == "paid_back"
    assert (returns["video"].verdict, returns["video"].payback_day) == ("unlikely", None)


@pytest.mark.parametrize(
    ("choice", "causes"),
    [
        (BY_CHANNEL, {"no_players": 500, "outside_history": 70}),
        (PlayerChoice(split="revenue"), {"not_divided": 120 * TODAY + 570}),
    ],
)
def test_all_spend_is_in_a_row_or_is_reported(revenue, choice, causes):
    found = revenue.lifetime_value(choice, 90, "week")
    assert {each.cause: each.spend for each in found.unmatched_spend} == causes
    assert sum(row.spend or 0 for row in found.cohorts) + sum(causes.values()) == 120 * TODAY + 570


def test_a_filter_that_finds_a_channels_spend_but_not_its_players_is_refused(revenue):
    with pytest.raises(BadInput, match=r"no player has channel:Video\. Did you mean channel:video\?"):
        revenue.lifetime_value(PlayerChoice(("channel:Video", "channel:search")), 90, "week")


def test_spend_is_matched_to_the_value_that_a_filter_stands_for():
    spellings = {"2": ["2"], "true": ["true"], "1.0": ["1.0"], "1": ["1"]}
    assert values_for_spend("tier", ["2.0", "True", "1.0", "7"], spellings) == ["2", "true", "1.0", "7"]


def test_the_whole_game_bears_the_spend_of_a_channel_that_no_player_has(revenue):
    found = revenue.lifetime_value(EVERYONE, 90, "day")
    assert found.cohorts[5].spend == 620
    assert found.cohorts[5].roas == pytest.approx(found.cohorts[5].projected * found.cohorts[5].players / 620, rel=1e-4)
    assert found.unmatched_spend[0].segment == "channel:tiktok"


def test_spend_is_backed_up_counts_once_and_can_be_corrected(archive, tmp_path):
    copy_archive(archive, tmp_path / "copy")
    copy, version = Archive.open(tmp_path / "copy", "game"), spend_version(archive)
    again = spend(copy, tmp_path, SPEND)
    assert (again.added, again.duplicate, spend_version(copy)) == (0, 2 * TODAY, version)

    rows = [(day(0), "video", "€10"), (day(1), "video", "£5"), (day(5), "Search", 500), (day(-3), "video", 0)]
    corrected = spend(copy, tmp_path, rows)
    assert (corrected.replaced, [each.cause for each in corrected.unmatched]) == (5, ["no_rate"])
    with revenue_of(copy) as revenue:
        found = revenue.lifetime_value(BY_CHANNEL, 30, "month").returns
    assert {each.split: each.spend for each in found} == {"search": 60 * TODAY + 440, "video": 60 * TODAY - 100}


def test_a_week_that_spend_covers_in_part_is_judged_by_that_part(archive, future, tmp_path):
    copy_archive(archive, tmp_path / "copy")
    copy = Archive.open(tmp_path / "copy", "game")
    spend(copy, tmp_path, [(day(number), "search", 0) for number in range(4)])
    with revenue_of(copy) as revenue:
        first = revenue.lifetime_value(PlayerChoice(("channel:search",)), 30, "week").cohorts[0]
    bought = future[(future.channel == "search") & future.began.between(4, 6) & (future.age < 30)]
    assert (first.spend, first.roas) == pytest.approx((180, bought.revenue.sum() / 180))


def test_nothing_is_projected_past_twice_the_oldest_age(revenue):
    assert revenue.lifetime_value(EVERYONE, 2 * TODAY, "month").totals[0].projected
    found = revenue.lifetime_value(EVERYONE, 2 * TODAY + 1, "month")
    assert "needs 1 more day" in found.needs
    assert {(row.projected, row.low, row.high, row.roas) for row in found.cohorts} == {(None,) * 4}


def test_a_few_dozen_payers_give_no_number_but_players_are_still_forecast(archive):
    game = parse_game(DEFINITION + "where = { revenue = { at_least = 22 } }")
    with revenue_of(archive, game=game) as revenue:
        found, ahead = revenue.lifetime_value(EVERYONE, 30, "week"), revenue.forecast()
    assert 10 < found.totals[0].payers < 100
    assert "needs 100 payers" in found.needs
    assert "needs 100 payers" in ahead.needs
    assert {row.projected for row in found.cohorts} == {each.value for each in ahead.days} == {None}
    assert ahead.days[0].active > 100


def test_a_game_without_value_gets_only_the_forecast_of_players(archive, revenue):
    with revenue_of(archive, game=parse_game("")) as plain:
        cohorts, channels, ahead = plain.overview(EVERYONE)
    assert "[value]" in cohorts.unavailable
    assert (channels, ahead.total, {each.value for each in ahead.days + ahead.recent}) == (None, None, {None})
    assert [each.active for each in ahead.days] == [each.active for each in revenue.forecast().days]


def test_the_forecast_follows_the_days_that_pandas_counts(revenue, future):
    found = revenue.forecast(PlayerChoice(("channel:search",)))
    days = future[future.channel == "search"].groupby("day").agg(active=("player_id", "nunique"), v=("revenue", "sum"))
    assert [each.active for each in found.recent] == days.active.loc[TODAY - 56 : TODAY - 1].tolist()
    assert [each.value for each in found.recent] == pytest.approx(days.v.loc[TODAY - 56 : TODAY - 1].tolist())
    assert [each.day for each in found.days] == [day(TODAY + ahead) for ahead in range(30)]
    assert found.days[0].new == pytest.approx(60, rel=0.15)
    assert found.total.value == pytest.approx(sum(each.value for each in found.days), abs=0.5)


def test_a_young_or_empty_archive_says_what_it_needs(archive, tmp_path):
    empty = Archive.open(tmp_path, "game", create=True)
    for source, timeline in ((archive, GameTimeline(clock=at(1))), (empty, GameTimeline())):
        with revenue_of(source, timeline) as revenue:
            cohorts, _, ahead = revenue.overview(EVERYONE)
        assert cohorts.needs
        assert isinstance(ahead, Missing)


def test_a_gap_is_marked_and_lowers_neither_projection_nor_forecast(revenue, future, tmp_path):
    archive = archive_of(future[~future.day.between(50, 53)], tmp_path)
    with revenue_of(archive, GameTimeline(clock=at(TODAY), gaps=(Gap(at(50), at(54)),))) as holed:
        found, ahead = holed.lifetime_value(PlayerChoice(until=day(48)), 30, "week"), holed.forecast()
    whole = revenue.lifetime_value(PlayerChoice(until=day(48)), 30, "week")
    assert [row.gap for row in found.cohorts] == [False] * 3 + [True] * 4
    assert found.totals[0].observed < 0.98 * whole.totals[0].observed
    assert found.totals[0].projected == pytest.approx(whole.totals[0].projected, rel=0.02)
    assert ahead.total.value == pytest.approx(revenue.forecast().total.value, rel=0.12)
    assert "4 days from 2024-02-20 to 2024-02-23" in found.notes[0]


@pytest.mark.parametrize("has_install_dates", [False, True])
def test_veterans_are_kept_out_of_the_cohorts_and_in_the_forecast(revenue, future, tmp_path, has_install_dates):
    regulars = pd.DataFrame([(f"old{n}", d) for n in range(200) for d in range(n % 2, TODAY, 2)])
    regulars = regulars.set_axis(["player_id", "day"], axis=1).assign(name="buy", revenue=5.0, channel="search")
    regulars["time"] = at(0.5) // SECOND + regulars.day * 86_400
    users = pd.DataFrame({"player_id": regulars.player_id.unique(), "install_date": "2023-05-01"})
    archive = archive_of(pd.concat([future, regulars]), tmp_path, users if has_install_dates else None)
    with revenue_of(archive) as mixed:
        found, ahead = mixed.lifetime_value(EVERYONE, 90, "day"), mixed.forecast()
    newcomers = future[(future.age < 90) & (future.began >= (0 if has_install_dates else 2))]
    assert found.totals[0].players == newcomers.player_id.nunique()
    assert found.totals[0].low < newcomers.revenue.sum() / found.totals[0].players < found.totals[0].high
    assert [row.veterans for row in found.cohorts[:3]] == [not has_install_dates] * 2 + [False]
    assert "before this history" in found.notes[0]
    assert ahead.total.value - revenue.forecast().total.value == pytest.approx(30 * 500, rel=0.1)


def test_one_giant_payment_is_observed_in_full_and_is_expected_of_nobody(revenue, future, tmp_path):
    player = future[(future.channel == "search") & (future.began == 20)].iloc[[0]]
    order = player.assign(day=45, time=player.time + (45 - player.day) * 86_400, name="buy", revenue=1e6)
    with revenue_of(archive_of(pd.concat([future, order]), tmp_path)) as with_giant:
        value, forecast = with_giant.lifetime_value(BY_CHANNEL, 90, "week"), with_giant.forecast()
    usual_value, usual_forecast = revenue.lifetime_value(BY_CHANNEL, 90, "week"), revenue.forecast()

    for row, usual in zip(value.cohorts, usual_value.cohorts, strict=True):
        has_giant = (row.split, row.cohort) == ("search", day(14))
        assert (row.observed - usual.observed) * row.players == pytest.approx(1e6 * has_giant, abs=0.01)
        assert row.projected - row.observed < (2 if has_giant else 1.25) * (usual.projected - usual.observed)
    assert forecast.total.value == pytest.approx(usual_forecast.total.value, rel=0.1)
    assert max(each.value for each in forecast.recent) > 1e6
    assert "1,000,000.00 in one day" in " ".join(value.notes)
    assert "does not expect that again" in " ".join(forecast.notes)
