"""Law 10: a player who is built by column equals the same player built event by event."""

from collections import Counter
from contextlib import contextmanager
from itertools import pairwise
from random import Random

import msgspec
import numpy as np
import pytest

from consumers.archive import Archive
from consumers.history import open_history, parts, sessions, update_parts, upkeep
from consumers.history.features import early_features, lifetime_features
from consumers.history.players import missing_values
from consumers.history.sessions import Chunk, read_sessions
from consumers.log.partitioning import player_key
from consumers.players.conditions import Conditions
from consumers.players.days import day_of
from consumers.players.nested import lift
from consumers.players.player import SessionStats
from consumers.players.timeline import NEVER
from consumers.players.values import label, number, spelled
from schemas import limits
from schemas.times import HOUR
from tests.consumers.history.random_games import random_game, random_records
from tests.consumers.history.reference import Reference, accepted_links, archive_links, archive_records, rebuilt_players

pytestmark = pytest.mark.slow

EVERYONE = Chunk(0, 2**63 - 1)


@contextmanager
def random_history(random, folder):
    """Archive random records out of order, with copies and in batches, of which only some get stored parts."""
    game, keys = random_game(random)
    records = random_records(random, keys, 220)
    links = accepted_links(records)
    random.shuffle(records)
    sent = records + random.sample([each for each in records if "id" in each], 20)
    archive = Archive.open(folder, game.name, create=True)
    cuts = [0, *sorted(random.sample(range(1, len(sent)), random.choice([0, 1, 3]))), len(sent)]
    for low, high in pairwise(cuts):
        archive_records(archive, sent[low:high])
        if random.random() < 0.7:
            update_parts(archive, game)
    archive_links(archive, links)
    with open_history(archive, game) as history:
        yield history, Reference(game, records, links), random.choice(records)["time"]


@pytest.mark.parametrize("seed", range(24))
def test_columns_give_what_the_worker_gives(seed, tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "FEWEST_FRAGMENTS", 1)
    if seed % 6 == 0:
        monkeypatch.setattr(parts, "SLICE_ROWS", 200)
        monkeypatch.setattr(sessions, "CHUNK_PARTS", 80)
    with random_history(Random(seed), tmp_path) as (history, reference, fold_until):
        expected, found = reference.stored(fold_until), rebuilt_players(history, fold_until)
        assert found.keys() == expected.keys()
        for player_id, player in expected.items():
            assert msgspec.structs.asdict(found[player_id]) == msgspec.structs.asdict(player)
            assert msgspec.msgpack.encode(found[player_id].aggregates) == msgspec.msgpack.encode(player.aggregates)

        players = {each: player for each in reference.records if (player := reference.player(each)).events}
        players = dict(sorted(players.items(), key=lambda item: player_key(item[0])))
        check_missing_values_and_steps(history, reference, players)
        check_sessions(history, reference, players)
        check_features(history, reference, players)
        check_views(history, reference, players)


def events_of(reference, player_id):
    return [reference.event(each) for each in reference.records[player_id] if each["type"] not in ("traits", "link")]


def plays(reference, player_id):
    return list(filter(reference.rules.is_play, events_of(reference, player_id)))


def counted_amounts(reference, player_id):
    """Yield the time and size of each amount, but for the later copies of a transaction."""
    valuation, seen = reference.rules.valuation, set()
    sent = [(each.time, *amount) for each in events_of(reference, player_id) for amount in valuation.amounts(each, {})]
    for time, millionths, transaction in sorted(sent):
        if not transaction or (transaction, min(millionths, 0)) not in seen:
            seen.add((transaction, min(millionths, 0)))
            yield time, millionths


def check_missing_values_and_steps(history, reference, players):
    counted = [each for each in reference.records if not reference.player(each).excluded]
    unusable = sum((Counter(reference.unusable[each]) for each in counted), Counter())
    attempts = Counter()
    for player_id in players if history.game.progress else ():
        for event in plays(reference, player_id):
            inner = [(each["name"], event.properties | (each.get("properties") or {})) for each in event.inner or ()]
            for name, properties in [(event.name, event.properties), *inner]:
                if name not in history.game.ignore and (found := attempt(history.game.progress, name, properties)):
                    attempts[player_key(player_id), *found] += 1
    assert Counter(history.db.execute("FROM steps").fetchall()) == attempts
    assert missing_values(history) == unusable


def attempt(progress, name, properties):
    """Return the step, the number of attempts and whether it was completed, if the event is an attempt."""

    def whole(value, largest):
        return found if isinstance(found := number(value), int) and 0 <= found <= largest else None

    conditions = Conditions()
    tried, completed = conditions.mask(progress), conditions.mask(progress, progress.completed)
    met = conditions.met(name, properties)
    value = name if progress.property == "$name" else properties.get(progress.property)
    if met & tried != tried or value is None:
        return None
    places = {spelled(step): place for place, step in enumerate(progress.steps)}
    step = places.get(spelled(value)) if places else whole(value, limits.STEPS)
    if step is None:
        return None
    total = properties.get(progress.attempts)
    count = 1 if total is None else whole(total, limits.LARGEST_NUMBER) or 0
    return step, min(count, 2**32 - 1), progress.completed is not None and met & completed == completed


