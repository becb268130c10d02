"""One seeded log that every fault is tried on, and what it comes to when nothing goes wrong.

It is told in acts of a week. As the live clock does, a teller lets the workers and the archiver finish one act before
the next tick. So the records that an act leaves away from home, all on its last day, are forwarded in time, and so are
its links.

A link or an erasure changes the training rows of the past. The story has each before any of those rows can be learned,
so that the models do not depend on how far the trainer had come, and can be compared bit for bit.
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
from service.simulate import definition, events
from tests.support.pipeline import START, Pipeline, at

ACTS, DAYS = 7, 7
UNLEARNED_ACTS = 2
"""The ticks of the first acts hold learning back, and the erasures fall in the last of them."""
RULES = definition("puzzle").read_text().replace('name = "puzzle"\n', "", 1)
ERASED = "p3"
ERASED_ON = UNLEARNED_ACTS * DAYS - 1
"""The day on which another player, who has left by then, is erased by their guest id."""
MODELS = ("learned", "days")
"""The parts of a state that only a trainer moves."""


class Line(NamedTuple):
    kind: RecordKind
    value: bytes | int
    """A tick has only its time."""
    player: str | None = None
    astray: int = 0
    """How many partitions from its home it is written."""
    sound: bool = False
    """Whether it is an event that is well formed."""


def entries(lines, shards, generation=1):
    for kind, value, player, astray, _ in lines:
        if kind == "tick":
            hold = 1 if value < at(UNLEARNED_ACTS * DAYS) else None
            yield from control.tick_entries(control.Tick(value, shards, generation, hold=hold))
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
        spoiled = chance.choices([{}, {"name": ""}, {"time": "yesterday"}], [98, 1, 1])[0] if "name" in event else {}
        misrouted = day % DAYS == DAYS - 1 and player != ERASED
        value = json.dumps(event | spoiled).encode()
        for _ in range(copies or 1):
            days[day].append(Line("event", value, player, chance.randrange(4) * misrouted, not spoiled))
    for day in days:
        day.insert(len(day) // 2 + 1, Line("event", b"\xff"))
    days[10].append(Line("erasure", control.encode(control.Erasure(digest(ERASED), at(11))), ERASED))
    guest = f"guest-{min(each for each in gone & logins.keys() if logins[each] < DAYS and int(each[1:]) % 4)}"
    erasure = control.Erasure(digest(guest), at(ERASED_ON + 1), guest=True)
    days[ERASED_ON].append(Line("erasure", control.encode(erasure), guest_twin(guest)))
    return [[line for day in days[start : start + DAYS] for line in day] for start in range(0, len(days), DAYS)]


def _day(event):
    return (parse_time(event["time"]) - START) // DAY


def _with_guests(play, logins):
    """Half of those who begin in an act's last three days are guests until its end. Some then share their device."""
    chance, began = random.Random(2), {}
    for event in play:
        account, day = event.pop("player_id"), _day(event)
        number, last_day, ids = int(account[1:]), day % DAYS == DAYS - 1, {"player_id": account}
        if number % 2 == 0 and began.setdefault(account, day) % DAYS >= DAYS - 3:
            guest = {"guest_id": f"guest-{account}"}
            if account not in logins:
                logins[account] = day // DAYS * DAYS + DAYS - 1
                yield {"type": "link", "id": 0, "time": at(logins[account])} | ids | guest
            if day < logins[account]:
                ids = guest
            elif last_day:
                ids = chance.choice([ids, guest, ids | guest if day == logins[account] else guest])
        elif number % 4 == 1 and last_day and logins.get(f"p{number - 1}", day) < day:
            ids |= {"guest_id": f"guest-p{number - 1}"}
        yield ids | event


class Story:
    """`trained[n]` is the state after n acts, with one shard of the embedded log and no fault.

    `untrained[n]` is the same without the models.
    """

    def __init__(self, redis_url, folder):
        self.acts, self._redis_url, self._folder = _write(), redis_url, folder
        self.trained, self.untrained = {}, {}
        with self._pipeline() as pipeline, threadpool_limits(1):
            for told, act in enumerate(self.acts, 1):
                pipeline.log.append(list(entries(act, 1)))
                self.trained[told] = pipeline.work().train().dump()
                self.untrained[told] = {part: each for part, each in self.trained[told].items() if part not in MODELS}
        last = self.trained[ACTS]
        assert last["counts"]["duplicate"] > 100
        assert len(last["counts"]["by_reason"]) >= 3
        assert last["learned"].version > 20
        assert min(len(last["labels"]), len(last["intervals"])) > 500
        assert last["ids"][0] > 40
        assert last["ids"][1] > 2
        self.erased = {ERASED, *self.trained[1]["players"].keys() - self.trained[2]["players"].keys()}
        assert len(self.erased) == 2
        assert self.trained[1]["players"][ERASED] != last["players"].get(ERASED)

    def rebuilt(self, acts):
        """The state after a rebuild, which learns these acts with ticks of its own."""
        with self._pipeline() as pipeline, threadpool_limits(1):
            for act in acts:
                pipeline.log.append(list(entries(act, 1)))
                pipeline.work()
            return pipeline.rebuild().dump()

    def _pipeline(self):
        name = f"story-{uuid.uuid4().hex}"
        return Pipeline(name, RULES, self._redis_url, self._folder / name)
