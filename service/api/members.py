"""The members of a campaign or a trigger, as a reply."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

from fastapi import Response

from consumers.messaging.enrolment import members
from consumers.models.selection import CHUNK
from consumers.players.player import Player
from consumers.store.experiments import Entrant
from consumers.store.namespace import Store
from schemas.campaign import Group
from service.api.replies import PlayersFormat, csv_reply, json_reply, lines_reply
from service.reports.tables import CsvRows, reasons_cell

if TYPE_CHECKING:
    from consumers.archive import Archive

MoreColumns = Callable[[list[Entrant]], Mapping[str, Sequence[object]]]

_COLUMNS = ("player_id", "risk", "value", "value_at_risk", "sessions")


def members_reply(
    store: Store, archive: "Archive", name: str, group: Group, form: PlayersFormat, extra: MoreColumns = lambda _: {}
) -> Response:
    found = _described(members(store, archive, name, group), extra)
    if form == "json":
        return json_reply({"players": list(found)})
    file = f"{name.rpartition('/')[2]}-{group}"
    if form == "jsonl":
        return lines_reply(found, file)
    return csv_reply(_rows(found, store.game.segments, list(extra([]))), file)


def _described(found: Iterator[tuple[Entrant, Player]], extra: MoreColumns) -> Iterator[dict[str, Any]]:
    while chunk := list(islice(found, CHUNK)):
        more = extra([entrant for entrant, _ in chunk])
        for at, (entrant, player) in enumerate(chunk):
            yield {
                "player_id": player.id,
                "risk": entrant.risk,
                "young": entrant.young,
                "value": entrant.value,
                "value_at_risk": entrant.value_at_risk,
                "sessions": entrant.sessions or None,
                "segments": entrant.segments,
                "reasons": entrant.reasons,
                **{column: cells[at] for column, cells in more.items()},
            }


def _rows(found: Iterator[dict[str, Any]], segments: Sequence[str], more: list[str]) -> CsvRows:
    taken = {*_COLUMNS, "reasons", *more}
    # A segment that is named "young" had its column before the flag did, and keeps it.
    flag = "risk_young" if "young" in segments else "young"
    yield *_COLUMNS, *(f"segment_{name}" if name in taken else name for name in segments), "reasons", *more, flag
    for each in found:
        values = (each["segments"].get(name) for name in segments)
        yield *map(each.get, _COLUMNS), *values, reasons_cell(each["reasons"]), *map(each.get, more), each["young"]
