"""Counts the players at each step of `[progress]`, and what became of them."""

from consumers.history import History
from consumers.history.choice import ChosenPlayers
from consumers.history.columns import STEP_FIELDS
from consumers.models.analytics.calendar import churned_by
from consumers.models.analytics.funnel import StepCounts
from consumers.models.analytics.walls import FEWEST
from consumers.players.timeline import WHOLE_GAME, GameTimeline


def count_steps(history: History, chosen: ChosenPlayers, timeline: GameTimeline) -> dict[int, dict[int, StepCounts]]:
    """Return the counts of each step, for the place of each group in the split.

    A row for each player and step would not fit in memory, so a player's steps are kept as bits.
    """
    query = f"""
        -- One row for each player. They have churned if their last session ended by `cutoff`.
        WITH fates AS MATERIALIZED (
            SELECT player, split, {_churned_by_sql(history, timeline)} AS cutoff, finished_at IS NOT NULL AS finished,
                NOT finished AND coalesce(last_end <= cutoff, false) AS churned
            FROM {chosen.split_rows_of("players")}
        ),
        -- One row for each attempt. It is settled if there has been time to churn since the part that holds it.
        tries AS NOT MATERIALIZED (
            SELECT player, split, settled, {STEP_FIELDS} FROM (
                SELECT player, split, churned OR last_time <= cutoff AS settled, unnest(steps) AS attempt
                FROM all_parts JOIN fates USING (player)
            )
        ),
        -- One row for each player and block of 32 steps.
        blocks AS MATERIALIZED (
            SELECT player, split, step >> 5 AS block, max(step) AS last_step,
                bit_or(1::BIGINT << (step & 31)) AS reached,
                bit_or(settled::BIGINT << (step & 31)) AS settled,
                bit_or(completed::BIGINT << (step & 31)) AS won
            FROM tries GROUP BY player, split, block
        ),
        patterns AS (
            SELECT split, block, reached, settled, won, count(*) AS players FROM blocks GROUP BY ALL
        ),
        visitors AS (
            SELECT split, block * 32 + bit AS step, sum(players) AS reached,
                sum(players * (settled >> bit & 1)) AS settled, sum(players * (won >> bit & 1)) AS won
            FROM patterns, range(32) AS bits(bit) WHERE patterns.reached >> bit & 1 = 1 GROUP BY split, step
        ),
        attempts AS (
            SELECT split, step, sum(attempts) AS attempts FROM {chosen.split_rows_of("steps")} GROUP BY split, step
        ),
        -- One row for each player: their furthest step, and whether they completed it.
        furthest AS (
            SELECT player, max(last_step) AS step, arg_max(won >> (last_step & 31) & 1 = 1, last_step) AS won
            FROM blocks GROUP BY player
        ),
        ends AS (
            SELECT split, step, count(*) AS furthest, count_if(finished) AS finished, count_if(churned) AS stopped,
                count_if(won AND churned) AS won_and_stopped
            FROM furthest JOIN fates USING (player) GROUP BY split, step
        )
        SELECT split, step, {", ".join(f"coalesce({field}, 0)" for field in StepCounts._fields)}
        FROM visitors JOIN attempts USING (split, step) LEFT JOIN ends USING (split, step)
    """
    found: dict[int, dict[int, StepCounts]] = {}
    for split, step, *counts in history.db.execute(query).fetchall():
        found.setdefault(split, {})[step] = StepCounts(*counts)
    return found


def last_steps(history: History) -> tuple[int, int]:
    """Return the furthest step that any player has attempted, and the last that is the furthest of `FEWEST` or more."""
    query = f"""
        WITH ends AS (
            SELECT furthest, count(*) AS players FROM (SELECT max(step) AS furthest FROM steps GROUP BY player)
            GROUP BY furthest
        )
        SELECT coalesce(max(furthest), 0), coalesce(max(furthest) FILTER (players >= {FEWEST}), 0) FROM ends
    """
    [(last, common)] = history.db.execute(query).fetchall()
    return last, common


def _churned_by_sql(history: History, timeline: GameTimeline) -> str:
    """Return SQL for the time by which a row of `players` must have stopped playing to have churned by now.

    Silence does not count during a gap, and a gap may cover only one value of a segment. So that time is worked out for
    each set of gaps that covers some player.
    """
    churn_after, db = history.game.churn_after, history.db
    common = [gap for gap in timeline.gaps if gap.segment == WHOLE_GAME]
    partial = [gap for gap in timeline.gaps if gap.segment != WHOLE_GAME]
    if not partial:
        return str(churned_by(timeline.clock, common, churn_after))
    values = sorted({gap.value for gap in partial})
    places = sorted({gap.segment for gap in partial})
    db.execute("SET VARIABLE gap_values = $values", {"values": values})
    # A profile has, for each of those segments, the place of the player's value among `values`, or -1.
    positions = (f"coalesce(list_position(getvariable('gap_values'), segment_{place}) - 1, -1)" for place in places)
    profile = f"[{', '.join(positions)}]"
    cases = []
    for (found,) in db.execute(f"SELECT DISTINCT {profile} FROM players").fetchall():
        held = {(place, values[at]) for place, at in zip(places, found, strict=True) if at >= 0}
        covering = [*common, *(gap for gap in partial if (gap.segment, gap.value) in held)]
        cases.append(f"WHEN {found} THEN {churned_by(timeline.clock, covering, churn_after)}")
    return f"CASE {profile} {' '.join(cases)} END" if cases else "0"
