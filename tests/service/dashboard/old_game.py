"""A small game whose history ended in 2016. Its clock stands still, so its figures are exact."""

import csv
import random
from contextlib import contextmanager

from schemas.times import DAY, HOUR, format_time, parse_time
from tests.support.needs import eventually
from tests.support.processes import Service, onemore

LOW, HIGH = (f"reached_in_a_single_run_a_score_of_{score}_or_any_higher_than_that" for score in (59, 960))
GAME = f"""
segments = ["platform"]
activations.{LOW} = {{ where = {{ score = {{ at_least = 59 }} }} }}
activations.{HIGH} = {{ where = {{ score = {{ at_least = 960 }} }} }}
activations.paid = {{ event = "purchase" }}
"""
START, DAYS = parse_time("2016-02-01T00:00:00Z"), 40


def history():
    """Those who have scored 59 play again more often, and score less."""
    chance = random.Random(1)
    for player in range(240):
        time, best = START + chance.randrange(DAYS * DAY), 0
        while time < START + DAYS * DAY:
            score = chance.choice([10, 100, 100] if best >= 59 else [10, 100, 1000])
            yield f"p{player}", format_time(time), "run", score, ("ios", "android")[player % 2]
            best, time = max(best, score), time + chance.randrange(HOUR, DAY)
            if chance.random() < 0.4:
                break


@contextmanager
def serving(folder):
    (folder / "game.toml").write_text(GAME)
    with (folder / "runs.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("player_id", "time", "event", "score", "platform"), *history()])
    onemore("import", "runs.csv", cwd=folder)
    onemore("snapshot", cwd=folder)
    with Service("serve", cwd=folder) as running:
        eventually(lambda: running.read("/v1/overview")["active"], "a ranking")
        yield running
