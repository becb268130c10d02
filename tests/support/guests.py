"""A game whose players begin as guests, beside the same game with the ids that they end up with."""

import json
import random
from collections import defaultdict
from pathlib import Path
from tempfile import NamedTemporaryFile

from msgspec.structs import replace

from consumers.runtime.wall_clock import now
from consumers.store.models import read_trainer_state
from schemas.times import parse_time
from service.importer.history import read_history
from service.importer.importing import import_history
from service.simulate import definition, events
from tests.support.pipeline import START, at
from tests.support.studio import learned

RULES = definition("puzzle").read_text().replace('name = "puzzle"\n', "", 1)


def game_with_guests(players, days, seed=1, *, logs_in_within=None, of_last_play=False):
    """Gives the events as sent, and with true ids. Of the 60% who log in, a quarter have a second device and one in ten
    also plays on another's. `logs_in_within` bounds the time from a device's first play to its login or, with
    `of_last_play`, the time from the last play on the device before."""
    chance, lives = random.Random(seed), defaultdict(list)
    for each in events("puzzle", players, START, at(days), seed):
        lives[each["player_id"]].append(each | {"time": parse_time(each["time"])})
    sent, logins = [], []
    for account, life in lives.items():
        if chance.random() >= 0.6:
            sent += [_as_guest(each, account) for each in life]
            continue
        second = chance.randrange(1, len(life)) if len(life) > 1 and chance.random() < 0.25 else len(life)
        for device, play in ((f"phone-{account}", life[:second]), (f"tablet-{account}", life[second:])):
            if play:
                since = life[second - 1] if of_last_play and play[0] is not life[0] else play[0]
                latest = since["time"] + (logs_in_within or at(days))
                login = chance.randrange(sum(each["time"] <= latest for each in play) or 1)
                sent += [_as_guest(each, device) for each in play[:login]]
                sent.append(play[login] | {"guest_id": device})
                sent += [_after_login(each, device, logins, chance) for each in play[login + 1 :]]
                logins.append((play[login]["time"], device))
    true = [each for life in lives.values() for each in life]
    return sorted(sent, key=_time), sorted(true, key=_time)


def _after_login(event, device, logins, chance):
    shares = logins and int(event["player_id"][1:]) % 10 == 0
    if shares and (other := logins[0 if chance.random() < 0.5 else -1])[0] < event["time"]:
        return event | {"guest_id": other[1]}
    return chance.choice([event, event | {"guest_id": device}, _as_guest(event, device)])


def _as_guest(event, device):
    return {key: value for key, value in event.items() if key != "player_id"} | {"guest_id": device}


def _time(event):
    return event["time"]


def load(pipeline, rows):
    with NamedTemporaryFile("w", suffix=".jsonl") as file:
        file.writelines(json.dumps(each) + "\n" for each in rows)
        file.flush()
        with read_history([Path(file.name)], pipeline.game, now()) as history:
            report = import_history(pipeline.system, history)
    assert report.rows == len(rows) == report.applied + report.duplicate + report.rejected + report.skipped
    return report


def figures(pipeline):
    """Players, sessions, labelled sessions, and the quits among those."""
    totals, trained = pipeline.totals(), read_trainer_state(pipeline.train().store)
    return totals.players, totals.sessions, trained.lessons, trained.quits


def stream(pipeline, rows, days):
    """A day at a time, except that a login on a device is taken before another account's, as it would be live."""
    for day in range(days):
        waiting, accounts = [], {}
        for each in (each for each in rows if at(day) <= each["time"] < at(day + 1)):
            account, guest = each.get("player_id"), each.get("guest_id")
            if account and guest and accounts.setdefault(guest, account) != account:
                pipeline.send(*waiting).apply()
                waiting, accounts = [], {}
            waiting.append(each)
        pipeline.send(*waiting).apply().tick(day + 1)
    return pipeline.work()


def but_for_ids(pipeline):
    """All that was learned, less which guests each player has and how their id was sent."""
    found = learned(pipeline)
    found["players"] = {name: replace(player, guests={}, sent_as=0) for name, player in found["players"].items()}
    return {part: value for part, value in found.items() if part != "ids"}