def check_sessions(history, reference, players):
    rules, expected = reference.rules, []
    ends = sorted(session.end for player in players.values() for session in player.open)[::7]
    outages = tuple((start + 1, (start + end) // 2 + 1) for start, end in pairwise(ends))
    for player_id, player in players.items():
        past, before = SessionStats(), 0
        for session, following in zip(player.open, [*player.open[1:], None], strict=False):
            past, then = past.then(session, rules.churn_after, outages), reference.player(player_id, session.end)
            after = rules.state(player, session.end)
            finished = 0 < rules.finished_at(player) <= session.end
            expected.append(
                (
                    player_key(player_id),
                    list(msgspec.structs.astuple(past)),
                    following.first if following else NEVER,
                    before,
                    after,
                    finished,
                    pytest.approx(rules.recent_value(then), rel=1e-15, abs=0),
                    *(text for _, text in then.segments),
                )
            )
            before = after
    found = read_sessions(history, EVERYONE, outages)
    columns = found.player, found.pasts, found.next_first, found.before, found.after, found.finished, found.value
    assert list(zip(*(each.tolist() for each in [*columns, *found.segments]), strict=True)) == expected


def check_features(history, reference, players):
    features, early = reference.rules.features, history.game.early_sessions

    def assert_same(found, expected):
        assert list(zip(found.player, found.sessions, found.end, strict=True)) == [each[:3] for each in expected]
        values = np.array([each[3] for each in expected], float).reshape(len(expected), len(features))
        np.testing.assert_array_equal(found.values, values)

    assert_same(
        lifetime_features(history, EVERYONE),
        [
            (player_key(each), player.sessions, player.last_end, features.read(player.aggregates, player.sessions))
            for each, player in players.items()
        ],
    )
    ends = {each: player.open[early - 1].end for each, player in players.items() if player.sessions >= early}
    assert_same(
        early_features(history, np.array([player_key(each) for each in reference.records])),
        [
            (player_key(each), early, end, features.read(reference.player(each, end).aggregates, early))
            for each, end in ends.items()
        ],
    )


def check_views(history, reference, players):
    game, rules, zone = history.game, reference.rules, history.game.timezone
    expected = {name: [] for name in ("players", "sessions", "starts", "days", "hours", "amounts", "events")}
    for player_id, player in players.items():
        key, events = player_key(player_id), list(plays(reference, player_id))
        described = [(each.time, each.properties) for each in events_of(reference, player_id)]
        described += [
            (each["time"], dict(each["properties"]))
            for each in reference.records[player_id]
            if each["type"] == "traits"
        ]
        lift([properties for _, properties in described], rules.nested)
        firsts = [
            min(((time, text) for time, each in described if (text := label(each.get(name)))), default=(None, None))
            for name in game.compare
        ]
        labels = [each or None for pair in [*player.segments, *firsts] for each in pair]
        times = player.first_seen, player.last_seen, player.last_end or None, rules.finished_at(player) or None
        expected["players"].append((key, player.events, *times, *labels))
        expected["sessions"] += [(key, each.first, each.end, each.size) for each in player.open]
        expected["starts"] += [(key, each.first, day_of(each.first, zone)) for each in player.open]
        expected["days"] += {(key, day_of(each.time, zone)) for each in events}
        last_plays = {time // HOUR: time for time in sorted(each.time for each in events)}
        expected["hours"] += [(key, *each) for each in last_plays.items()]
        amounts = counted_amounts(reference, player_id) if game.value else []
        expected["amounts"] += [(key, time, day_of(time, zone), amount) for time, amount in amounts]
        expected["events"].append((key, len(reference.records[player_id])))

    labelled = [("segment", game.segments), ("compare", game.compare)]
    labels = "".join(f", {kind}_time_{place}, {kind}_{place}" for kind, keys in labelled for place in range(len(keys)))
    queries = {
        "players": f"SELECT player, events, first_seen, last_seen, last_end, finished_at {labels} FROM players",
        "sessions": "SELECT player, first_time, last_time, size FROM sessions",
        "starts": "SELECT player, first_time, day FROM session_starts",
        "days": "SELECT DISTINCT player, day FROM parts",
        "hours": "SELECT player, hour, max(last_play) FROM hours GROUP BY ALL",
        "amounts": "SELECT player, time, day, millionths FROM amounts SEMI JOIN players USING (player)",
        "events": "SELECT player, count(*) FROM player_events SEMI JOIN players USING (player) GROUP BY ALL",
    }
    for name, query in queries.items():
        assert Counter(history.db.execute(query).fetchall()) == Counter(expected[name]), name
