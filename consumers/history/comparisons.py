"""The comparison of a test's arms, or of versions, as a query over history."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import add
from typing import Any

from consumers.history.choice import EVERYONE, ChosenPlayers, choose_players
from consumers.history.columns import STREAMED
from consumers.history.views import History
from consumers.models.analytics.calendar import Calendar, as_date, gap_days
from consumers.models.analytics.groups import Group, GroupCohort, compare_groups, size
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from schemas import limits
from schemas.comparisons import GroupComparison, GroupComparisons, GroupSummary
from schemas.filters import find_segments
from schemas.parts import Missing
from schemas.problems import BadInput
from schemas.times import DAY, format_time

OTHER = "other"
_COMPARED_DAYS = (1, 7, 30)
"""The days of retention in a `GroupCohort`."""


def read_comparisons(
    history: History, timeline: GameTimeline, as_of: int, baselines: Sequence[str] = (), since: int = 0
) -> GroupComparisons | Missing:
    zone = history.game.timezone
    counted_from = history.baseline.header.counted_from if history.baseline else 0
    whole_from = day_of(counted_from, zone) + 1 if counted_from else 0
    calendar = Calendar(
        today=day_of(as_of, zone),
        first=max(whole_from, day_of(since, zone)),
        whole_from=whole_from,
        gaps=gap_days(timeline, zone, find_segments(history.game, ())),
    )
    heading: dict[str, Any] = {
        "as_of": format_time(as_of) if as_of else None,
        "timezone": zone,
        "segment": None,
        "counted_from": as_date(whole_from) if whole_from else None,
    }
    game = history.game
    if not game.compare:
        return Missing(
            unavailable="The definition has no `compare`. List the properties that hold a test's arm or the app's "
            'version, as in `compare = ["arm"]`, and run `onemore rebuild`.'
        )
    value_days = game.value.window // DAY if game.value else 0
    asked = [{each: each.removeprefix(f"{name}:") for each in baselines} for name in game.compare]
    counts = count_groups(history, choose_players(history, EVERYONE), calendar.first, [each.values() for each in asked])
    comparisons: list[GroupComparison] = []
    summaries: list[GroupSummary] = []
    unused = set(baselines)
    for name, values, groups in zip(game.compare, asked, counts, strict=True):
        if groups:
            known = [each for each in baselines if values[each] in groups]
            unused -= set(known)
            baseline = values[known[0]] if known else next(iter(groups))
            rows, sentences = compare_groups(name, groups, baseline, calendar, value_days)
            comparisons += rows
            summaries += sentences
    if unused:
        raise BadInput(
            f"baseline: no player's first value is {min(unused)!r}. Write NAME:VALUE, where NAME is one of the "
            f"definition's compare ({', '.join(game.compare)})."
        )
    return GroupComparisons(**heading, comparisons=comparisons, groups=summaries)


def count_groups(
    history: History, chosen: ChosenPlayers, first_day: int, wanted: Sequence[Iterable[str]]
) -> list[dict[str, Group]]:
    """For each compared property, count the cohorts of each first value, from the largest group down.

    Only the commonest values and the `wanted` ones are groups of their own. The rest come last, as `other`.
    """
    game = history.game
    value_days = game.value.window // DAY if game.value else 0

    def for_each(template: str, separator: str = ", ") -> str:
        return separator.join(template.format(place) for place in range(len(game.compare)))

    began, players = f"min(CASE WHEN kind <= {STREAMED} THEN day END)", chosen.rows_of("all_parts")
    if history.has_install_dates:
        began = "any_value(began)"
        players += " JOIN (SELECT player, first_day AS began FROM beginnings WHERE NOT is_veteran) USING (player)"
    # The times of first values are found before their texts, because aggregating texts over all parts is slow.
    history.db.execute(f"""
        CREATE OR REPLACE TEMP TABLE compared AS
        WITH entrants AS MATERIALIZED (
            SELECT player, {began} AS first_day,
                {for_each("min(compare_time_{0}) AS since_{0}")}
            FROM {players} GROUP BY player HAVING first_day >= {first_day:d}
        ),
        -- The few parts that are a return on a day of retention, or hold a first value.
        telling AS (
            SELECT *, CASE WHEN kind <= {STREAMED} THEN day - first_day END AS age
            FROM all_parts JOIN entrants USING (player)
            WHERE age IN {_COMPARED_DAYS} OR {for_each("compare_time_{0} = since_{0}", " OR ")}
        ),
        outcomes AS (
            SELECT player, {", ".join(f"bool_or(age = {age}) AS d{age}" for age in _COMPARED_DAYS)},
                {for_each("min(CASE WHEN compare_time_{0} = since_{0} THEN compare_{0} END) AS value_{0}")}
            FROM telling GROUP BY player
        ),
        early_values AS (
            SELECT player, sum(millionths) AS millionths FROM amounts JOIN entrants USING (player)
            WHERE day < first_day + {value_days} GROUP BY player
        )
        -- One row for each player who has a value, with their first values and their outcomes.
        FROM entrants JOIN outcomes USING (player) LEFT JOIN early_values USING (player)
    """)
    return [_groups_of(history, place, list(values)) for place, values in enumerate(wanted)]


def _groups_of(history: History, place: int, wanted: list[str]) -> dict[str, Group]:
    query = f"""
        WITH valued AS (
            SELECT *, value_{place} AS value FROM compared WHERE value IS NOT NULL
        ),
        commonest AS (
            SELECT value FROM valued GROUP BY value ORDER BY count(*) DESC, value LIMIT {limits.COMPARED_VALUES}
        )
        -- One row for each group and first day. The group of all the rarer values is NULL.
        SELECT CASE WHEN value IN (FROM commonest) OR list_contains($wanted::VARCHAR[], value) THEN value END AS named,
            first_day,
            count(*),
            count(*) FILTER ({history.day_sql(f"since_{place}")} > first_day),
            {", ".join(f"count(*) FILTER (d{age})" for age in _COMPARED_DAYS)},
            coalesce(sum(millionths), 0),
            coalesce(fsum(millionths::DOUBLE ** 2), 0)
        FROM valued GROUP BY named, first_day
    """
    rows = history.db.execute(query, {"wanted": wanted}).fetchall()
    has_rest = any(value is None for value, *_ in rows)
    groups: dict[str, dict[int, GroupCohort]] = defaultdict(dict)
    for value, day, *counts in rows:
        # A value that is itself spelled "other" joins the rest.
        group = groups[OTHER if value is None else value]
        group[day] = GroupCohort(*map(add, counts, group.get(day, GroupCohort(0))))
    order = sorted(groups, key=lambda value: (has_rest and value == OTHER, -size(groups[value]), value))
    return {value: groups[value] for value in order}
