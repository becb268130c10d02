"""Delivers the outboxes of one destination, at least once: a message leaves its outbox only after the answer.

Each message is reviewed against its player just before it is sent, and dropped if it is no longer wanted. One whose
turn comes outside its trigger's sending hours, as a retry's may, waits for them.
"""

import asyncio
import logging
import random
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from consumers.log.partitioning import digest
from consumers.messaging.destinations import Attempt, Destination, OutgoingMessage
from consumers.messaging.enrolment import in_global_holdout
from consumers.messaging.gate import FeedState, Gate
from consumers.messaging.hours import known_zone, next_opening, own_zone
from consumers.messaging.ledger import Change, open_ledger
from consumers.messaging.variants import kept_variants
from consumers.players.links import linked
from consumers.players.player import Player
from consumers.store.destinations import Stoppage, is_disabled, read_stoppage, save_stoppage
from consumers.store.experiments import list_triggers, open_windows, read_members, windows
from consumers.store.namespace import Store
from consumers.store.outbox import ALARMS, Disposition, Outbox, QueuedMessage
from schemas import limits
from schemas.errors import Unavailable
from schemas.game import Game
from schemas.times import HOUR, SECOND
from schemas.trigger import TriggerRules

if TYPE_CHECKING:
    from consumers.archive import Archive

logger = logging.getLogger("onemore")
_FIRST_RETRY, _LONGEST_RETRY = 2 * SECOND, HOUR
_FAILURES_IN_A_ROW = 200
"""After so many the destination is taken for dead, and gets one round of attempts a second until one succeeds."""
_SWEPT_A_SECOND = 250
_STALE_PLAYER_WAIT = 30 * SECOND


class Reviewed(NamedTuple):
    message: QueuedMessage
    ending: Disposition | None = None
    """How the message ends, if it must not be sent."""
    player_id: str | None = None
    not_before: int = 0
    """It waits until then, for its player's sending hours or because a gap hides whether they have returned."""


def archive_deliveries(gate: Gate) -> bool:
    """Record in the archive how messages have ended. Until then, a loss of Redis would send them again."""

    def unarchived() -> list[str]:
        names = [ALARMS, *(trigger.name for trigger in list_triggers(store))]
        return [name for name in names if Outbox(store, name).has_unarchived()]

    store = gate.namespace.current()
    if unarchived():
        with open_ledger(store, gate.archive()) as ledger:
            if logs := {name: Outbox(store, name).read_log() for name in unarchived()}:
                ledger.commit(Change(delivered=logs))
    return False


def set_stoppage(store: Store, archive: "Archive", name: str, stoppage: Stoppage | None) -> None:
    """Store or end a destination's stoppage. That it is disabled, or no longer so, is recorded in the archive."""
    if stoppage and stoppage.kind != "disabled":
        save_stoppage(store, name, stoppage)
        return
    with open_ledger(store, archive) as ledger:
        if stoppage or is_disabled(store, name):
            ledger.commit(Change(stoppages={name: stoppage}))
        else:
            save_stoppage(store, name, None)


