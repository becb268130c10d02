"""Turns the players that an old store holds into a baseline, for a log that has lost the events behind them."""

import struct
from collections import Counter
from collections.abc import Iterator
from functools import reduce
from itertools import chain, islice

import msgspec
from msgspec.structs import replace

from consumers.archive import Archive
from consumers.history import History, open_history
from consumers.history.baseline import (
    BaselineHeader,
    BaselinePlayer,
    Label,
    PlayedDay,
    RecentSession,
    Step,
    write_baseline,
)
from consumers.log.partitioning import digest, digest_in, player_key
from consumers.migrations.old_log import OldLog
from consumers.migrations.old_store import OldPlayer, OldStore, unpack_old_player
from consumers.models.learned import Learned
from consumers.players.aggregates import Aggregates, merge
from consumers.players.days import day_of, day_start
from consumers.players.player import Session
from consumers.players.rules import Rules
from schemas.times import HOUR

_PLAYERS_AT_ONCE = 20_000
_DAYS, _VALUES, _STEPS = (struct.Struct(f">H{totals}") for totals in ("I", "q", "I?"))
"""The rows of a `PlayRecord`'s tables: a day and its folded sessions, a day and its value, a step and its attempts."""


def keep_as_baseline(
    archive: Archive, old: OldStore, log: OldLog, positions: dict[int, int], trimmed: set[int]
) -> None:
    """Write the baseline. The archive holds what is left of the log up to `positions`, and nothing later.

    `trimmed` are the partitions that have lost records.
    """
    until = max(shard.played for shard in old.shards.values())
    archived_from = max(min(log.first_play.get(partition, until), until) + 1 for partition in trimmed)
    counted_from = max(shard.counted_from for shard in old.shards.values()) if old.has_play_records else archived_from
    header = BaselineHeader(old.identity.definition, positions, until, archived_from, counted_from)

    learned = old.learned() or Learned(old.timeline())
    for track in learned.state.track.horizons.values():
        # These days waited for the long silences after sessions that are folded now, and would count only returns.
        track.pending = dict.fromkeys(track.pending)

    rules, players = Rules(old.game), _stored_players(old, log)
    if old.has_play_records:
        write_baseline(archive, header, (_row(each, rules, _recorded_days(each)) for each in players), learned)
    else:
        with open_history(archive, old.game) as history:
            write_baseline(archive, header, _with_archived_days(history, players), learned)


def _stored_players(old: OldStore, log: OldLog) -> Iterator[OldPlayer]:
    """Yield each id once. A guest on their way to an account is yielded with their play, and not as an alias."""
    in_flight = {digest_in(guest): unpack_old_player(packed) for guest, packed in log.guests_in_flight.items()}
    seen: set[bytes] = set()
    for _, key, stored in old.players():
        if key not in seen and stored.id and digest(stored.id) == key:
            seen.add(key)
            yield replace(in_flight[key], id=stored.id) if stored.account and key in in_flight else stored


def _recorded_days(player: OldPlayer) -> dict[int, int]:
    return dict(_DAYS.iter_unpack(player.record.days))


def _with_archived_days(history: History, players: Iterator[OldPlayer]) -> Iterator[BaselinePlayer]:
    """Format 1 did not record the days on which a player played, so they come from the events that are left."""
    db = history.db
    db.execute("""
        CREATE TEMP TABLE archived_days AS
        SELECT DISTINCT player, day, NULL::BIGINT AS session_start FROM parts
        UNION ALL SELECT player, day, first_time FROM session_starts
    """)
    while some := list(islice(players, _PLAYERS_AT_ONCE)):
        keys = [player_key(each.id) for each in some]
        history.load("wanted", player=keys, folded_until=[each.past.end for each in some])
        rows = db.execute("""
            SELECT player, day, count(*) FILTER (session_start <= folded_until)
            FROM archived_days JOIN wanted USING (player) GROUP BY player, day
        """).fetchall()
        days: dict[int, dict[int, int]] = {key: {} for key in keys}
        for key, day, sessions in rows:
            days[key][day] = sessions
        yield from (_row(each, history.rules, days[key]) for key, each in zip(keys, some, strict=True))


def _row(player: OldPlayer, rules: Rules, folded_by_day: dict[int, int]) -> BaselinePlayer:
    record, past = player.record, player.past
    early = (msgspec.msgpack.decode(part, type=Aggregates) for part in player.early_aggregates)
    aggregates = reduce(merge, early, player.latest)
    if past.sessions and not past.events:  # Format 1 did not count these.
        past = replace(past, events=max(player.events - sum(session.size for session in player.open), past.size))

    matches = [[reached] if reached else [] for reached in player.reached]
    for threshold, place, times in rules.counted:
        folded, *later = player.progress[place]
        reached = player.reached[threshold]
        matches[threshold] = [reached] * times if reached else [past.end] * folded + later

    compared: list[Label | None] = [None] * len(rules.game.compare)
    for place, time, text in record.firsts:
        compared[place] = Label(time, text)
    days = _played_days(player, rules.timezone, folded_by_day) if player.events else []
    return BaselinePlayer(
        key=player_key(player.id),
        id=player.id,
        since=player.erased + 1,
        excluded=player.excluded,
        events=player.events,
        first_seen=player.first_seen,
        past=past,
        activated_in=player.activated_in,
        matches=matches,
        sums=[max(-(2**62), min(2**62, total)) for total in aggregates.sums],
        peaks=list(aggregates.peaks),
        seen=[list(struct.unpack(f">{len(hashes) // 4}I", hashes)) for hashes in aggregates.seen],
        segments=[Label(time, text) if text else None for time, text in player.segments],
        compared=compared,
        older_value=(player.value.total if player.value else 0) - sum(day.millionths for day in days),
        steps=[Step(*row) for row in _STEPS.iter_unpack(record.steps)],
        days=days,
        recent=[_recent_session(player, session) for session in player.open],
    )


def _played_days(player: OldPlayer, zone: str, folded_by_day: dict[int, int]) -> list[PlayedDay]:
    values = Counter[int](dict(_VALUES.iter_unpack(player.record.values)))
    times = chain([player.first_seen, player.last_seen], *((session.first, session.end) for session in player.open))
    first, last = day_of(player.first_seen, zone), day_of(player.last_seen, zone)
    days = []
    for day in sorted({*folded_by_day, *values, *(day_of(time, zone) for time in times)}):
        if first <= day <= last:
            start = max(day_start(day, zone), player.first_seen)
            if start > player.past.end:  # No folded session reaches this day, so the first play on it is known.
                begun = next((max(each.first, start) for each in player.open if each.end >= start), start)
                start = begun if day_of(begun, zone) == day else start
            time = player.last_seen if day == last else start
            days.append(PlayedDay(day, start, time, folded_by_day.get(day, 0), values[day]))
    return days


def _recent_session(player: OldPlayer, session: Session) -> RecentSession:
    segments = [Label(time, text) if text and time <= session.end else None for time, text in player.segments]
    for place, since, text in player.record.segments:
        if since <= session.end < player.segments[place][0]:
            segments[place] = Label(session.end, text)
    hours = range(session.first // HOUR, session.end // HOUR + 1)
    return RecentSession(
        first_time=session.first,
        last_time=session.end,
        start_time=session.first - session.lead,
        size=session.size,
        names=session.names,
        exit=session.exit,
        tries=session.tries,
        wins=session.wins,
        scores=session.scores,
        score=session.score,
        hour_ends=[min(session.end, (hour + 1) * HOUR - 1) for hour in hours],
        segments=segments,
    )
