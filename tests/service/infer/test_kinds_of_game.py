"""Each file is made with a known truth, which the proposal must find."""

import random
from datetime import UTC, datetime

import pytest

from schemas.errors import BadInput
from schemas.game import parse_game
from service.infer.guess import propose_game, with_studies
from tests.service.importer.reading import NOW, json_lines, read, save
from tests.service.infer.test_guess import proposed, used

START, DAY = 1767225600, 86_400


def table(folder, header, rows, name="events.csv"):
    return save(folder, "\n".join([header, *(",".join(map(str, row)) for row in rows)]), name)


def visits(players=120, seed=1):
    """A player, the dice, and the times at which their visits begin."""
    dice = random.Random(seed)
    for player in range(players):
        first = START + dice.randrange(60) * DAY
        yield f"p{player}", dice, [first + day * DAY + dice.randrange(40_000) for day in range(dice.randint(1, 4))]


def climb(last, chance_at_last):
    """Attempts at levels. Whoever wins the last stops at once, and some who are stuck there give up."""
    dice = random.Random(2)
    for player in range(150):
        time, level = START + dice.randrange(60 * DAY), 1
        while level <= last and dice.random() > 0.02:
            won = dice.random() < (chance_at_last if level == last else 0.7)
            yield f"p{player}", time, level, won
            time += DAY if dice.random() < 0.25 else dice.randint(60, 400)
            level += won


def test_finished_means_that_the_last_level_was_won(tmp_path):
    rows = [(player, time, level, 3, 2 * won) for player, time, level, won in climb(8, 0.1)]
    game, proposal = proposed(table(tmp_path, "player,time,level,attempts,successes", rows))
    assert {key: bounds.at_least for key, bounds in game.finished.where.items()} == {"level": 8, "successes": 1}
    assert (game.progress.property, game.progress.attempts, *game.progress.completed) == (
        "level",
        "attempts",
        "successes",
    )
    assert "win level 8 stop there. That is an ending" in " ".join(proposal.notes)


def test_a_game_without_a_last_level_has_progress_and_no_ending(tmp_path):
    game, _ = proposed(table(tmp_path, "player,time,Level,won", climb(1000, 0)))
    assert (game.progress.completed, game.finished) == ({"won": True}, None)


@pytest.mark.parametrize(
    ("header", "name_step", "finished"),
    [
        ("task", lambda step: step, {"where": {"task": {"at_least": 7}}}),
        ("lesson", lambda step: "gfedcba"[step - 1], {"where": {"lesson": "a"}}),
        ("event", lambda step: f"unit_{step}", {"event": ("unit_7",)}),
    ],
)
def test_the_last_step_of_a_course_is_its_ending(tmp_path, header, name_step, finished):
    rows = [(player, time, name_step(step)) for player, time, step, won in climb(7, 0.7) if won]
    game, _ = proposed(table(tmp_path, f"player,time,{header}", rows))
    assert game.finished.model_dump(exclude_defaults=True) == finished
    assert game.progress.steps == (() if header == "task" else tuple(map(name_step, range(1, 8))))


@pytest.mark.parametrize("failures", [True, False])
def test_an_attempt_with_a_start_and_an_end_counts_once(tmp_path, failures):
    rows = []
    for player, time, level, won in climb(6, 0.5):
        names = ["level_start", "shop_opened", *(["level_complete"] if won else ["level_failed"] * failures)]
        rows += [(player, time + at, name, level) for at, name in enumerate(names)]
    game, _ = proposed(table(tmp_path, "player,time,event,level", rows))
    assert game.progress.event == (("level_complete", "level_failed") if failures else ("level_start",))
    assert game.finished.event == ("level_complete",)


def test_in_daily_totals_a_day_is_a_session(tmp_path):
    days = {(player, datetime.fromtimestamp(time, UTC).date(), level) for player, time, level, _ in climb(15, 0.5)}
    path = table(tmp_path, "player,date,level,attempts,successes", sorted((*day, 2, 1) for day in days))
    game, proposal = proposed(path)
    assert read(path, toml=proposal.toml).history.sessions == len({day[:2] for day in days})
    assert game.progress.attempts == "attempts"


def test_row_numbers_are_not_the_player_and_identifiers_are_not_averaged(tmp_path):
    popularity = [random.Random(each).lognormvariate(0, 1) for each in range(14)]
    rows = [
        (player, time + 100 * at, dice.randint(1, 30), dice.choices(range(14), popularity)[0], dice.randint(1, 30))
        for player, dice, times in visits()
        for time in times
        for at in range(3)
    ]
    path = table(tmp_path, "id,learner,time,task,gizmo,hints", ((at, *row) for at, row in enumerate(rows)))
    with pytest.raises(BadInput, match='set player_id = "learner"'):
        proposed(path)
    game, _ = proposed(path, given=parse_game('columns = { player_id = "learner" }'))
    assert ({feature.mean for feature in game.features.values()} - {None}, game.progress) == ({"hints"}, None)


