"""One seeded log that every fault is tried on, and what it comes to when nothing goes wrong.

It is told in acts of a week. As the live clock does, a teller lets the workers finish one act before the next tick,
so the records that an act leaves away from home, all on its last day, are forwarded in time. So are links,
and the events of guests who have linked.
"""

import json
import random
import uuid
from typing import NamedTuple

from threadpoolctl import threadpool_limits

from consumers.log import Entry, RecordKind
from consumers.log.partitioning import digest, owning_shard
from consumers.worker import control
from schemas.events import guest_twin
from schemas.times import DAY, parse_time
from service.importer.rebuild import rebuild
from service.simulate import definition, events
from tests.support.pipeline import START, Pipeline, at, dump

ACTS, DAYS = 7, 7
RULES = definition("puzzle").read_text().replace('name = "puzzle"\n', "", 1)
ERASED = "p3"
ERASED_ON = 4 * DAYS - 1
"""The day on which another player, who has left by then, is erased by their guest id."""


class Line(NamedTuple):
    kind: RecordKind
    value: bytes | int
    """A tick has only its time."""
    player: str | None = None
    astray: int = 0
    """How many partitions from its home it is written."""
    sound: bool = False
    """Whether it is an event that is well formed and on time."""


def entries(lines, shards, epoch=0):
    for kind, value, player, astray, _ in lines:
        if kind == "tick":
            yield from control.tick_entries(control.Tick(value, shards, epoch))
        else:
            yield Entry((owning_shard(player or "", shards) + astray) % shards, value, player, kind)


def _write():
    """Half of the events have no id, so only the log's position keeps them from counting twice."""
    chance, days = random.Random(1), [[Line("tick", at(day))] for day in range(ACTS * DAYS)]
    play = list(events("puzzle", 300, START, at(len(days)), 1))
    gone = {each["player_id"] for each in play} - {each["player_id"] for each in play if _day(each) >= ERASED_ON}
    logins = {}
    for event in _with_guests(play, logins):
        day, player = _day(event), event.get("player_id") or guest_twin(event["guest_id"])
        copies = chance.choices([0, 1, 2], [10, 9, 1])[0]
        if not copies:
            del event["id"]
        spoiled = chance.choices([{}, {"name": ""}, {"time": at(day - 20)}], [98, 1, day > 0])[0]
        spoiled = spoiled if "name" in event else {}
        misrouted = day % DAYS == DAYS - 1 and player != ERASED
        value = json.dumps(event | spoiled).encode()
        for _ in range(copies or 1):
            days[day].append(Line("event", value, player, chance.randrange(4) * misrouted, not spoiled))
    for day in days:
        day.insert(len(day) // 2 + 1, Line("event", b"\xff"))
    days[10].append(Line("erasure", control.encode(control.Erasure(digest(ERASED), at(11))), ERASED))
    guest = f"guest-{min(each for each in gone & logins.keys() if int(each[1:]) % 8)}"
    days[ERASED_ON].append(Line("erasure", control.encode(control.Erasure(digest(guest), at(ERASED_ON + 1))), guest))
    return [[line for day in days[start : start + DAYS] for line in day] for start in range(0, len(days), DAYS)]


def _day(event):
    return (parse_time(event["time"]) - START) // DAY


def _with_guests(play, logins):
    """Every fourth player is a guest until the end of their first act. Some of those then share their device."""
    chance = random.Random(2)
    for event in play:
        account, day = event.pop("player_id"), _day(event)
        number, last_day, ids = int(account[1:]), day % DAYS == DAYS - 1, {"player_id": account}
        if number % 4 == 0:
            guest = {"guest_id": f"guest-{account}"}
            if account not in logins:
                logins[account] = day // DAYS * DAYS + DAYS - 1
                yield {"type": "link", "id": 0, "time": at(logins[account])} | ids | guest
            if day < logins[account]:
                ids = guest
            elif last_day:
                ids = chance.choice([ids, guest, ids | guest if day == logins[account] else guest])
        elif number % 8 == 1 and last_day and logins.get(f"p{number - 1}", day) < day:
            ids |= {"guest_id": f"guest-p{number - 1}"}
        yield ids | event


def state(store, partitions):
    found = dump(store, partitions)
    return found | {"days": {day: counts.to_bytes() for day, counts in found["days"].items()}}


class Story:
    """`untrained[n]` and `trained[n]` are the states after n acts, with one shard of the embedded log and no fault."""

    def __init__(self, redis_url, folder):
        self.acts, self._redis_url, self._folder = _write(), redis_url, folder
        self.untrained, self.trained = (self._tell(name, redis_url, folder / name) for name in ("untrained", "trained"))
        last = self.trained[ACTS]
        assert last["counts"]["duplicate"] > 100
        assert len(last["counts"]["by_reason"]) >= 3
        assert last["learned"].version > 20
        assert len(self.untrained[ACTS]["lessons"]) == last["learned"].lessons > 500
        assert last["ids"][0] > 50
        assert last["ids"][1] > 2
        assert len(self.trained[3]["players"].keys() - self.trained[4]["players"].keys()) == 1
        assert ERASED in self.trained[1]["players"]
        assert self.trained[1]["players"][ERASED] != last["players"].get(ERASED)

    def rebuilt(self, acts):
        """The state after a rebuild, which learns these acts in order of time, with ticks of its own."""
        name = f"story-{uuid.uuid4().hex}"
        with Pipeline(name, RULES, self._redis_url, self._folder / name) as pipeline, threadpool_limits(1):
            # Kafka keeps an erased player's records, and a rebuild counts each by its own fault.
            pipeline.log.redact = pipeline.log.rewrite = lambda *_: None
            for act in acts:
                pipeline.log.append(list(entries(act, 1)))
                pipeline.work()
            rebuild(pipeline.game, pipeline.store.server, pipeline.log, shards=None, force=False, progress=lambda *_: 0)
            return state(pipeline.follow().store, [0])

    def _tell(self, name, redis_url, folder):
        states = {}
        with Pipeline(f"story-{name}", RULES, redis_url, folder) as pipeline, threadpool_limits(1):
            for told, act in enumerate(self.acts, 1):
                pipeline.log.append(list(entries(act, 1)))
                pipeline.work()
                if name == "trained":
                    pipeline.train()
                states[told] = state(pipeline.store, [0])
        return states
