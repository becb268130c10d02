"""The archive's table of what was spent to acquire players, and which of its labels the players have.

It holds no player's data and does not depend on the definition: currencies are converted, and labels are matched, when
a question is asked.
"""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from consumers.archive import Archive, Conflict
from consumers.archive.engine import Connection, load
from consumers.history import History
from consumers.history.choice import may_have_sql
from consumers.history.names import property_names
from consumers.history.rules import RuleCompiler
from consumers.models.revenue.spend import Merged, label_of, merge, plain
from consumers.players.values import usual_label
from schemas import limits
from schemas.errors import BadInput
from schemas.revenue import Spend

_TABLE = "spend"
_COLUMNS = {"day": "DATE", "days": "INTEGER", "labels": "VARCHAR", "currency": "VARCHAR", "cost": "DOUBLE"}
_CHANNELS = ("channel", "source", "network")


def spend_version(archive: Archive) -> int:
    """Return a number that rises with each change to the spend. It is cheap to ask for."""
    table = archive.find_table(_TABLE)
    return table.transactions().get(_TABLE, 0) if table else 0


def read_spend(history: History) -> list[Spend]:
    """Return all the spend that has been imported."""
    history.reading.attach_if_present(_TABLE, _COLUMNS, _TABLE)
    return _entries(history.db)


def store_spend(
    archive: Archive, arriving: Sequence[Spend], is_stray: Callable[[Spend], bool] = lambda _: False
) -> Merged:
    """Merge entries into the table in one commit. Raises BadInput, and then changes nothing."""
    table = archive.table(_TABLE, _COLUMNS, order_by="day")
    while True:
        with archive.read() as reading, suppress(Conflict):
            db, version = reading.db, reading.attach(table, _TABLE).get(_TABLE, 0)
            stored = _entries(db)
            merged = merge(stored, arriving, is_stray)
            if len(merged.entries) > limits.SPEND_ROWS:
                raise BadInput(
                    f"An archive keeps at most {limits.SPEND_ROWS:,} entries of spend. Leave out a fine column."
                )
            if merged.entries != stored:
                relation = _load(db, merged.entries) if merged.entries else None
                table.replace(db, relation, "true", transactions={_TABLE: version + 1}, expect={_TABLE: version})
            return merged


def divided_by(history: History, entries: Iterable[Spend], also: Iterable[str] = ()) -> list[str]:
    """Return the players' properties that columns of the spend are named after, with a likely channel first."""
    columns = {plain(name) for entry in entries for name, _ in entry.labels}
    names = dict.fromkeys([*also, *property_names(history)]) if columns else {}
    found = [name for name in names if plain(name) in columns]
    return sorted(found, key=lambda name: not any(word in name.lower() for word in _CHANNELS))


def values_that_players_have(history: History, entries: Sequence[Spend], name: str) -> dict[str, list[str]]:
    """Return those of the spend's values of a property that some player has had.

    Each key is a value as `plain` text, and leads to the ways in which the players' events spell it.
    """
    labelled = {entry.labels: entry for entry in entries}.values()
    wanted = sorted({plain(label_of(entry, name) or "") for entry in labelled} - {""})
    compiler = RuleCompiler()
    if name in history.game.segments:
        values = f"SELECT DISTINCT segment_{history.game.segments.index(name)} AS value FROM all_parts"
    else:
        label = compiler.label(name)
        events = f"(SELECT player, time, name, properties FROM player_events WHERE {may_have_sql(compiler, [name])})"
        values = f"SELECT DISTINCT {label} AS value FROM ({compiler.rows(events)})"
    compiler.execute(history.db, f"CREATE OR REPLACE TEMP TABLE spent_on AS {values}")
    query = r"""
        SELECT regexp_replace(lower(value), '[\s\pZ_-]+', '', 'g') AS plain, list(value ORDER BY value) FROM spent_on
        WHERE plain IN (SELECT unnest($wanted::VARCHAR[]))
        GROUP BY plain
    """
    return dict(history.db.execute(query, {"wanted": wanted}).fetchall())


def values_for_spend(name: str, values: Iterable[str], spellings: Mapping[str, Sequence[str]]) -> list[str]:
    """Return a filter's values as the players have them, given the result of `values_that_players_have`.

    Spend is matched loosely, and players exactly. A filter in the wrong letter case would therefore set a channel's
    whole cost against nobody's revenue, so it raises BadInput.
    """
    found = []
    for value in values:
        forms = (value, usual_label(value))
        alike = [spelling for form in forms for spelling in spellings.get(plain(form), ())]
        exact = [form for form in forms if form in alike]
        if alike and not exact:
            raise BadInput(f"segment: no player has {name}:{value}. Did you mean {name}:{alike[0]}?")
        found.append(exact[0] if exact else value)
    return found


def _entries(db: Connection) -> list[Spend]:
    rows = db.execute(f"SELECT day - DATE '1970-01-01', days, labels, currency, cost FROM {_TABLE}").fetchall()
    labels = {text: tuple(json.loads(text).items()) for text in {row[2] for row in rows}}
    return sorted(Spend(day, days, labels[text], currency, cost) for day, days, text, currency, cost in rows)


def _load(db: Connection, entries: Sequence[Spend]) -> str:
    columns: dict[str, Sequence[object]] = {
        "day": [entry.day for entry in entries],
        "days": [entry.days for entry in entries],
        "labels": [json.dumps(dict(entry.labels), ensure_ascii=False) for entry in entries],
        "currency": [entry.currency for entry in entries],
        "cost": [repr(entry.cost) for entry in entries],
    }
    load(db, "merged_spend", columns, _COLUMNS | {"day": "INTEGER", "cost": "VARCHAR"})
    return "(SELECT * REPLACE (DATE '1970-01-01' + day AS day) FROM merged_spend)"
