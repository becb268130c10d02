"""The views that all questions about history are asked of.

Parts keep each id as it was sent. Links and exclusions are joined in here, so a late login corrects the past without
rewriting it. Times are microseconds, and a `day` is numbered in the game's time zone. In `segment_i` and `compare_i`, i
is the place in the definition's list, and the text is NULL where there is none.

| View | One row is | Columns besides `player` |
|---|---|---|
| `parts` | one id's unbroken play within a day | `day`, `first_time`, `last_time`, `events` and those of `columns.py` |
| `sessions` | a session | `day`, `last_day`, `start_time`, `first_time`, `last_time`, `size` and its signals |
| `session_starts` | a session, at less cost | `day`, `first_time` |
| `players` | a player who has played | `first_seen`, `last_seen`, `last_end`, `finished_at`, `segment_i` and others |
| `amounts` | an amount that counts, in the game's currency | `time`, `day`, `millionths` |
| `beginnings` | a player who has played, or is known to have installed | `first_day`, `first_played`, `is_veteran` |
| `steps` | an attempt at a step | `step`, `attempts`, `completed` |
| `hours` | a part's play within a UTC hour | `hour`, `last_play`, `segment_i` |
| `player_events` | a row of `events`, of any type | those of `events`, with `time` in microseconds |

`player` is the key of the account, or of the id itself if it has none. No view has erased or excluded players.
"""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from consumers.archive import Reading
from consumers.history.baseline import Baseline
from consumers.history.columns import PAYMENT, SIGNALS, STEP_FIELDS, STREAMED, SUMMARY, PartColumns, reached_sql
from consumers.history.days import day_sql
from consumers.history.links import STANDING_LINKS
from consumers.history.parts import PartBuilder
from consumers.players.rules import Rules
from schemas.game import Game
from schemas.times import HOUR

_IDENTITY = f"""
    -- One row is a guest's spelling, with its account if it has one, and whether it is an account's spelling too.
    CREATE TEMP TABLE guests AS
    WITH tombstones AS (
        SELECT key, max(time) AS until FROM erasures GROUP BY key
    ), standing AS (
        -- A guest's first link that no erasure has undone. An account with no event left has no id to go by.
        SELECT twin_key, arg_min(account_key, sequence) AS account_key, max(nullif(guest_key, twin_key)) AS key
        FROM ({STANDING_LINKS}) SEMI JOIN sent_parts ON sent_parts.key = account_key
        GROUP BY twin_key
    ), spellings AS (
        SELECT twin_key, coalesce(seen.key, standing.key) AS key, account_key
        FROM (SELECT DISTINCT key, twin_key FROM sent_parts WHERE twin_key IS NOT NULL) AS seen
        FULL JOIN standing USING (twin_key)
    )
    -- Erasing a spelling that is no account's leaves both tombstones, so a plain one by itself marks an account.
    SELECT spellings.*, spellings.key IS NULL
        OR coalesce(plain.until, 0) > coalesce(twin.until, 0)
        OR spellings.key IN (SELECT key FROM sent_parts WHERE is_account) AS is_twin
    FROM spellings
    LEFT JOIN tombstones AS plain ON plain.key = spellings.key
    LEFT JOIN tombstones AS twin ON twin.key = spellings.twin_key;

    -- One row is a sender whose play belongs to another key than that of its spelling. The sender of a part is the
    -- twin's key if a guest alone sent it, and otherwise the plain key.
    CREATE TEMP TABLE aliases AS
    SELECT twin_key AS sender, coalesce(account_key, twin_key) AS player
    FROM guests WHERE account_key IS NOT NULL OR is_twin
    UNION ALL
    SELECT key, account_key FROM guests WHERE account_key IS NOT NULL AND NOT is_twin
"""
_NO_GUESTS = """
    CREATE TEMP TABLE guests (twin_key BIGINT, key BIGINT, account_key BIGINT, is_twin BOOLEAN);
    CREATE TEMP TABLE aliases (sender BIGINT, player BIGINT)
"""


