"""Erases a player under every id. An id's shard erases that one, and then logs an erasure of the next.

An account and a guest who only share a spelling are strangers, so an erasure of one leaves the other whole.
"""

import json
import re
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace
from pydantic_core import from_json

from consumers.log import Entry, LogWriter, OffsetRange, Record, RecordKind
from consumers.log.partitioning import digest_in, shard_at, twin_digest
from consumers.players.links import is_account, linked
from consumers.players.player import Player, SentAs
from consumers.players.rules import Rules
from consumers.store.namespace import Store
from consumers.store.shards import drop_rejections
from consumers.worker.control import ERASED, Erasure, encode, erasure_entry
from consumers.worker.namesakes import Namesakes
from schemas.events import spelling_of


class Target(NamedTuple):
    """Whom an erasure takes, as they were stored before it."""

    player: Player | None
    keys: list[bytes]
    """The digests under which their own records and rejections are filed."""
    is_account: bool

    @classmethod
    def of(cls, erasure: Erasure, plain: Player | None, twin: Player | None) -> "Target":
        key = erasure.player
        if not (erasure.account or is_account(plain)):
            return cls(plain, [key, twin_digest(key)], False)
        return cls(twin, [twin_digest(key)], False) if erasure.guest else cls(plain, [key], True)


def erase(namesakes: Namesakes, erasure: Erasure, rules: Rules) -> Target:
    """Put a tombstone in the player's place. See `links.erased_until` for how the tombstones are read."""
    if erasure.account:
        namesakes.establish_account()
    target = Target.of(erasure, namesakes.plain.player, namesakes.twin.player)
    sent_as = SentAs.GUEST if erasure.guest else SentAs.ACCOUNT if target.is_account else SentAs.UNKNOWN
    for slot in {namesakes.guest, namesakes.twin} if erasure.guest else {namesakes.plain}:
        tombstone = rules.new_player("")
        tombstone.erased = max(erasure.time, slot.player.erased if slot.player else 0)
        tombstone.sent_as = sent_as
        slot.player = tombstone
    return target


def next_erasure(erasure: Erasure, player: Player | None, shards: int) -> Entry | None:
    """Each is a record of its own, so that it holds in a rebuild, which may no longer find the links."""
    account = player.account if player else b""
    done = (*erasure.done, twin_digest(erasure.player) if erasure.guest or account else erasure.player)
    if account and digest_in(account) not in done:
        return erasure_entry(account, Erasure(digest_in(account), erasure.time, erasure.pending, done), shards)
    guests = (*erasure.pending, *(linked(player) if player else ()))
    pending = [each for each in guests if twin_digest(digest_in(each)) not in done]
    if not pending:
        return None
    following = Erasure(digest_in(pending[0]), erasure.time, tuple(pending[1:]), done, guest=True)
    return erasure_entry(pending[0], following, shards)


def remove_from_log(log: LogWriter, store: Store, partition: int, erasure: Record, target: Target) -> None:
    """Redact the player's records from before the erasure's own, and blank their id in those of others."""
    before, player = OffsetRange(0, erasure.offset), target.player
    for key in target.keys:
        log.redact(partition, key, before, encode(replace(ERASED, account=key) if target.is_account else ERASED))
    # What an account's guests handed over or relayed lies in its partition, under their ids.
    for guest in linked(player) if player else ():
        log.redact(partition, twin_digest(digest_in(guest)), before, encode(ERASED))
        # Release 1.1 filed those under the plain spelling. On the guest's own shard, that may be an account's now.
        if store.identity.roles_since and shard_at(guest, store.shards) != partition:
            log.redact(partition, digest_in(guest), before, encode(ERASED))
    if player and player.id:
        _remove_mentions(log, store, spelling_of(player.id), erasure.received, as_guest=not target.is_account)


def _remove_mentions(log: LogWriter, store: Store, player_id: str, until: int, *, as_guest: bool) -> None:
    """Another account that used the same device has sent its id too. Its events stay, with a blank `guest_id`."""
    spellings = {json.dumps(player_id, ensure_ascii=escaped) for escaped in (False, True)}
    drop_rejections(store, lambda kept: kept.received <= until and any(each in kept.text for each in spellings))
    for text in {each.encode() for spelling in spellings for each in (spelling[1:-1], _escaped(spelling[1:-1]))}:
        log.rewrite(text, until, partial(_without, player_id if as_guest else None, text))


def _without(guest_id: str | None, text: bytes, kind: RecordKind, value: bytes) -> bytes:
    """Of the same length, and still JSON. A guest id that is a number of one digit has no room for that, and stays."""
    if kind == "rejection":
        return value.replace(rb"\"%b\"" % text, rb"\"%b\"" % (b" " * len(text)))
    if kind == "event" and guest_id and b'"guest_id"' in value and _guest_of(value) == guest_id:
        as_guest = rb'("guest_id"\s*:\s*)("%b"|%b(?<=\d\d)(?=\s*[,}]))' % (re.escape(text), re.escape(text))
        return re.sub(as_guest, lambda found: found[1] + b'""'.ljust(len(found[2])), value)
    return value


def _guest_of(event: bytes) -> str | None:
    try:
        return str(from_json(event)["guest_id"])
    except (ValueError, KeyError, TypeError):
        return None


def _escaped(text: str) -> str:
    """As it stands in the excerpt that a rejection holds."""
    return json.dumps(text, ensure_ascii=False)[1:-1]
