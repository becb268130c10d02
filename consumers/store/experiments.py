"""Redis's copy of the experiments, which are campaigns and triggers, and of their members' windows.

The archive has the record, and only `consumers.messaging.ledger` writes this copy. It belongs to no generation.
Members are named by digest, so that erasing a player takes the id out of every experiment.
"""

import hashlib
import secrets
import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct
from pydantic import Field

from consumers.log.partitioning import digest, digest_in, twin_digest
from consumers.players.links import LinkState, is_account, linked
from consumers.players.player import Player
from consumers.players.timeline import NEVER
from consumers.store.fence import Conflict, split, swap
from consumers.store.lease import SECONDS
from consumers.store.namespace import Store, StoreLost
from consumers.store.players import PlayerKey, read_accounts, read_stored
from consumers.store.server import Command
from schemas import limits
from schemas.answers import Reason
from schemas.campaign import Campaign, CampaignPlan, Results
from schemas.events import TWIN_PREFIX
from schemas.responses import ResponseModel
from schemas.times import parse_time
from schemas.trigger import TriggerPlan

_READ_AT_ONCE = 16
_WINDOW = struct.Struct("<qq?")
"""The name of the variant, if there is one, follows these fields."""
_READ_IF_WHOLE = """
if string.sub(redis.call('GET', KEYS[1]) or '?', 1, 1) == '?' then return {} end
return {redis.call(ARGV[1], KEYS[2], unpack(ARGV, 2))}"""
_SAVE_IF_RUNNING = """#!lua
if redis.call('ZSCORE', KEYS[1], ARGV[1]) then redis.call('HSET', KEYS[2], ARGV[1], ARGV[2]) end"""


class StoredCampaign(ResponseModel):
    """An experiment that enrolled its members once."""

    campaign: Campaign
    """The campaign as it was made, until it has its final result."""

    @property
    def name(self) -> str:
        return self.campaign.id

    @property
    def plan(self) -> CampaignPlan:
        return self.campaign.plan

    @property
    def created(self) -> int:
        return parse_time(self.campaign.created_at)

    @property
    def closes(self) -> int:
        return parse_time(self.campaign.ends)

    @property
    def is_running(self) -> bool:
        return self.campaign.status != "final"


class EntryCounts(ResponseModel):
    treated: int = 0
    """This and the next count first entries."""
    holdout: int = 0
    day: int = 0
    """The latest day with an entry, in the game's time zone."""
    that_day: int = 0
    variants: dict[str, int] = Field(default_factory=dict)
    """First entries, by variant."""

    def on(self, day: int) -> int:
        return self.that_day if day == self.day else 0


class StoredTrigger(ResponseModel):
    """An experiment that enrols its members continuously."""

    plan: TriggerPlan
    created: int
    key: str
    """The key of the hashes that give groups, variants and message ids."""
    paused: bool = False
    counts: EntryCounts = EntryCounts()
    closes: int = 0
    """The end of its latest window."""

    @property
    def name(self) -> str:
        """Return the name of both the experiment and its outbox."""
        return f"trigger/{self.plan.id}"

    @property
    def is_running(self) -> bool:
        return True

    def treats(self, player: bytes) -> bool:
        return int.from_bytes(self._hash(b"group", player)) >= self.plan.holdout * 2**128

    def message_id(self, player: bytes, session_start: int) -> str:
        return "msg_" + self._hash(b"message", player + session_start.to_bytes(8)).hex()

    def _hash(self, purpose: bytes, data: bytes) -> bytes:
        return hashlib.blake2b(data, digest_size=16, key=self.key.encode(), person=purpose).digest()


Experiment = StoredCampaign | StoredTrigger


class Entrant(Struct, array_like=True, gc=False):
    """A player as they entered. This is a stored format, so a new field goes at the end and has a default."""

    shard: int
    player: bytes
    treated: bool
    risk: float | None = None
    value: float | None = None
    sessions: int = 0
    segments: dict[str, str] = msgspec.field(default_factory=dict)
    reasons: list[Reason] = msgspec.field(default_factory=list)
    repeat: bool = False
    """They have entered before. That opens a window, but only the first entry is listed and measured."""
    guest: bool = False
    """They were a guest under the plain id, which an account with the same spelling may take from them later."""
    settled: tuple[bool, float | None, float] | None = None
    """An outcome that an upgrade brought along: whether they returned, their value, and the share that gaps hid."""
    last_seen: int = 0
    young: bool | None = None
    """Their risk came from a young model. It is None for an entry from before this was recorded."""
    variant: str | None = None
    pay_probability: float | None = None
    expected_value: float | None = None

    @property
    def member(self) -> bytes:
        """Return the digest that goes on naming this player, whoever takes their spelling."""
        return twin_digest(self.player) if self.guest else self.player

    @property
    def value_at_risk(self) -> float | None:
        return None if self.risk is None or self.value is None else round(self.risk * self.value, 6)


class Enrolment(NamedTuple):
    """Players who entered an experiment together."""

    name: str
    opens: int
    closes: int
    made: int
    """The wall-clock time of the entry. A player who has been erased since is no member, even if they came back."""
    entrants: Sequence[Entrant]