class Courier:
    """A sender for use by one thread. Attempts go on across steps, so a slow answer holds up no other message."""

    def __init__(self, gate: Gate, name: str, destination: Destination, *, alarms: bool) -> None:
        self._gate, self._name, self._destination, self._alarms = gate, name, destination, alarms
        self._loop = asyncio.new_event_loop()
        self._sending: dict[asyncio.Task[Attempt], tuple[str, list[QueuedMessage]]] = {}
        self._failures = self._resting_until = self._next_sweep = self._turn = 0
        self._cursors: dict[str, int] = {}

    def step(self) -> bool:
        """Say whether there is more to do at once: attempts are under way, or messages were put off."""
        store = self._gate.namespace.current()
        self._collect(store, 0.02)
        outboxes = {each.name: each.paused for each in list_triggers(store) if each.plan.destination == self._name}
        outboxes |= {ALARMS: False} if self._alarms else {}
        if (now := self._gate.wall()) >= self._next_sweep:
            self._next_sweep = now + SECOND
            for name in outboxes:
                self._sweep(store, name)
        stoppage, put_off = self._stoppage(store), 0
        if now >= self._resting_until and not (stoppage and stoppage.blocks(now)):
            names = [name for name, paused in outboxes.items() if not paused]
            self._turn += 1
            for at in range(len(names)):
                put_off += self._launch(store, names[(self._turn + at) % len(names)])
        return bool(self._sending or put_off)

    def close(self) -> None:
        with suppress(Unavailable):
            self._collect(self._gate.namespace.current(), 3)
        for task in self._sending:
            task.cancel()
        if self._sending:
            self._loop.run_until_complete(asyncio.wait(self._sending))
        self._loop.run_until_complete(self._destination.close())
        self._loop.close()

    def _launch(self, store: Store, name: str) -> int:
        """Start sending the messages that are due. Return how many of them were put off."""
        outbox, batch, now = Outbox(store, name), self._destination.batch, self._gate.wall()
        room = (self._destination.concurrency - len(self._sending)) * batch
        due = outbox.due(now, room, self._under_way()) if room else []
        if not due:
            return 0
        feed = self._gate.look()
        # A stale feed is what an alarm is there to tell of.
        if not feed.restored or (feed.hold and name != ALARMS):
            return 0
        reviews = self._without_ended(feed, name, due)
        waiting = [Disposition(each.message, "pending", each.not_before) for each in reviews if each.not_before]
        outbox.record(waiting, now)
        ready = [each for each in reviews if not each.not_before]
        for part in (ready[at : at + batch] for at in range(0, len(ready), batch)):
            task = self._loop.create_task(self._destination.send(list(map(_outgoing, part))))
            self._sending[task] = name, [each.message for each in part]
        return len(waiting)

    def _sweep(self, store: Store, name: str) -> None:
        """End the messages that are no longer wanted, even while they are not due or their trigger is paused."""
        self._cursors[name], messages = Outbox(store, name).scan(self._cursors.get(name, 0), _SWEPT_A_SECOND)
        under_way = self._under_way()
        if messages and (feed := self._gate.look()).current:
            self._without_ended(feed, name, [each for each in messages if each.id not in under_way])

    def _without_ended(self, feed: FeedState, name: str, messages: list[QueuedMessage]) -> list[Reviewed]:
        reviews = _review(self._gate, feed, name, messages)
        Outbox(feed.store, name).record([each.ending for each in reviews if each.ending], feed.now)
        return [each for each in reviews if not each.ending]

    def _collect(self, store: Store, seconds: float) -> None:
        if not self._sending:
            return
        done, _ = self._loop.run_until_complete(asyncio.wait(self._sending, timeout=seconds))
        now, outcomes = self._gate.wall(), dict[str, list[Disposition]]()
        for task in done:
            name, messages = self._sending[task]
            outcomes.setdefault(name, []).extend(_outcomes(messages, task.result(), now))
        for name, dispositions in outcomes.items():
            Outbox(store, name).record(dispositions, now)
        if done:
            self._pace(store, [task.result() for task in done], now)
        # Only now, so that an answer outlasts an outage of Redis.
        for task in done:
            del self._sending[task]

    def _pace(self, store: Store, attempts: list[Attempt], now: int) -> None:
        """Stop, delay or slow down the whole destination as these answers require, and store the reason."""
        stoppage = before = self._stoppage(store)
        for attempt in attempts:
            if attempt.error and not self._failures:
                logger.warning("A message to %s failed: %s", self._name, attempt.error)
            self._failures = self._failures + self._destination.batch if attempt.error else 0
            stoppage = self._stoppage_after(attempt, stoppage, now)
        if stoppage != before:
            set_stoppage(store, self._gate.archive(), self._name, stoppage)
            if stoppage and stoppage.kind == "disabled":
                logger.error("%s", stoppage.explain(self._name, now))
        if self._failures >= _FAILURES_IN_A_ROW:
            self._resting_until = now + SECOND

    def _stoppage_after(self, attempt: Attempt, current: Stoppage | None, now: int) -> Stoppage | None:
        """Return the destination's stoppage after this attempt.

        An answer to an attempt that was already under way neither enables a destination nor shortens a delay.
        """
        if current and current.kind == "disabled":
            return current
        endpoint, error = self._destination.endpoint, attempt.error or ""
        if attempt.gone:
            return Stoppage("disabled", endpoint, error, now)
        until = now + round(attempt.retry_after * SECOND)
        if until > max(now, current.until if current else 0):
            return Stoppage("throttled", endpoint, error, now, until)
        if current and current.blocks(now):
            return current
        if self._failures >= _FAILURES_IN_A_ROW:
            return Stoppage("failing", endpoint, error, now)
        return current if attempt.error else None

    def _stoppage(self, store: Store) -> Stoppage | None:
        """Return the destination's stoppage. What an earlier address answered does not hold for the present one."""
        stoppage = read_stoppage(store, self._name)
        if stoppage and stoppage.endpoint != self._destination.endpoint:
            set_stoppage(store, self._gate.archive(), self._name, None)
            return None
        return stoppage

    def _under_way(self) -> set[str]:
        return {message.id for _, messages in self._sending.values() for message in messages}


