"""A/B tests and versions, from events in a real archive to their readout."""

import numpy as np
import pytest

from consumers.log import Entry
from consumers.players.timeline import Gap
from consumers.worker import control
from schemas import limits
from schemas.errors import BadInput
from schemas.game import parse_game
from service.importer.history import read_history
from service.importer.importing import import_history
from service.rendering.headlines import comparison_sentences
from tests.service.importer.reading import as_csv, save
from tests.support import trials
from tests.support.counts import analytics
from tests.support.pipeline import at, event, guest_event, link

GAME = 'compare = "arm"\nvalue = { property = "price", window = "7d" }\n'


def read(pipeline, *baselines):
    """Return the rows of the last group by measure, and the summaries by value."""
    found = analytics(pipeline).comparisons(baselines)
    return {row.measure: row for row in found.comparisons}, {group.value: group for group in found.groups}


def plan(pipeline, keys):
    pipeline.namespace.adopt(parse_game(f'name = "{pipeline.game.name}"\n{GAME}[experiments.arm]\n{keys}'))


def visitors(arm, players, returning, day=0, key="arm"):
    yield from (event(f"{arm}-{n}", day + 0.5, **{key: arm}) for n in range(players))
    yield from (event(f"{arm}-{n}", day + 1.5) for n in range(returning))


def test_every_measure_and_its_adjustment_equal_those_from_a_matrix_of_days(make_pipeline):
    trial = trials.simulate(np.random.default_rng(1), 410, veterans=True, play=0.7, pay=4)
    pipeline = make_pipeline(trials.DEFINITION).send(*trial.events()).tick(trials.LAST_DAY).work()
    (found, _), (expected, _) = read(pipeline), trials.read(trial.arrays(), trials.ONGOING)
    assert list(found) == ["d1", "d7", "d30", "value", "conversion", "sessions", "guild"]
    for measure, row in expected.items():
        assert dict(found[measure]) == pytest.approx(dict(row), abs=2e-6)
    assert found["sessions"].narrowed_by > 0.1
    assert found["conversion"].players < found["value"].players


def test_a_test_on_existing_players_is_measured_from_exposure_and_ends_without_a_rebuild(make_pipeline):
    pipeline = make_pipeline(GAME)
    for arm in "AB":
        for player in (f"{arm}{n}" for n in range(60)):
            pipeline.send(*(event(player, day) for day in (0, 1, 7, 30)), event(player, 40, arm=arm))
            pipeline.send(*(event(player, day) for day in (41, 47) if arm == "A"))
    pipeline.send(event("late", 45, arm="B")).tick(61).work()
    rows, groups = read(pipeline)
    assert (rows["d1"].mean, rows["d1"].baseline_mean, groups["B"].verdict) == (0, 1, "worse")
    assert (rows["d30"].players, rows["d30"].mean, rows["d1"].final) == (0, None, False)

    generation = pipeline.store.identity.generation
    plan(pipeline, 'control = "B"\nends = 2024-02-10')
    rows, groups = read(pipeline)
    assert (rows["d7"].final, rows["d30"].final, rows["d7"].baseline_players) == (True, False, 60)
    assert (groups["A"].verdict, pipeline.system.namespace.refresh().identity.generation) == ("better", generation)
    assert "leaves out 1 player exposed later" in groups["B"].message


def test_an_arm_that_lost_players_is_flagged_until_its_assignments_are_known(make_pipeline):
    pipeline = make_pipeline(GAME).send(*visitors("A", 500, 200), *visitors("B", 350, 200)).tick(10).work()
    rows, groups = read(pipeline)
    assert {(row.problem, row.verdict) for row in rows.values()} == {("sample_ratio", "unclear")}
    assert comparison_sentences(analytics(pipeline).comparisons()) == [groups["B"].message]
    assert "500 in A, 350 in B" in groups["B"].message

    pipeline.send(*(event(f"B-{n}", 0.4, "experiment_assigned", arm="B") for n in range(350, 425)))
    traits = (control.Traits(f"B-{n}", at(0.4), {"arm": "B"}) for n in range(425, 500))
    pipeline.log.append([Entry(0, control.encode(each), each.player_id, "traits") for each in traits])
    rows, groups = read(pipeline.work())
    assert (rows["d1"].mean, rows["d1"].baseline_mean, groups["B"].never_seen) == (0.4, 0.4, 150)
    assert {(row.problem, row.verdict) for row in rows.values()} == {(None, "unclear")}
    assert "150 players were assigned and never seen" in groups["B"].message


