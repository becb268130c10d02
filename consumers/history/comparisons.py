"""Finds each player's first exposure to a compared property, and what they did before and after it.

SQL gives one row for each exposed player, and `consumers.models.experiments` reads the test from those rows.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from consumers.history.columns import STREAMED, reached_sql
from consumers.history.views import History, session_starts_sql
from consumers.models.analytics.calendar import Calendar, as_date, as_day, gap_days
from consumers.models.experiments.arms import are_versions
from consumers.models.experiments.exposure import PAST_DAYS, Exposed, Windows
from consumers.models.experiments.readout import read_out
from consumers.players.days import day_of
from consumers.players.timeline import GameTimeline
from consumers.players.valuation import MILLION
from schemas.comparisons import GroupComparison, GroupComparisons, GroupSummary
from schemas.errors import BadInput
from schemas.experiment import RETENTION_MEASURES, ExperimentPlan
from schemas.responses import Missing
from schemas.times import DAY, YEAR_2000, format_time

_UNDATED = YEAR_2000 + DAY
"""An import dates the traits of a table of players before this time."""
_NO_DAY = -1
_LAST_RETENTION_DAY = max(RETENTION_MEASURES.values())


def read_comparisons(
    history: History, timeline: GameTimeline, as_of: int, baselines: Sequence[str] = (), since: int = 0
) -> GroupComparisons | Missing:
    """Compare the groups of each property in `compare`, among the players who were exposed from `since` on.

    A baseline is NAME:VALUE, or a value alone for every property that has it. Raises BadInput if no player has one.
    """
    game, zone = history.game, history.game.timezone
    if not game.compare:
        return Missing(
            unavailable="The definition has no `compare`. List the properties that hold a test's arm or the app's "
            'version in game.toml, as in `compare = ["arm"]`. A running service then needs `onemore rebuild`.'
        )
    counted_from = history.baseline.header.counted_from if history.baseline else 0
    whole_from = day_of(counted_from, zone) + 1 if counted_from else 0
    calendar = Calendar(
        today=day_of(as_of, zone), first=max(whole_from, day_of(since, zone)), gaps=gap_days(timeline, zone, {})
    )

    comparisons: list[GroupComparison] = []
    summaries: list[GroupSummary] = []
    unused = set(filter(None, baselines))
    for name in game.compare:
        values, players = read_exposed(history, name, calendar)
        present = {values[code] for code in np.unique(players.code).tolist()}
        asked = [each for each in baselines if each.removeprefix(f"{name}:") in present]
        unused -= set(asked)
        baseline = asked[0].removeprefix(f"{name}:") if asked else None
        rows, groups = read_out(name, values, players, game, calendar, baseline)
        comparisons += rows
        summaries += groups
    if unused:
        raise BadInput(
            f"baseline: no player's first value is {min(unused)!r}. Write NAME:VALUE, where NAME is one of the "
            f"definition's compare ({', '.join(game.compare)})."
        )
    return GroupComparisons(
        as_of=format_time(as_of) if as_of else None,
        timezone=zone,
        segment=None,
        counted_from=as_date(whole_from) if whole_from else None,
        comparisons=comparisons,
        groups=summaries,
        currency=game.value.currency if game.value else None,
    )


def read_exposed(history: History, name: str, calendar: Calendar) -> tuple[list[str], Exposed]:
    """Return the first values of a property, and the players who count for it."""
    db, game = history.db, history.game
    plan = game.experiments.get(name, ExperimentPlan())
    _find_entrants(history)
    _find_exposures(history, game.compare.index(name), plan)
    db.execute("""
        CREATE OR REPLACE TEMP TABLE first_values AS
        SELECT value, row_number() OVER (ORDER BY value) - 1 AS code FROM (SELECT DISTINCT value FROM exposures)
    """)
    values = [value for (value,) in db.execute("SELECT value FROM first_values ORDER BY code").fetchall()]

    found = db.execute(_outcomes_sql(history, Windows.of(game, plan))).fetchnumpy()
    columns = {column: np.asarray(each) for column, each in found.items()}
    has_install_date = columns.pop("has_install_date")
    activations = np.zeros((len(has_install_date), len(game.activations)), np.int8)
    for node in range(len(game.activations)):
        activations[:, node] = columns.pop(f"activation_{node}")
    players = Exposed(**columns, activations=activations)  # type: ignore[arg-type]

    if values and are_versions(name, values, game):
        # A version came with the install, which for a veteran is before the history. Messages to players who had left
        # by then carry a version too, and those players never began on it.
        players = players.take(~players.veteran & (players.seen | has_install_date))
    elif not plan.starts:
        players = players.take(~(players.veteran & players.undated))
    players = _with_all_days(players, calendar.today)
    return values, players.take(players.day >= calendar.first)


def _find_entrants(history: History) -> None:
    """Make the table `entrants`, with one row for each player and the time of their first value of each property."""
    game, columns = history.game, history.builder.layout.columns
    aggregates = [f"min(CASE WHEN kind <= {STREAMED} THEN day END) AS first_played", "min(joined) AS joined"]
    for place in range(len(game.compare)):
        # Aggregating texts over all parts is slow, so this takes only their times, and whether they differ.
        aggregates.append(f"min(compare_time_{place}) AS exposed_{place}")
        aggregates.append(f"coalesce({columns[f'switched_{place}'].of_parts}, false) AS switched_{place}")
    for node in range(len(game.activations)):
        aggregates.append(f"{reached_sql(game, node, columns[f'earliest_{node}'].of_parts)} AS reached_{node}")
    aggregates.append(f"{'coalesce(sum(older_value), 0) > 0' if history.baseline else 'false'} AS paid_long_ago")
    history.db.execute(f"""
        CREATE TEMP TABLE IF NOT EXISTS entrants AS
        SELECT *, least(first_played, {history.day_sql("joined")}) AS began,
            coalesce(began < min(first_played) OVER (), false) AS veteran
        FROM (SELECT player, {", ".join(aggregates)} FROM all_parts GROUP BY player)
    """)


def _find_exposures(history: History, place: int, plan: ExperimentPlan) -> None:
    """Make the table `exposures`, with one row for each player who has had a value of one property.

    Something follows a player's exposure if it is on or after both `exposed_day` and the time `exposed`. A value with
    no time holds from the day on which the player began, and `exposed_day` is NULL if that is not known either.
    """
    history.db.execute(
        f"""
        CREATE OR REPLACE TEMP TABLE exposures AS
        WITH first_values AS (
            SELECT player, min(compare_{place}) AS value FROM all_parts JOIN entrants USING (player)
            WHERE compare_time_{place} = exposed_{place} GROUP BY player
        )
        SELECT *, exposed_{place} AS exposed, switched_{place} AS switched, exposed < {_UNDATED} AS undated,
            greatest(if(undated, began, {history.day_sql(f"exposed_{place}")}), $starts::INTEGER) AS exposed_day
        FROM entrants JOIN first_values USING (player)
        """,
        {"starts": as_day(plan.starts) if plan.starts else None},
    )


def _outcomes_sql(history: History, windows: Windows) -> str:
    """Return a query with one row for each of `exposures`, whose columns are the fields of `Exposed`."""
    game, baseline = history.game, history.baseline
    nearby = f"""(
        SELECT parts.* FROM parts JOIN exposures USING (player)
        WHERE day - exposed_day BETWEEN {-PAST_DAYS - 1} AND {windows.play}
    )"""
    # The baseline knows only the day of its sessions and amounts, so all of the day of exposure counts as after it.
    folded = f"UNION ALL SELECT player, NULL, day, folded_sessions FROM {nearby} WHERE folded_sessions > 0"
    is_in_baseline = f"exposed <= {baseline.header.until:d}" if baseline else "false"
    activations = "".join(
        f""", CASE
            WHEN reached_{node} IS NULL OR exposed_day IS NULL THEN 0
            WHEN reached_{node} < exposed OR {history.day_sql(f"reached_{node}")} < exposed_day THEN -1
            ELSE ({history.day_sql(f"reached_{node}")} < exposed_day + {windows.play})::INTEGER
        END::TINYINT AS activation_{node}"""
        for node in range(len(game.activations))
    )
    return f"""
        -- In each step, `later` is the number of days since the day of exposure.
        WITH days AS (
            SELECT player,
                bit_or(CASE WHEN later BETWEEN 0 AND {_LAST_RETENTION_DAY} THEN 1::BIGINT << later END) AS days_after,
                bit_or(CASE WHEN later BETWEEN {-PAST_DAYS} AND -1 THEN 1::BIGINT << (-later - 1) END) AS days_before,
                min(CASE WHEN later > 0 THEN later END) AS days_to_return,
                min(CASE WHEN later < 0 THEN -later END) AS silence,
                min(CASE WHEN later = 0 AND is_session AND last_time >= exposed THEN first_time END) AS first_play
            FROM (SELECT *, day - exposed_day AS later FROM parts JOIN exposures USING (player))
            GROUP BY player
        ),
        starts AS (
            SELECT player, first_time, day, 1 AS number FROM ({session_starts_sql(nearby, game)})
            {folded if baseline else ""}
        ),
        session_counts AS (
            SELECT player,
                sum(CASE WHEN follows AND later < {windows.play} THEN number END) AS sessions,
                min(CASE WHEN follows THEN first_time END) AS first_start,
                sum(CASE WHEN later BETWEEN -7 AND -1 THEN number END) AS sessions_in_week,
                sum(CASE WHEN later BETWEEN {-PAST_DAYS} AND -1 THEN number END) AS sessions_in_month
            FROM (
                SELECT *, day - exposed_day AS later, later >= 0 AND coalesce(first_time >= exposed, true) AS follows
                FROM starts JOIN exposures USING (player)
            )
            GROUP BY player
        ),
        spending AS (
            SELECT player,
                sum(CASE WHEN follows AND later < {windows.money} THEN millionths END) AS window_value,
                bool_or(follows AND later < {windows.money} AND millionths > 0) AS paid,
                bool_or(NOT follows AND millionths > 0) AS paid_before,
                sum(CASE WHEN later BETWEEN {-PAST_DAYS} AND -1 THEN millionths END) AS recent_value
            FROM (
                SELECT *, day - exposed_day AS later, later >= 0 AND (time >= exposed OR {is_in_baseline}) AS follows
                FROM amounts JOIN exposures USING (player)
            )
            GROUP BY player
        )
        SELECT code, coalesce(exposed_day, {_NO_DAY})::BIGINT AS day, first_played IS NOT NULL AS seen,
            joined IS NOT NULL AS has_install_date, switched, undated, veteran,
            greatest(exposed_day - first_played, 0)::BIGINT AS age,
            coalesce(silence, 0)::BIGINT AS silence,
            coalesce(days_before, 0) AS days_before,
            coalesce(sessions_in_week, 0)::BIGINT AS sessions_in_week,
            coalesce(sessions_in_month, 0)::BIGINT AS sessions_in_month,
            coalesce(recent_value, 0)::DOUBLE / {MILLION} AS recent_value,
            coalesce(paid_before OR (paid_long_ago AND first_played < exposed_day), false) AS paid_before,
            coalesce(days_after, 0) AS days_after,
            coalesce(days_to_return, 0)::BIGINT AS days_to_return,
            -- A session that was under way at exposure counts too, whichever of its events carried the arm.
            coalesce(sessions, 0)::BIGINT
                + coalesce(first_play < coalesce(first_start, first_play + 1), false)::BIGINT AS sessions,
            coalesce(window_value, 0)::DOUBLE / {MILLION} AS value,
            coalesce(paid, false) AS paid
            {activations}
        FROM exposures JOIN first_values USING (value)
        LEFT JOIN days USING (player) LEFT JOIN session_counts USING (player) LEFT JOIN spending USING (player)
        ORDER BY player
    """


def _with_all_days(players: Exposed, today: int) -> Exposed:
    """Give a day of exposure to the players whom only a table with no dates knows, so that they can be counted.

    They are spread over the same days as all the others, and so become measurable at the same pace.
    """
    unknown = players.day == _NO_DAY
    if not unknown.any():
        return players
    days, known = players.day.copy(), np.sort(players.day[~unknown])
    rows = np.flatnonzero(unknown)
    rows = rows[np.argsort(players.code[rows], kind="stable")]
    # Multiples of the golden ratio fall evenly over the unit interval, and so does every run of them.
    places = np.arange(1, len(rows) + 1) * (np.sqrt(5) - 1) / 2 % 1
    days[rows] = known[(places * len(known)).astype(np.int64)] if len(known) else today
    return replace(players, day=days)