class Window(NamedTuple):
    opens: int
    closes: int
    treated: bool
    variant: str | None = None


class Measurement(ResponseModel):
    """An experiment's latest results. They follow from the archive, so only Redis keeps them."""

    created: int
    """It tells the experiment from an earlier one of the same name."""
    inputs: str
    """A hash of what the results depend on, apart from the watermark."""
    next_closing: int = NEVER
    """When the watermark will bring in more members."""
    results: Results | None
    withheld_in: int = 0
    """The generation in which a campaign would have become final, had its lift not been withheld."""


class DispatcherStatus(Struct):
    destinations: list[str]
    hold: str | None


class Cache:
    """Writes the copy, on top of the state that it had when this was made. Every write raises Conflict otherwise.

    The stamp names the archive's commit that the copy equals, and ends in a random token. All of these keys share a
    hash tag, so Redis loses the stamp, or takes it back, whenever it loses any write to them.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stamp: bytes = store.server.call("GET", store.keys.ledger) or b""

    @property
    def version(self) -> str:
        return self._stamp.decode().rpartition(" ")[0]

    def check(self) -> None:
        if self._store.server.call("GET", self._store.keys.ledger) != self._stamp:
            raise Conflict

    def clear(self) -> None:
        """Delete the copy. Readers are refused until it is stamped again."""
        self.stamp("?")
        keys = self._store.keys
        found = set(self._store.server.scan(keys.messaging + "*")) - {keys.ledger.encode()}
        self.write(split(["UNLINK"], list(found)))

    def write(self, commands: Iterable[Command]) -> None:
        """Run the commands one by one, so that Redis can answer others in between."""
        for command in commands:
            self._swap(self._stamp, [command])

    def stamp(self, version: str) -> None:
        self._swap(f"{version} {secrets.token_hex(8)}".encode(), [])

    def _swap(self, stamp: bytes, commands: Sequence[Command]) -> None:
        if not swap(self._store.server, self._store.keys.ledger, self._stamp, stamp, commands):
            raise Conflict
        self._stamp = stamp


def saving(store: Store, experiment: Experiment) -> Iterator[Command]:
    yield "HSET", _hash_of(store, experiment), experiment.name, experiment.model_dump_json()
    if experiment.is_running:
        yield "ZADD", store.keys.running, experiment.closes, experiment.name
    else:
        yield from _closing(store, experiment.name)


def deleting(store: Store, experiment: Experiment) -> Iterator[Command]:
    yield "HDEL", _hash_of(store, experiment), experiment.name
    yield from _closing(store, experiment.name)


def opening_windows(
    store: Store, name: str, members: Iterable[tuple[bytes, int, int, bool, str | None]]
) -> Iterator[Command]:
    """Return the commands that store these members' windows.

    Each member is a digest, followed by the fields of a `Window`.
    """
    fields: list[bytes] = []
    for member, opens, closes, treated, variant in members:
        fields += member, _WINDOW.pack(opens, closes, treated) + (variant or "").encode()
    return split(["HSET", store.keys.windows(name)], fields)


def read_campaign(store: Store, campaign_id: str) -> Campaign | None:
    """Return a campaign with its latest result."""
    stored = read_stored_campaign(store, campaign_id)
    return _with_results(store, [stored])[0] if stored else None


def read_stored_campaign(store: Store, campaign_id: str) -> StoredCampaign | None:
    stored = _read(store, "HGET", store.keys.campaigns, campaign_id)
    return StoredCampaign.model_validate_json(stored) if stored else None


def campaign_ids(store: Store) -> list[str]:
    return [each.decode() for each in _read(store, "HKEYS", store.keys.campaigns)]


def list_campaigns(store: Store) -> list[Campaign]:
    """Return all campaigns with their latest results, newest first."""
    stored = map(StoredCampaign.model_validate_json, _read(store, "HVALS", store.keys.campaigns))
    return _with_results(store, sorted(stored, key=lambda each: each.created, reverse=True))


def read_trigger(store: Store, trigger_id: str) -> StoredTrigger | None:
    stored = _read(store, "HGET", store.keys.triggers, f"trigger/{trigger_id}")
    return _decode_trigger(stored) if stored else None


def list_triggers(store: Store) -> list[StoredTrigger]:
    """Return all triggers, oldest first."""
    return sorted(map(_decode_trigger, _read(store, "HVALS", store.keys.triggers)), key=lambda each: each.created)


def running(store: Store) -> dict[str, int]:
    """Return the name of each experiment that has no final result, with the end of its latest window."""
    stored = _read(store, "ZRANGE", store.keys.running, 0, -1, "WITHSCORES")
    return {name.decode(): int(float(closes)) for name, closes in zip(stored[::2], stored[1::2], strict=True)}


def member_digests(player: Player) -> list[bytes]:
    """Return every `Entrant.member` under which this player may have entered."""
    own = digest(player.id)
    digests = [own] if is_account(player) or player.id.startswith(TWIN_PREFIX) else [own, twin_digest(own)]
    for guest in linked(player):
        digests.append(twin_digest(digest_in(guest)))
        if player.guests[guest] == LinkState.LINKED:
            digests.append(digest_in(guest))
    return digests


def read_members(store: Store, entered: Sequence[tuple[PlayerKey, bool]]) -> list[Player | None]:
    """Return the player that each has become. Each is a place, and whether a guest was stored there at entry."""
    guests = [place for place, guest in entered if guest]
    taken = {place for place, found in zip(guests, read_stored(store, guests), strict=True) if is_account(found)}
    places = [(place[0], twin_digest(place[1])) if guest and place in taken else place for place, guest in entered]
    return [found[1] if found else None for found in read_accounts(store, places)]


def windows(store: Store, name: str, players: Sequence[Player]) -> list[list[Window]]:
    """For each player, return the latest window of each of their ids that has entered."""
    digests = [member_digests(player) for player in players]
    if not digests:
        return []
    stored = iter(store.server.call("HMGET", store.keys.windows(name), *chain.from_iterable(digests)))
    return [[_window(found) for _ in theirs if (found := next(stored))] for theirs in digests]


def open_windows(store: Store, players: Sequence[Player], at: int) -> list[dict[str, Window]]:
    """For each player, return the experiments in which their window has not closed by then."""
    found: list[dict[str, Window]] = [{} for _ in players]
    owned = [(theirs, each) for theirs, player in zip(found, players, strict=True) for each in member_digests(player)]
    names = [name for name, closes in running(store).items() if closes > at and owned]
    digests = [each for _, each in owned]
    for start in range(0, len(names), _READ_AT_ONCE):
        some = names[start : start + _READ_AT_ONCE]
        replies = store.server.calls([("HMGET", store.keys.windows(name), *digests) for name in some])
        for name, reply in zip(some, replies, strict=True):
            for (theirs, _), stored in zip(owned, reply, strict=True):
                if stored and (window := _window(stored)).closes > at:
                    # Of two linked ids, one that is held out prevails.
                    theirs[name] = theirs.get(name, window) if window.treated else window
    return found


def read_measurements(store: Store, experiments: Sequence[Experiment]) -> list[Measurement | None]:
    names = [each.name for each in experiments]
    stored = store.server.call("HMGET", store.keys.measurements, *names) if names else []
    found = [Measurement.model_validate_json(each) if each else None for each in stored]
    return [
        measurement if measurement and measurement.created == experiment.created else None
        for experiment, measurement in zip(experiments, found, strict=True)
    ]


def read_results(store: Store, experiment: Experiment) -> Results | None:
    """Return the results as they were last measured. There are none until a window has closed."""
    [measurement] = read_measurements(store, [experiment])
    return measurement.results if measurement else None


def count_measurements(store: Store) -> int:
    return int(_read(store, "HLEN", store.keys.measurements))


def save_measurement(store: Store, name: str, measurement: Measurement) -> None:
    keys = store.keys
    store.server.call("EVAL", _SAVE_IF_RUNNING, 2, keys.running, keys.measurements, name, measurement.model_dump_json())


def announce_dispatcher(store: Store, status: DispatcherStatus) -> None:
    store.server.call("SET", store.keys.dispatcher, msgspec.json.encode(status), "EX", SECONDS)


def read_dispatcher(store: Store) -> DispatcherStatus | None:
    stored = store.server.call("GET", store.keys.dispatcher)
    return msgspec.json.decode(stored, type=DispatcherStatus) if stored else None


def _read(store: Store, command: str, key: str, *arguments: str | int) -> Any:
    """Read from Redis's copy of the ledger.

    Raises StoreLost while the copy is missing or half restored, so that nobody takes it for an empty one.
    """
    reply = store.server.call("EVAL", _READ_IF_WHOLE, 2, store.keys.ledger, key, command, *arguments)
    if not reply:
        raise StoreLost("the campaigns and triggers")
    return reply[0]


def _with_results(store: Store, stored: Sequence[StoredCampaign]) -> list[Campaign]:
    return [
        each.campaign.model_copy(update=dict(measurement.results) | {"status": "provisional"})
        if each.is_running and measurement and measurement.results
        else each.campaign
        for each, measurement in zip(stored, read_measurements(store, stored), strict=True)
    ]


def _hash_of(store: Store, experiment: Experiment) -> str:
    return store.keys.triggers if isinstance(experiment, StoredTrigger) else store.keys.campaigns


def _closing(store: Store, name: str) -> list[Command]:
    keys = store.keys
    return [("ZREM", keys.running, name), ("HDEL", keys.measurements, name), ("UNLINK", keys.windows(name))]


@lru_cache(2 * limits.TRIGGERS)  # Couriers ask between any two rounds of messages.
def _decode_trigger(stored: bytes) -> StoredTrigger:
    return StoredTrigger.model_validate_json(stored)


@lru_cache(maxsize=4_096)  # Those who entered together share a few.
def _window(stored: bytes) -> Window:
    opens, closes, treated = _WINDOW.unpack_from(stored)
    return Window(opens, closes, treated, stored[_WINDOW.size :].decode() or None)