def test_a_table_without_times_counts_from_each_players_first_day_or_from_the_start(make_pipeline, tmp_path):
    pipeline = make_pipeline(GAME)
    plays = [{"player_id": f"p{n}", "time": at(day)} for n in range(6) for day in (0.5, 1.5, 20.5, 21.5)[: 2 + n % 3]]
    plays += [{"player_id": f"regular{n}", "time": at(day + 0.5)} for n in range(9) for day in range(30)]
    arms = [{"player_id": f"p{n}", "arm": "AB"[n % 2]} for n in range(8)]
    events, traits = save(tmp_path, as_csv(*plays)), save(tmp_path, as_csv(*arms), "arms.csv")
    with read_history([events], pipeline.game, at(30), traits=[traits]) as history:
        import_history(pipeline.system, history, clock=at(30))
    rows, groups = read(pipeline)
    assert (rows["d1"].players, rows["d1"].mean, groups["B"].never_seen) == (4, 0.75, 1)
    assert "give `starts`" in groups["A"].message

    plan(pipeline, "starts = 2024-01-21")
    assert read(pipeline)[0]["d1"].mean == 0.25


def test_a_player_who_met_two_arms_counts_once_in_the_first_and_is_mentioned(make_pipeline):
    pipeline = make_pipeline(GAME, shards=2).send(*visitors("A", 3, 0), *visitors("B", 3, 0))
    pipeline.send(guest_event("guest", 0.5, arm="B"), event("account", 1.5, arm="A"), link("guest", "account", 1.6))
    rows, groups = read(pipeline.tick(5).work())
    assert [(group.players, group.switched) for group in groups.values()] == [(3, 0), (4, 1)]
    assert rows["d1"].mean == 0.25
    assert "1 player met more than one arm" in groups["B"].message


def test_a_change_of_arm_within_one_session_is_noticed(make_pipeline):
    pipeline = make_pipeline(GAME).send(*visitors("A", 3, 0), *visitors("B", 3, 0))
    pipeline.send(event("A-0", 0.501, arm="B"), event("A-1", 0.501, arm="A"), event("A-2", 0.501))
    _, groups = read(pipeline.tick(5).work())
    assert [(group.players, group.switched) for group in groups.values()] == [(3, 1), (3, 0)]


def test_only_what_follows_exposure_counts_even_within_its_session(make_pipeline):
    pipeline = make_pipeline(GAME + 'activations.value = { event = "guild" }').send(*visitors("A", 1, 0))
    pipeline.send(event("p", 0.2), event("p", 0.499, "guild", price=5), event("p", 0.5, arm="B"))
    pipeline.send(event("p", 0.501, price=2), event("p", 6.9), event("p", 7.1, price=9))
    pipeline.send(event("q", 0.5, "guild", arm="B", price=1))
    rows, _ = read(pipeline.tick(10).work())
    found = {name: (rows[name].players, rows[name].mean) for name in list(rows)[3:]}
    assert found == {"value": (2, 1.5), "conversion": (1, 1), "sessions": (2, 1.5), "activation:value": (1, 1)}


def test_versions_are_in_order_with_the_newest_shown_and_a_note_on_gaps(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "COMPARED_VALUES", 3)
    pipeline = make_pipeline('compare = "version"')
    for version, players, day in [("1.9", 40, 0), ("1.10", 50, 10), ("1.2", 2, 11), ("1.11", 60, 20), ("2.0", 1, 30)]:
        pipeline.send(*visitors(version, players, players // 2, day, key="version"))
    pipeline.send(event("1.9-0", 31, version="2.0"), event("gone", 31, "push_sent", version="1.9"))
    rows, groups = read(pipeline.tick(40, Gap(at(11.6), at(11.9), final=True)).work())
    assert [(value, group.players) for value, group in groups.items()] == [
        *[("1.9", 40), ("1.10", 50), ("1.11", 60), ("2.0", 1), ("other", 2)]
    ]
    assert (groups["1.10"].left_out_by_gaps, groups["1.9"].switched, rows["d1"].problem) == (50, 0, None)
    assert "A gap in the feed left 50 players out" in groups["1.10"].message


def test_small_groups_count_as_other_and_any_group_can_be_the_baseline(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "COMPARED_VALUES", 2)
    pipeline = make_pipeline('compare = "arm"', shards=2)
    assert read(pipeline) == ({}, {})
    pipeline.send(*(event(f"p{n}", 0, arm=arm) for n, arm in enumerate("AAAABBBCDE"))).work()

    def groups(*baselines):
        return [(value, group.players) for value, group in read(pipeline, *baselines)[1].items()]

    assert groups() == groups("") == [("A", 4), ("B", 3), ("other", 3)]
    assert groups("arm:D") == groups("D") == [("D", 1), ("A", 4), ("B", 3), ("other", 2)]
    with pytest.raises(BadInput, match="no player's first value is 'Z'"):
        groups("Z")
