"""Reads the campaigns, triggers, members and messages of formats 1 and 2, which were kept only in Redis."""

import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from consumers.log.partitioning import digest_in
from consumers.messaging.ledger import Change
from consumers.migrations.old_store import OldStore
from consumers.store.experiments import Enrolment, Entrant, Experiment, StoredCampaign, StoredTrigger
from consumers.store.outbox import ALARMS, Announcement, DeliveryLog, Ended, QueuedMessage, Report
from schemas.campaign import Campaign
from schemas.times import HOUR, format_time, parse_time

_MEMBER = struct.Struct("<H12s")
"""Format 1 kept each group of a campaign as one string of these: a shard and a digest."""
_WINDOW = struct.Struct("<qq?")
"""Format 2 kept each member's latest window: when it opens, when it closes, and whether they are treated."""


class _Batch(Struct, array_like=True):
    opens: int
    closes: int
    made: int
    entrants: bytes


class _Outcome(Struct, array_like=True):
    account: bytes
    treated: bool
    risk: float | None
    sessions: int
    segments: dict[str, str]
    returned: bool
    value: float | None
    unseen: float = 0.0


def read_experiments(old: OldStore) -> Change:
    """Return all of them as one change to an empty ledger."""
    saved: list[Experiment] = []
    enrolments: list[Enrolment] = []
    for stored in _read(old, "HVALS", "campaigns"):
        campaign, members = _campaign(old, Campaign.model_validate_json(stored))
        saved.append(StoredCampaign(campaign=campaign))
        enrolments += members

    outboxes, entries = [ALARMS], _read(old, "HGETALL", "trigger_entries")
    for trigger_id, stored in _read(old, "HGETALL", "triggers").items():
        name = f"trigger/{trigger_id.decode()}"
        members = list(_members(old, name))
        members += _later_windows(old, name, members)
        added = {
            "counts": msgspec.json.decode(entries.get(trigger_id, b"{}")),
            "closes": max((each.closes for each in members), default=0),
        }
        saved.append(StoredTrigger.model_validate_json(msgspec.json.encode(msgspec.json.decode(stored) | added)))
        enrolments += members
        outboxes.append(name)

    announced = _read(old, "GET", "announced")
    return Change(
        saved=saved,
        enrolments=enrolments,
        queued={name: _queued(old, name) for name in outboxes},
        delivered={name: _deliveries(old, name) for name in outboxes},
        announced=msgspec.msgpack.decode(announced, type=list[Announcement]) if announced else None,
    )


def _read(old: OldStore, command: str, key: str, *arguments: int) -> Any:
    return old.server.call(command, f"{old.game_prefix}{{c}}:{key}", *arguments)


def _campaign(old: OldStore, campaign: Campaign) -> tuple[Campaign, list[Enrolment]]:
    members = list(_members(old, campaign.id))
    of_format_1 = [
        Entrant(shard, player, group == "treated")
        for group in ("treated", "holdout")
        for shard, player in _MEMBER.iter_unpack(_read(old, "GET", f"{group}:{campaign.id}") or b"")
    ]
    opens, closes, made = map(parse_time, (campaign.starts, campaign.ends, campaign.created_at))
    if of_format_1:
        members = [Enrolment(campaign.id, opens, closes, made, of_format_1)]
        if campaign.lift:
            verdict = "better" if campaign.lift.low > 0 else "worse" if campaign.lift.high < 0 else "unclear"
            campaign = campaign.model_copy(update={"verdict": verdict})
    if campaign.status == "final" or not _was_skipped(old, opens, closes, made):
        return campaign, members

    closes = made + campaign.plan.window
    message = f"It is too early to tell: the window stays open until the game's clock reaches {format_time(closes)}."
    moved = campaign.model_copy(update={"starts": campaign.created_at, "ends": format_time(closes), "message": message})
    return moved, [each._replace(opens=made, closes=closes) for each in members]


def _was_skipped(old: OldStore, opens: int, closes: int, made: int) -> bool:
    """Say whether a window opened before its campaign was made, as in release 1.0, and the clock jumped over it."""
    hours = {hour for shard in old.shards.values() for hour in shard.hours}
    is_known = min(hours, default=0) * HOUR <= opens  # Only the latest hours with play were kept.
    has_play = any(opens < hour * HOUR < closes for hour in hours)
    return is_known and not has_play and opens < made and max(made, closes) <= old.timeline().game_clock()


def _members(old: OldStore, name: str) -> Iterator[Enrolment]:
    """Yield an experiment's first entries, with the outcomes that were final."""
    outcomes = {
        outcome.account: outcome
        for packed in _read(old, "LRANGE", f"experiment:{name}:outcomes", 0, -1)
        for outcome in msgspec.msgpack.decode(zlib.decompress(packed), type=list[_Outcome])
    }
    measurement = _read(old, "GET", f"experiment:{name}:measurement")
    final_batches = msgspec.msgpack.decode(measurement).get("final", 0) if measurement else 0
    for number, stored in enumerate(_read(old, "LRANGE", f"experiment:{name}:entries", 0, -1)):
        batch = msgspec.msgpack.decode(stored, type=_Batch)
        entrants = msgspec.msgpack.decode(zlib.decompress(batch.entrants), type=list[Entrant])
        for entrant in entrants if number < final_batches else ():
            outcome = outcomes.get(entrant.player)
            if outcome is None and (alias := old.player(entrant.shard, entrant.player)):
                outcome = outcomes.get(digest_in(alias.account))
            if outcome:
                entrant.settled = outcome.returned, outcome.value, outcome.unseen
        yield Enrolment(name, batch.opens, batch.closes, batch.made, entrants)


def _later_windows(old: OldStore, name: str, first: list[Enrolment]) -> list[Enrolment]:
    """Return the latest window of each member who has entered a trigger again."""
    first_opened = {entrant.player: each.opens for each in first for entrant in each.entrants}
    repeats: defaultdict[tuple[int, int], list[Entrant]] = defaultdict(list)
    for player, stored in _read(old, "HGETALL", f"experiment:{name}:windows").items():
        opens, closes, treated = _WINDOW.unpack(stored)
        if opens != first_opened.get(player):
            repeats[opens, closes].append(Entrant(0, player, treated, repeat=True))
    return [Enrolment(name, opens, closes, opens, entrants) for (opens, closes), entrants in sorted(repeats.items())]


def _queued(old: OldStore, outbox: str) -> list[QueuedMessage]:
    stored = _read(old, "HVALS", f"outbox:{outbox}:messages")
    return [msgspec.msgpack.decode(message, type=QueuedMessage) for message in stored]


def _deliveries(old: OldStore, outbox: str) -> DeliveryLog:
    statuses, counts = (_read(old, "HGETALL", f"outbox:{outbox}:{key}") for key in ("statuses", "counts"))
    recent = _read(old, "LRANGE", f"outbox:{outbox}:recent", 0, -1)
    return DeliveryLog(
        [Ended(key.hex(), status.decode(), 0, (0, key)) for key, status in statuses.items() if status != b"pending"],
        {name.decode(): value.decode() for name, value in counts.items()},
        [msgspec.msgpack.decode(report, type=Report) for report in recent],
    )