class History:
    """One version of the archive under one definition. `open_history` makes it, and one thread uses it."""

    def __init__(
        self, reading: Reading, rules: Rules, builder: PartBuilder, sent_parts: str, baseline: Baseline | None = None
    ) -> None:
        self.reading = reading
        self.db = reading.db
        self.progress = reading.progress
        self.rules = rules
        self.game = rules.game
        self.builder = builder
        self.baseline = baseline
        """If there is one, its players are among the parts, which then have the further columns that it describes."""
        self.chosen: tuple[int, int] | None = None
        """The chunk whose parts are in the table `chosen_parts`. See `sessions.select_parts`."""

        self.db.execute(f"CREATE TEMP VIEW sent_parts AS {sent_parts}")
        self.has_aliases = self._create_aliases()
        self._has_exclusions = self._create_exclusions()
        for name, query in self._views().items():
            self.db.execute(f"CREATE TEMP VIEW {name} AS {query}")

    @cached_property
    def has_install_dates(self) -> bool:
        """Say whether `beginnings` can differ from players' first days of play."""
        return bool(self.db.execute("SELECT 1 FROM sent_parts WHERE joined IS NOT NULL LIMIT 1").fetchall())

    def day_sql(self, time: str) -> str:
        """Return SQL for the day of a time in microseconds."""
        return day_sql(time, self.game.timezone)

    def load(self, name: str, **columns: ArrayLike) -> None:
        """Make a temporary table of whole numbers."""
        self.db.register("loading", {column: np.ascontiguousarray(each, np.int64) for column, each in columns.items()})
        self.db.execute(f"CREATE OR REPLACE TEMP TABLE {name} AS FROM loading")
        self.db.unregister("loading")

    def resolved(self, rows: str, key: str, sender: str) -> str:
        """Return a query for these rows with their `player`, and without those of excluded players."""
        query = self._with_player(rows, key, sender)
        return f"FROM ({query}) ANTI JOIN excluded_players USING (player)" if self._has_exclusions else query

    def _with_player(self, rows: str, key: str, sender: str) -> str:
        if not self.has_aliases:
            return f"SELECT {key} AS player, * FROM {rows}"
        return f"""
            SELECT coalesce(aliases.player, {key}) AS player, sent.*
            FROM {rows} AS sent LEFT JOIN aliases ON aliases.sender = {sender}"""

    def _create_aliases(self) -> bool:
        """Create `guests` and `aliases`, and say whether there is an alias. Without one, the views need no join."""
        has_guests = "FROM sent_parts WHERE twin_key IS NOT NULL LIMIT 1"
        if self.reading.last_link or self.db.execute(f"SELECT 1 {has_guests}").fetchall():
            return self.db.execute(_IDENTITY).fetchall() != [(0,)]
        self.db.execute(_NO_GUESTS)
        return False

    def _create_exclusions(self) -> bool:
        """Create `excluded_players`, and say whether it has rows."""
        self.db.execute("CREATE TEMP TABLE excluded_players (player BIGINT)")
        if not self.game.exclude:
            return False
        parts = self._with_player("sent_parts", "key", "coalesce(twin_key, key)")
        found = self.db.execute(f"INSERT INTO excluded_players SELECT DISTINCT player FROM ({parts}) WHERE excluded")
        return found.fetchall() != [(0,)]

    def _views(self) -> dict[str, str]:
        game, layout = self.game, self.builder.layout
        events = "(SELECT * REPLACE (epoch_us(time) AS time) FROM events)"
        segments = "".join(f", segment_{place}" for place in range(len(game.segments)))
        attempts = "unnest(steps)" if game.progress else "unnest([]::BIGINT[])"
        return {
            "player_events": self.resolved(events, "coalesce(player_key, guest_key)", "coalesce(player_key, twin_key)"),
            # It also has the parts that hold only traits, links or events that are not play.
            "all_parts": self.resolved("sent_parts", "key", "coalesce(twin_key, key)"),
            "parts": f"SELECT *, kind <= {SUMMARY} AS is_session FROM all_parts WHERE kind <= {STREAMED}",
            "sessions": sessions_sql("all_parts", game, layout),
            "session_starts": session_starts_sql("parts", game),
            "players": _players_sql(game, layout, has_baseline=bool(self.baseline)),
            "beginnings": _beginnings_sql(game),
            "amounts": amounts_sql("all_parts", game),
            "steps": f"SELECT player, {STEP_FIELDS} FROM (SELECT player, {attempts} AS attempt FROM all_parts)",
            "hours": f"""
                SELECT player, last_play // {HOUR} AS hour, last_play {segments}
                FROM (SELECT player, unnest(hour_ends) AS last_play {segments} FROM all_parts)""",
        }