def _review(gate: Gate, feed: FeedState, outbox: str, messages: list[QueuedMessage]) -> list[Reviewed]:
    store = feed.store
    entered = [(each.player, each.guest) for each in messages if each.player]
    players = dict(zip(entered, read_members(store, entered), strict=True))
    accounts = [each for each in players.values() if each and linked(each)]
    held_out = _held_out_by_a_link(feed, outbox, accounts)
    rules = next((each.plan for each in list_triggers(store) if each.name == outbox), None)
    variants: dict[str, str | None] = {}
    if accounts and rules and rules.variants:
        kept = kept_variants(gate.archive(), outbox, accounts, windows(store, outbox, accounts))
        variants = {account.id: variant for account, variant in zip(accounts, kept, strict=True)}

    def reviewed(message: QueuedMessage) -> Reviewed:
        player = players[message.player, message.guest] if message.player else None
        if message.player and (reason := _unwanted(store.game, message, player, held_out, variants)):
            return Reviewed(message, Disposition(message, "dropped", reason=reason))
        if feed.now > message.queued + limits.MESSAGE_SECONDS * SECOND:
            return Reviewed(message, Disposition(message, "failed", reason="It could not be sent within a day."))
        return (
            Reviewed(message, None, player.id, _not_before(feed, rules, message, player))
            if player
            else Reviewed(message)
        )

    return list(map(reviewed, messages))


def _not_before(feed: FeedState, rules: TriggerRules | None, message: QueuedMessage, player: Player) -> int:
    """Return the time until which a message must wait, or 0 if it may go now."""
    if rules and rules.send_between:
        game = feed.store.game
        # The zone at entry serves if a new definition has dropped the segment since.
        at_entry = known_zone(message.data["segments"].get(rules.timezone_property, ""))
        opening = next_opening(rules.send_between, own_zone(game, rules, player) or at_entry or game.timezone, feed.now)
        if opening > feed.now:
            return opening
    return feed.now + _STALE_PLAYER_WAIT if feed.is_stale(player) else 0


def _unwanted(
    game: Game, message: QueuedMessage, player: Player | None, held_out: set[str], variants: dict[str, str | None]
) -> str | None:
    if player is None or player.erased >= message.queued:
        return "The player was erased or excluded."
    if player.last_seen > message.last_seen:
        return "The player returned."
    # The holdout may have grown since the message was queued, or a link may have led to an account that is in it.
    if in_global_holdout(game, digest(player.id)):
        return "The player is in the global holdout."
    if player.id in held_out:
        return "The player was linked to one who is held out."
    if variants.get(player.id) not in (None, message.variant):
        return "The player was linked to one who had been given another variant."
    return None


def _held_out_by_a_link(feed: FeedState, name: str, accounts: list[Player]) -> set[str]:
    if not accounts:
        return set()
    store = feed.store
    entered = zip(accounts, windows(store, name, accounts), open_windows(store, accounts, feed.now), strict=True)
    return {
        player.id
        for player, here, anywhere in entered
        if not all(window.treated for window in (*here, *anywhere.values()))
    }


def _outgoing(reviewed: Reviewed) -> OutgoingMessage:
    message = reviewed.message
    data = {"player_id": reviewed.player_id, **message.data} if reviewed.player_id else message.data
    return OutgoingMessage.of(message.id, message.type, message.time, data)


def _outcomes(messages: list[QueuedMessage], attempt: Attempt, now: int) -> Iterator[Disposition]:
    for message in messages:
        tried = replace(message, attempts=message.attempts + 1)
        if not attempt.error:
            yield Disposition(tried, "delivered")
            continue
        # Jitter keeps the messages of one burst from coming back together.
        back_off = min(_FIRST_RETRY << message.attempts, _LONGEST_RETRY) * random.uniform(0.75, 1)
        next_try = now + round(max(back_off, attempt.retry_after * SECOND))
        given_up = attempt.gone or next_try > message.queued + limits.MESSAGE_SECONDS * SECOND
        yield Disposition(tried, "failed" if given_up else "pending", next_try, attempt.error)
