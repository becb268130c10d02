"""A player who ever meets `exclude` is in no model, list or count."""

import pytest

from consumers.log import Entry
from consumers.store.players import all_players, is_excluded
from consumers.worker.control import Traits, encode
from schemas.errors import BadInput
from schemas.game import parse_game
from service.queries.analytics import Analytics
from tests.support.pipeline import at, event, guest_event, link

DEV = 'ignore = ["ping"]\nexclude = { where = { build = "dev" } }'


def counted(pipeline):
    analytics = Analytics(pipeline.system)
    return analytics.activity().days, analytics.cohorts().cohorts


@pytest.mark.parametrize(
    ("giveaway", "place"),
    [
        (event("tester", 1, build="dev"), 0),
        (event("tester", 1, "ping", build="dev"), 3),
        (event("tester", 1, events=[{"name": "cheat", "properties": {"build": "dev"}}]), 3),
        (guest_event("laptop", 1, build="dev"), 0),
        (guest_event("laptop", 1, build="dev"), 3),
    ],
)
def test_the_game_is_as_if_they_had_never_played(make_pipeline, giveaway, place):
    real = [event("ann", 0), event("ann", 2, build="release")]
    theirs = [event("tester", 0), link("laptop", "tester", 0), guest_event("laptop", 2)]
    theirs.insert(place, giveaway)
    pipeline, clean = make_pipeline(DEV, shards=2), make_pipeline(DEV, shards=2).send(*real).work()
    for each in (*real, *theirs, event("tester", 3)):
        pipeline.send(each).apply()
    assert [player.id for _, player in all_players(pipeline.store)] == ["ann"]
    found, wanted = (each.tick(20).work().train().dump() for each in (pipeline, clean))
    assert (found.pop("ids"), found.pop("counts")["applied"]) == ((1, 0, 1), 7)
    assert found == {name: wanted[name] for name in found}
    assert counted(pipeline) == counted(clean) != ([], [])
    assert [is_excluded(pipeline.store, each) for each in ("tester", "laptop", "ann")] == [True, True, False]


def test_traits_exclude_unless_the_rule_asks_for_an_event(make_pipeline):
    traits = Entry(0, encode(Traits("tester", at(0), {"build": "dev"})), "tester", "traits")
    for definition, players in ((DEV, 0), ('exclude = { event = "login", where = { build = "dev" } }', 1)):
        pipeline = make_pipeline(definition).send(event("tester", 1))
        pipeline.log.append([traits])
        assert pipeline.work().totals().players == players


def test_a_rule_may_name_ids(make_pipeline):
    pipeline = make_pipeline('exclude = { where = { "$player" = ["bot", 7, "rig"] } }')
    pipeline.send(event("bot", 0), event(7, 0), event("007", 0), event("qa", 0, guest_id="rig")).work()
    assert list(pipeline.dump()["players"]) == ["007"]


def test_a_rule_that_matches_everybody_is_refused():
    with pytest.raises(BadInput, match="exclude: give an event or a condition"):
        parse_game("exclude = {}")