def sessions_sql(parts: str, game: Game, layout: PartColumns) -> str:
    """Return a query with one row for each session of these parts."""
    if game.by_summaries:
        columns = f"player, first_time, last_time, start_time, day, day AS last_day, {', '.join(SIGNALS)}"
        return f"SELECT {columns} FROM {parts} WHERE kind = {SUMMARY}"
    merged = layout.merged_sql("first_time", "last_time", "start_time", *SIGNALS)
    return f"""
        WITH marked AS (
            -- A part begins a session if every part that began before it had ended more than a gap earlier.
            SELECT *, start_time - max(last_time) OVER earlier > {game.sessions.gap} AS follows_gap
            FROM {parts} WHERE kind <= {SUMMARY}
            WINDOW earlier AS (PARTITION BY player ORDER BY start_time ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
        ), numbered AS (
            -- The frame is a range, so that parts which began together get one number in whatever order they come.
            SELECT *, count(CASE WHEN follows_gap THEN 1 END) OVER (PARTITION BY player ORDER BY start_time) AS session
            FROM marked
        ), merged AS (
            SELECT player, min(day) AS day, max(day) AS last_day, {merged} FROM numbered GROUP BY player, session
        )
        SELECT player, first_time, last_time, start_time, day, last_day,
            {", ".join(f"{signal}::BIGINT AS {signal}" for signal in SIGNALS)}
        FROM merged"""


def payments_sql(parts: str, game: Game) -> str:
    """Return a query with one row for each amount of these parts. `left_out` is NULL for those that count."""
    amounts = "amounts" if game.value else f"[]::{PAYMENT}[]"
    sent = f"SELECT player, day, unnest({amounts}, recursive := true) FROM {parts}"
    if not (game.value and game.value.transaction):
        return sent
    # The earliest copy of a transaction counts. A refund is no copy of its purchase: see `transaction_key`.
    return f"""
        SELECT * REPLACE (
            CASE WHEN left_out IS NULL AND transaction IS NOT NULL AND row_number() OVER copies > 1 THEN 'duplicate'
            ELSE left_out END AS left_out
        )
        FROM ({sent})
        WINDOW copies AS (PARTITION BY player, transaction, least(millionths, 0), left_out ORDER BY time, millionths)"""


def amounts_sql(parts: str, game: Game) -> str:
    """Return a query with one row for each amount of these parts that counts."""
    return f"SELECT player, time, day, millionths FROM ({payments_sql(parts, game)}) WHERE left_out IS NULL"


def _beginnings_sql(game: Game) -> str:
    """Return a query for when each player began: on their install date or their first day of play,
    if that is earlier.
    """
    return f"""
        WITH firsts AS (
            SELECT player, min(CASE WHEN kind <= {STREAMED} THEN day END) AS first_played, min(joined) AS joined
            FROM all_parts GROUP BY player
        )
        SELECT player, least(first_played, {day_sql("joined", game.timezone)}) AS first_day, first_played,
            coalesce(first_day < min(first_played) OVER (), false) AS is_veteran
        FROM firsts WHERE coalesce(first_played, joined) IS NOT NULL"""


def session_starts_sql(parts: str, game: Game) -> str:
    """Return a query for the first part of each session, which needs one sort and no grouping."""
    if game.by_summaries:
        return f"SELECT player, first_time, day FROM {parts} WHERE is_session"
    return f"""
        SELECT player, first_time, day FROM {parts} WHERE is_session
        WINDOW in_order AS (PARTITION BY player ORDER BY first_time)
        QUALIFY coalesce(
            min(start_time) OVER (in_order ROWS BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)
                - max(last_time) OVER (in_order ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
                > {game.sessions.gap},
            true
        )"""


def _players_sql(game: Game, layout: PartColumns, *, has_baseline: bool) -> str:
    def over_play(aggregate: str, column: str, last_kind: int = STREAMED) -> str:
        return f"{aggregate}(CASE WHEN kind <= {last_kind} THEN {column} END)"

    def reached(place: int) -> str:
        return reached_sql(game, place, layout.columns[f"earliest_{place}"].of_parts)

    nodes = len(game.activations)
    columns = [
        f"{over_play('min', 'first_time')} AS first_seen",
        f"{over_play('max', 'last_time')} AS last_seen",
        f"{over_play('min', 'day')} AS first_day",
        f"{over_play('max', 'day')} AS last_day",
        "sum(events)::BIGINT AS events",
        f"greatest({over_play('max', 'last_time', SUMMARY)}{', max(folded_end)' * has_baseline}) AS last_end",
        f"{reached(nodes) if game.finished else 'NULL::BIGINT'} AS finished_at",
        *(f"{reached(node)} AS reached_{node}" for node in range(nodes)),
        *(layout.merged_sql(name) for name in layout.named("segment_", "compare_")),
    ]
    return f"SELECT player, {', '.join(columns)} FROM all_parts GROUP BY player HAVING min(kind) <= {STREAMED}"