@pytest.mark.parametrize(("column", "per_second"), [("match_seconds", 1), ("heist_ms", 1000), ("Match Length", 1000)])
def test_a_long_match_does_not_end_a_session(tmp_path, column, per_second):
    rows, sessions = [], 0
    for player, dice, times in visits():
        for time in times:
            sessions += 1
            for _ in range(3):
                time += (seconds := dice.randint(600, 2700)) + dice.randint(10, 200)
                rows.append((player, time, dice.randint(1, 9), seconds * per_second))
    path = table(tmp_path, f"player,time,load_seconds,{column}", rows)
    before, after = read(path), read(path, toml=proposed(path)[1].toml)
    assert before.history.sessions > 1.3 * after.history.sessions == 1.3 * sessions
    assert [event["id"] for event in before.events] == [event["id"] for event in after.events]

    game, proposal = proposed(table(tmp_path, f"player,time,load_seconds,{column}", [*rows, ("q", START, 1, -1)]))
    assert (game.columns.duration, "would be rejected" in proposal.toml) == (None, True)


def shop(currencies):
    for player, dice, times in visits():
        device = {"ab_group": dice.choice("AB"), "os_version": dice.choice(["14", "15"])}
        for time in times:
            device["app_version"] = "1.9" if time < START + 30 * DAY else "1.10"
            offer = {"price": dice.choice([0.99, 4.99]), "currency": dice.choice(currencies)}
            for at, name in enumerate(["open", "offer_shown", dice.choice(["purchase", "purchase_failed"])]):
                yield {
                    "player_id": player,
                    "name": name,
                    "time": time + at,
                    "properties": offer if at else dict(device),
                }


def test_arms_and_versions_are_compared_and_only_what_was_paid_is_value(tmp_path):
    game, _ = proposed(save(tmp_path, json_lines(*shop(["EUR"]))))
    assert (game.compare, game.segments[0]) == (("ab_group", "app_version"), "ab_group")
    assert (game.value.event, game.value.property, game.value.where) == (("purchase",), "price", {})


def test_currencies_are_not_added_up(tmp_path):
    game, proposal = proposed(save(tmp_path, json_lines(*shop(["gems"] * 5 + ["USD"] * 3 + ["JPY"]))))
    assert (game.value.currency, "cannot be added up" in " ".join(proposal.notes)) == ("USD", True)
    assert proposed(save(tmp_path, json_lines(*shop(["gems"]))))[0].value is None


def test_revenue_is_value_unless_it_is_a_running_total(tmp_path):
    rows = [(p, t + at, dice.choice([0, 0, 2, 5])) for p, dice, times in visits() for t in times for at in range(3)]
    assert proposed(table(tmp_path, "player,time,revenue", rows))[0].value.property == "revenue"
    spent = {}
    totals = [(p, t, spent.update({p: spent.get(p, 0) + amount}) or spent[p]) for p, t, amount in rows]
    assert proposed(table(tmp_path, "player,time,revenue", totals))[0].value is None


def test_heartbeats_are_ignored_and_bots_are_pointed_out(tmp_path):
    rows = [('"a ""b"""', START + 1200 * at, "match") for at in range(150)]
    rows += [("fast", START + at, "match") for at in range(1100)]
    rows += [("marathon", START + 90 * at, "match") for at in range(800)]
    rows += [("idle", START + 600 * at, "Heartbeat") for at in range(400)]
    for player, dice, times in visits(30):
        for time in times:
            rows += [(player, time + 60 * at + dice.randint(0, 2), "perf") for at in range(12)]
            rows += [(player, time + dice.randrange(700), name) for name in ["match"] * 3 + ["Heartbeat"]]
    game, proposal = proposed(table(tmp_path, "player,time,event", rows))
    assert (game.ignore, game.exclude) == (("Heartbeat", "perf"), None)
    assert "perf" not in used(game)
    switched_on = parse_game(proposal.toml.replace("# exclude =", "exclude ="))
    assert sorted(switched_on.exclude.where["$player"]) == ['a "b"', "fast"]


def test_a_table_of_players_gives_segments_and_arms_but_no_stand_in(tmp_path):
    everyone = list(visits())
    events = table(tmp_path, "player,time", [(player, time) for player, _, times in everyone for time in times])
    rows = [
        (p, dice.choice(["DE", "FR"]), dice.choice("AB"), "gold" if len(t) > 2 else "tin") for p, dice, t in everyone
    ]
    game, _ = proposed(events, traits=[table(tmp_path, "id,Country,variant,rank", rows, "players.csv")])
    assert (game.segments, game.compare, game.files) == (("variant", "country"), ("variant",), {})


def test_a_definition_that_only_names_columns_gets_studies_and_keeps_its_sessions(tmp_path):
    rows = [
        (p, t + at, dice.randrange(900))
        for p, dice, times in visits()
        for t in times
        for at in range(dice.randint(1, 4))
    ]
    text = '# mine\n[columns]\nplayer_id = "who"'
    given = parse_game(text)
    assert (given.only_reads_files, parse_game("features = {}").only_reads_files) == (True, False)
    path = table(tmp_path, "who,time,score,platform", [(*row, "ios" if row[0] < "p5" else "web") for row in rows])
    completed = with_studies(text, propose_game([path], NOW, given=given)).toml
    game = parse_game(completed)
    assert (set(game.features), game.segments) == ({"mean_score", "events_per_session"}, ("platform",))
    assert (game.columns, game.sessions, "# mine" in completed) == (given.columns, given.sessions, True)
