"""Which training rows a session releases, and when."""

from itertools import pairwise

import numpy as np
import pytest

from consumers.models.risk.batch import release_windows, released, session_ends, session_type
from consumers.players.player import SessionStats
from consumers.players.timeline import NEVER, Gap
from schemas.game import parse_game
from schemas.times import DAY, HOUR

GAME = parse_game('segments = "platform"')
TEXTS = ["", "ios", "pc"]
END = 1_000 * DAY


def session(away, *, end=END, platform=1, finished=False):
    rows = np.zeros(1, session_type(1))
    rows["past"][0, SessionStats.__struct_fields__.index("end")] = end
    rows["next_first"], rows["segments"], rows["finished"] = NEVER if away is None else end + away, platform, finished
    return rows


def rows_of(sessions, gaps=(), until=100 * DAY):
    labels, parts = released(sessions, TEXTS, gaps, 0, END + until, GAME)
    intervals = zip(parts.since / DAY, parts.until / DAY, parts.silence / DAY, parts.censored, strict=True)
    return labels.silence.tolist(), list(intervals)


def test_a_player_is_followed_until_they_return_or_for_45_days():
    whole = [(0, 1.25, 1.25, False), (1.25, 7, 7, False), (7, 30, 30, False), (30, 45, 45, False)]
    assert rows_of(session(None)) == ([7 * DAY], whole)
    assert rows_of(session(10 * DAY)) == ([7 * DAY], [*whole[:2], (7, 30, 10, False)])
    assert rows_of(session(6 * HOUR)) == ([6 * HOUR], [(0, 1.25, 0.25, False)])


@pytest.mark.parametrize("away", [HOUR, None])
def test_a_return_is_released_no_sooner_than_a_silence(away):
    assert rows_of(session(away), until=30 * HOUR - 1) == ([], [])
    assert [len(rows) for rows in rows_of(session(away), until=30 * HOUR)] == [0, 1]
    assert [len(rows_of(session(away), until=7 * DAY - by)[0]) for by in (1, 0)] == [0, 1]


def test_a_gap_censors_the_interval_that_it_begins_in_for_the_players_that_it_covers():
    gap = Gap(END + 3 * DAY, END + 4 * DAY, 0, "ios")
    assert rows_of(session(None), [gap]) == ([], [(0, 1.25, 1.25, False), (1.25, 3, 3, True)])
    assert rows_of(session(HOUR), [gap])[0] == []
    assert rows_of(session(None, platform=2), [gap]) == rows_of(session(None))


def test_a_player_who_has_finished_is_neither_a_quit_nor_followed():
    assert rows_of(session(None, finished=True)) == ([-1], [])


def test_steps_of_any_length_release_each_row_once():
    rng = np.random.default_rng(0)
    ends, aways = END + rng.integers(0, 40, 300) * 6 * HOUR, rng.integers(1, 200, 300) * 6 * HOUR
    sessions = np.concatenate([session(away, end=end) for away, end in zip(aways, ends, strict=True)])
    edges, counted = [0, *np.unique(END + rng.integers(0, 240, 30) * 6 * HOUR).tolist(), END + 100 * DAY], np.zeros(2)
    for start, end in pairwise(edges):
        at = session_ends(sessions)
        chosen = np.concatenate(
            [sessions[(low < at) & (at <= high)] for low, high in release_windows(start, end, GAME)]
        )
        counted += [len(rows) for rows in released(chosen, TEXTS, (), start, end, GAME)]
    assert counted.tolist() == [len(rows) for rows in rows_of(sessions)]
