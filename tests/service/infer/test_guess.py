import random

import pytest

from schemas.errors import BadInput
from schemas.game import parse_game
from schemas.times import DAY, HOUR, MINUTE
from service.infer.guess import propose_game, reads_alike
from tests.service.importer.reading import NOON, NOW, json_lines, read, save
from tests.support.needs import real_data


def proposed(*paths, **options):
    proposal = propose_game(paths, NOW, **options)
    return parse_game(proposal.toml), proposal


def used(game):
    """Every event and property that the definition would give a model."""
    names = set(game.segments)
    for rule in [*game.activations.values(), *game.features.values()]:
        names |= {*rule.event, *rule.where, *(getattr(rule, "share", None) or ()), getattr(rule, "mean", None)}
    return names - {None}


def test_what_players_do_is_proposed_and_stand_ins_for_the_outcome_are_not(tmp_path):
    """The stand-ins have innocent names, so only the data can give them away."""
    dice, lines = random.Random(3), ["user,time,event,score,platform,xp,tier,points,left"]
    for player in range(300):
        days, platform, curious = dice.randint(1, 9), dice.choice(["ios", "web"]), dice.random() < 0.4
        start, xp = NOON // 10**6 + dice.randrange(60) * 86_400, 0
        for day in range(days):
            names = ["match"] * dice.randint(1, 3) + ["map_opened"] * (curious and dice.random() < 0.7)
            names += ["badge"] * (day == 4) + ["survey"] * (day == days - 1 and player % 2) + ["push_sent"]
            for minute, name in enumerate(names):
                xp += dice.randint(1, 50)
                joined = f"{'gold' if days > 5 else 'tin'},{days * 100 + player % 97},{days - day}"
                time = start + day * 86_400 + minute * 60
                lines.append(f"u{player},{time},{name},{dice.randrange(900)},{platform},{xp},{joined}")
    game, proposal = proposed(save(tmp_path, "\n".join(lines)))
    assert used(game) == {"match", "map_opened", "score", "platform"}
    assert (game.activations["map_opened"].kind, game.ignore, game.churn_after) == ("ui", (), 7 * DAY)
    assert 'not play, and need no entry in ignore: "push_sent"' in proposal.toml
    for stand_in in ["xp", "tier", "points", "left", "survey", "badge"]:
        assert any("stand-in" in note and f'"{stand_in}"' in note for note in proposal.notes)


def test_summaries_give_sessions_modes_and_rules_on_their_inner_events(tmp_path):
    dice = random.Random(4)
    matches = [
        {"type": "session", "player_id": f"p{dice.randrange(80)}", "name": "match", "time": NOON + i * HOUR}
        | {"properties": {"mode": dice.choice(["cup", "duel"]), "won": dice.random() < 0.5}}
        | {"events": [{"name": "play", "properties": {"yards": dice.randrange(60)}}] * dice.randint(1, 3)}
        for i in range(400)
    ]
    game, _ = proposed(save(tmp_path, json_lines(*matches)))
    assert game.by_summaries
    assert {"win_cup", "usage_duel"} <= game.all_features().keys()
    assert game.features["mean_yards"].event == ("play",)


def test_the_proposal_reads_its_own_files_as_they_were_read_without_it(tmp_path):
    first = save(
        tmp_path, "User ID;Event;Date;Play Time\n" + "".join(f"u{i};go;{i + 1}/03/2026;{i % 4},5\n" for i in range(20))
    )
    second = save(tmp_path, "player,ts\nq,1772366400\n", "more [2].csv")
    game, proposal = proposed(first, second)
    assert game.files["events.csv"].time_format == "day-first"
    assert read(first, second, toml=proposal.toml).events == read(first, second).events


def test_any_text_in_the_data_stays_text_in_the_definition(tmp_path):
    names = ['say "hi"\n[modes]', "quit", "Quit", "日本語", "\\\x7f😀", "!!!"]
    events = [{"player_id": f"p{i}", "name": names[i % 6], "time": NOON + j} for i in range(30) for j in range(2)]
    game, _ = proposed(save(tmp_path, json_lines(*events), "ゲーム.jsonl"))
    assert {activation.event[0] for activation in game.activations.values()} == set(names)


@pytest.mark.parametrize("churn_after", [None, 10 * MINUTE, 30 * DAY])
def test_one_row_is_enough_for_a_valid_definition(churn_after, tmp_path):
    game, _ = proposed(save(tmp_path, "user,time,score\np,1772366400,3\n"), churn_after=churn_after)
    assert (game.churn_after, game.activations) == (churn_after or DAY, {})


def test_given_columns_are_kept(tmp_path):
    given = parse_game('columns = { player_id = "who", timezone = "Asia/Tokyo" }')
    game, _ = proposed(save(tmp_path, "who,time\np,2026-03-01 12:00\n"), given=given)
    assert (game.columns.player_id, game.columns.timezone) == (("who",), "Asia/Tokyo")


def test_a_file_whose_rows_are_all_refused_says_why(tmp_path):
    with pytest.raises(BadInput, match=r"line 2: .*lost digits"):
        proposed(save(tmp_path, "user,time\n7.65612E+16,1772366400\n"))


@pytest.mark.parametrize(
    ("name", "players", "wanted", "unwanted"),
    [
        ("dodge-the-mud.csv.gz", "25,954", {"score"}, set()),
        ("robotanik-solves.csv.gz", "10,463", {"puzzle", "solve_seconds"}, {"order"}),
        ("waves-events.tsv.gz", "45", {"CUSTOM.4", "slider"}, {"index", "level", "remote_addr", "session_id"}),
    ],
)
def test_real_games_get_their_players_and_rules(name, players, wanted, unwanted):
    game, proposal = proposed(real_data(name))
    assert f"of {players} players" in proposal.toml
    assert wanted <= used(game)
    assert not unwanted & used(game)
    assert (game.by_summaries, game.finished, len(game.activations) >= 3) == (False, None, True)


def test_levels_that_share_one_time_become_sessions_and_the_last_is_the_end():
    game, proposal = proposed(real_data("jo-wilder-levels.csv.gz"))
    assert "of 2,601 players" in proposal.toml
    assert (game.by_summaries, game.columns.order, game.finished.where["level"].at_least) == (True, "level", 23)
    assert "level" not in used(game)
    assert game.activations["count_notebook_uses_1"].kind == "ui"


@pytest.mark.parametrize(
    ("setting", "alike"),
    [("", True), ('columns.order = "n"', False), ('columns.duration = "n"', False), ('ignore = ["ping"]', False)],
)
def test_files_are_read_again_only_if_the_proposal_changes_what_they_give(setting, alike, tmp_path):
    path = save(tmp_path, "user,time,n,duration\n" + "".join(f"p{i % 3},{NOON + i * HOUR},{i},5\n" for i in range(9)))
    game, proposal = proposed(path)
    changed = parse_game(setting) if setting else game
    assert reads_alike(read(path).history, parse_game(""), changed) == alike
    assert read(path, toml=proposal.toml).rows == read(path).rows
