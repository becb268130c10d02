"""Draws a bounded sample of whole players from history files."""

import math
from itertools import chain

from consumers.models.discovery.sample import PlayerSample, build_sample
from service.importer.history import History

_EVENTS = 160_000
_ROWS_PER_PLAYER = 10_000
_FEWEST_PLAYERS = 100

_EVENTS_PER_ROW = """
    SELECT avg(1 + coalesce(json_array_length(decode(inner_events)), 0))
    FROM (FROM parts WHERE name IS NOT NULL LIMIT 500)"""

# The earliest events of one player in so many, and their traits. MD5 picks the same players in every version of DuckDB.
_SAMPLED_ROWS = f"""
    WITH chosen AS (SELECT sender FROM (SELECT DISTINCT sender FROM parts) WHERE md5_number(sender) % $one_in = 0)
    SELECT sender, time, type, name, duration, properties, events, play
    FROM file_rows SEMI JOIN chosen USING (sender)
    WHERE type <> 'link'
    QUALIFY row_number() OVER (PARTITION BY sender ORDER BY time, id) <= {_ROWS_PER_PLAYER}
    ORDER BY time, sender, id"""


def take_sample(history: History) -> PlayerSample:
    db, has_play = history.db, sum(history.not_play.values()) < history.events
    [(events_per_row,)] = db.execute(_EVENTS_PER_ROW).fetchall()
    one_in = max(1, min(math.ceil(history.events * events_per_row / _EVENTS), history.players // _FEWEST_PLAYERS))
    db.execute(_SAMPLED_ROWS, {"one_in": one_in})
    sampled = chain.from_iterable(iter(lambda: db.fetchmany(2048), []))
    return build_sample(sampled, history.game, _ROWS_PER_PLAYER, has_play=has_play)
