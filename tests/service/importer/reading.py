"""Reads files of the test's own making, and gives plain results to compare."""

import csv
import io
import json
from types import SimpleNamespace

from consumers.archive import SENT_COLUMNS
from schemas.events import parse_event
from schemas.game import parse_game
from schemas.times import parse_time
from schemas.vendors.messages import PlayerIds
from service.importer.history import read_history

NOW = parse_time("2026-06-01T00:00:00Z")
NOON = parse_time("2026-03-01T12:00:00Z")


def save(folder, content, name="events.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def as_csv(*records, header=str):
    """As a warehouse saves them: objects as JSON, and nothing for what a record lacks."""
    text, columns = io.StringIO(), list(dict.fromkeys(key for record in records for key in record))
    rows = [[json.dumps(v) if isinstance(v, dict | list) else v for v in map(each.get, columns)] for each in records]
    csv.writer(text).writerows([map(header, columns), *rows])
    return text.getvalue()


def sent_form(row):
    """A row of `file_rows` as a producer would have sent it."""
    properties = json.loads(row.properties)
    if row.type == "traits":
        return {"player_id": row.player_id, "time": row.time, "traits": properties}
    sent = PlayerIds(row.player_id, row.guest, row.role).fields() | {"time": row.time}
    if row.type == "link":
        return sent | {"type": "link"}
    optional = {"duration": row.duration, "properties": properties or None, "events": json.loads(row.events or "null")}
    optional["play"] = None if row.play else False
    optional["type"] = "session" if row.type == "session" else None
    return sent | {"name": row.name, "id": row.id} | {key: v for key, v in optional.items() if v is not None}


def read(*paths, toml="", **options):
    """Also holds every reading to the rules that all must keep."""
    with read_history(paths, parse_game(toml), NOW, **options) as history:
        found = history.db.execute("SELECT *, sender AS player_id FROM file_rows ORDER BY time, sender, id")
        columns = [column[0] for column in found.description]
        rows = [SimpleNamespace(**dict(zip(columns, row, strict=True))) for row in found.fetchall()]
        assert history.db.sql("FROM staged").columns == list(SENT_COLUMNS)
        assert history.sessions <= history.events
        rejections = list(history.rejections())
    events = [sent_form(row) for row in rows if row.name is not None]
    traits = [row for row in rows if row.type == "traits"]
    links = [row for row in rows if row.type == "link"]
    assert (history.events, history.traits, history.rejected) == (len(events), len(traits), len(rejections))
    assert history.links == sum(row.file is not None for row in links)
    assert sum(day.events for day in history.days) == len(events)
    played = [event for event in events if event.get("play", True) and history.game.is_play(event["name"])]
    assert len(events) - len(played) == sum(history.not_play.values())
    if not any(row.guest or row.role == "guest" for row in rows):
        assert history.players == len({event["player_id"] for event in played})
    for event in events:
        assert parse_event(json.dumps(event, ensure_ascii=False).encode(), NOW).id
    links += [SimpleNamespace(**vars(row) | {"type": "link"}) for row in traits if row.guest]
    return SimpleNamespace(
        history=history,
        rows=rows,
        events=events,
        played=played,
        traits=list(map(sent_form, traits)),
        links=list(map(sent_form, links)),
        rejections=rejections,
        rejected=[(refusal.line, refusal.code) for refusal in rejections],
        notes=" ".join(history.notes),
    )
