"""What history holds and does not count as it was sent: events that are not play, and money that is left out."""

from consumers.history.views import History, payments_sql
from consumers.players.valuation import MILLION
from schemas.game import Game
from schemas.status import LeftOutMoney, Uncounted

_NAMES_SHOWN = 50
_MOST_TOTALS = 200


def find_uncounted(history: History) -> Uncounted:
    """Count the events that are not play by name, and the amounts that are left out by cause."""
    db, value = history.db, history.game.value
    not_play = db.execute(f"""
        SELECT name, count(*) AS events FROM (SELECT unnest(not_play) AS name FROM all_parts)
        GROUP BY name ORDER BY events DESC, name LIMIT {_NAMES_SHOWN}
    """).fetchall()
    if value is None:
        return Uncounted(not_play=dict(not_play))

    totals = db.execute(f"""
        WITH payments AS (
            SELECT coalesce(left_out, if(player IN (SELECT player FROM parts), NULL, 'never_played')) AS cause,
                CASE WHEN left_out IS NULL OR left_out = 'no_rate' THEN nullif(currency, '') END AS stated, millionths
            FROM ({payments_sql("all_parts", history.game)})
        )
        -- One row for each cause and currency. The amounts that count have no cause.
        SELECT cause, stated, count(*) AS amounts, sum(millionths) FROM payments GROUP BY cause, stated
        ORDER BY cause IS NOT DISTINCT FROM 'no_rate', amounts DESC, cause, stated LIMIT {_MOST_TOTALS}
    """).fetchall()
    left_out: dict[tuple[str, str | None], LeftOutMoney] = {}
    for cause, stated, amounts, millionths in totals:
        if cause is None:
            continue
        currency, total = stated if cause == "no_rate" else value.currency, millionths and millionths / MILLION
        if earlier := left_out.get((cause, currency)):
            amounts, total = amounts + earlier.amounts, (total or 0) + (earlier.total or 0)
        left_out[cause, currency] = LeftOutMoney(cause=cause, amounts=amounts, total=total, currency=currency)
    currencies = [stated for cause, stated, _, _ in totals if cause is None and stated]
    currencies.sort(key=lambda each: len(each) != 3)  # Real money comes before a game's own coins, such as GEMS.
    return Uncounted(
        not_play=dict(not_play),
        money=list(left_out.values()),
        mixed_currencies=currencies if value.currency is None and len(currencies) > 1 else [],
        assumed_currency=history.game.assumed_currency,
        no_revenue=not totals and not history.baseline and _has_play(history),
    )


def _has_play(history: History) -> bool:
    return history.db.execute("SELECT 1 FROM parts LIMIT 1").fetchone() is not None


def in_one_currency(history: History) -> Game:
    """Return the definition under which this history's amounts can be added up.

    That is the history's own, unless it names no currency and the amounts have several. Totals are then in the
    commonest, and the amounts in the others are left out and reported.
    """
    game = history.game
    if game.value is None or game.value.currency:
        return game
    return game.assuming_currency(next(iter(find_uncounted(history).mixed_currencies), None))
