"""The views that `onemore sql` offers, and the running of an analyst's query over them.

They are a public interface, unlike those of `views.py`: they have ids for keys, timestamps for microseconds, and the
definition's own names.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import duckdb

from consumers.archive.engine import MEMORY_LIMIT, identifier, quoted
from consumers.history import History
from consumers.history.parts import names_not_play
from consumers.players.valuation import MILLION
from schemas.errors import BadInput, TooCostly
from schemas.events import TWIN_PREFIX
from schemas.times import SECOND

VIEWS = ("events", "sessions", "players", "payments")
_SENT = "memory.main.events"
"""The archive's own view, which the temporary one of the same name hides."""
_NUMBERS = ("tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double", "decimal")
_ROWS_AT_ONCE = 10_000


@contextmanager
def run_query(history: History, query: str) -> Iterator[duckdb.DuckDBPyRelation]:
    """Give the result of one SELECT, to be read inside the block. Raises BadInput for a wrong query."""
    _create_views(history)
    try:
        statements = history.db.extract_statements(query)
        if [each.type for each in statements] != [duckdb.StatementType.SELECT]:
            refusal = f"Give one SELECT statement, which may read the views {', '.join(VIEWS)}. It only reads."
            # DuckDB finds a pivot's columns by creating a type, unless the query lists them.
            advice = ["A PIVOT must list its values, as in ON name IN ('a', 'b')."] * ("pivot" in query.lower())
            raise BadInput(refusal, *advice)
        yield history.db.sql(query)
    except duckdb.OutOfMemoryException:
        raise TooCostly(
            f"The query needs more than its {MEMORY_LIMIT} of memory, or has filled TMPDIR. Narrow it by `time`, or "
            "avoid aggregates such as list() and median(), which cannot spill to disk."
        ) from None
    except duckdb.Error as error:
        if history.reading.tables[0].storage.location in str(error):
            raise  # A file of the archive is at fault, which the reading explains.
        advice = [f"The views are {', '.join(VIEWS)}."] * isinstance(error, duckdb.CatalogException)
        raise BadInput(*filter(None, str(error).splitlines()), *advice) from None


def text_rows(history: History, result: duckdb.DuckDBPyRelation) -> Iterator[Sequence[object]]:
    """Yield the header, and then each row with its numbers as numbers and all else as text. Times are in RFC 3339."""
    cells = []
    for place, kind in enumerate(result.types, 1):
        if kind.id == "timestamp with time zone":
            cells.append(f"replace(replace(#{place}::VARCHAR, ' ', 'T'), '+00', 'Z')")
        else:
            cells.append(f"#{place}" if kind.id in _NUMBERS else f"#{place}::VARCHAR")
    shown = history.db.execute(result.project(", ".join(cells)).sql_query())
    rows = shown.fetchmany(_ROWS_AT_ONCE)  # A query that fails at once then prints no header.
    yield result.columns
    while rows:
        yield from rows
        rows = shown.fetchmany(_ROWS_AT_ONCE)


def _create_views(history: History) -> None:
    db, game = history.db, history.game
    db.execute("SET VARIABLE not_play = ?::VARCHAR[]", [names_not_play(db, game, "events")])
    db.execute("ALTER VIEW sessions RENAME TO keyed_sessions; ALTER VIEW players RENAME TO keyed_players")

    def date(day: str) -> str:
        return f"DATE '1970-01-01' + {day}"

    own_columns = [f"segment_{at} AS {identifier(f'segment_{name}')}" for at, name in enumerate(game.segments)]
    own_columns += [
        f"make_timestamptz(reached_{at}) AS {identifier(f'activation_{name}')}"
        for at, name in enumerate(game.activations)
    ]
    views = {
        # One row for each key, with the id that answers give for it.
        "player_ids": f"""
            SELECT player, min(id) AS known_as FROM (
                SELECT DISTINCT player_key AS player, player_id AS id FROM {_SENT} WHERE player_key IS NOT NULL
                UNION ALL
                SELECT unnest([guest_key, twin_key]), unnest([guest_id, {quoted(TWIN_PREFIX)} || guest_id])
                FROM (SELECT DISTINCT guest_key, twin_key, guest_id FROM {_SENT} WHERE guest_key IS NOT NULL)
            ) GROUP BY player""",
        "events": f"""
            SELECT known_as AS player_id, name, time, {date(history.day_sql("epoch_us(time)"))} AS day, id, type,
                type IN ('event', 'session') AND play AND NOT list_contains(getvariable('not_play'), name) AS play,
                duration, properties, events, player_id AS sent_player_id, guest_id
            FROM ({history.resolved(_SENT, "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)")})
            LEFT JOIN player_ids USING (player)""",
        "sessions": f"""
            SELECT known_as AS player_id, make_timestamptz(start_time) AS start_time,
                make_timestamptz(last_time) AS end_time, {date("day")} AS day,
                (last_time - keyed_sessions.start_time) / {SECOND} AS duration, size AS events
            FROM keyed_sessions LEFT JOIN player_ids USING (player)""",
        "payments": f"""
            SELECT known_as AS player_id, make_timestamptz(time) AS time, {date("day")} AS day,
                millionths::DECIMAL(30, 0) * {1 / MILLION:f} AS amount
            FROM amounts LEFT JOIN player_ids USING (player)""",
        "players": f"""
            WITH played AS (
                SELECT player, count(*) AS sessions FROM session_starts GROUP BY player
            ), paid AS (
                SELECT player, sum(millionths)::DECIMAL(30, 0) * {1 / MILLION:f} AS revenue FROM amounts GROUP BY player
            )
            SELECT known_as AS player_id, {date("beginnings.first_day")} AS first_day, is_veteran,
                make_timestamptz(first_seen) AS first_seen, make_timestamptz(last_seen) AS last_seen,
                make_timestamptz(finished_at) AS finished_at, coalesce(sessions, 0) AS sessions,
                coalesce(events, 0) AS events, {"coalesce(revenue, 0)" if game.value else "NULL::DOUBLE"} AS revenue
                {"".join(f", {column}" for column in own_columns)}
            FROM beginnings LEFT JOIN keyed_players USING (player) LEFT JOIN player_ids USING (player)
            LEFT JOIN played USING (player) LEFT JOIN paid USING (player)""",
    }
    for name, query in views.items():
        db.execute(f"CREATE TEMP VIEW {name} AS {query}")
