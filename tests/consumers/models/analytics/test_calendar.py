from consumers.models.analytics.calendar import gap_days
from consumers.players.timeline import GameTimeline, Gap
from schemas.times import DAY, HOUR


def test_gaps_touch_local_days_up_to_the_clock():
    gaps = Gap(10 * DAY - HOUR, 11 * DAY - HOUR), Gap(20 * DAY), Gap(30 * DAY, 31 * DAY, cause="declared")
    timeline = GameTimeline(21 * DAY + HOUR, gaps=gaps)
    assert gap_days(timeline, "UTC", {}) == {9, 10, 20, 21}
    assert gap_days(timeline, "Europe/Berlin", {}) == {10, 20, 21}


def test_a_gap_of_one_value_spares_only_players_who_are_known_to_have_another():
    timeline = GameTimeline(21 * DAY, gaps=(Gap(10 * DAY, 11 * DAY, segment=0, value="web"),))
    chosen = [{}, {0: {"web", "ios"}}, {1: {"de"}}, {0: {"ios"}, 1: {"de"}}]
    assert [gap_days(timeline, "UTC", segments) for segments in chosen] == [{10}, {10}, {10}, set()]
