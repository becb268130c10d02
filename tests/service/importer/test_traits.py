import pytest

from schemas.errors import BadInput
from schemas.times import DAY
from service.importer.history import read_history
from service.importer.importing import import_history
from tests.service.importer.reading import NOW, read, save
from tests.support.pipeline import at, event

DEFINITION = 'segments = ["country"]\ncompare = ["arm"]\nexclude = { where = { staff = true } }'


def test_traits_reach_players_who_have_settled_and_are_no_play(make_pipeline, tmp_path):
    pipeline = make_pipeline(DEFINITION, shards=2)
    pipeline.send(event("007", 1), event("moved", 1, country="IT"), event("tester", 1)).tick(2).tick(30).work()

    def load(text, now):
        with read_history([], pipeline.game, now, traits=[save(tmp_path, text)]) as history:
            return import_history(pipeline.system, history)

    report = load(
        "User ID;Country;arm;staff\n007;DE;b;\nmoved;FR;a;\ntester;FR;a;TRUE\nabsent;FR;a;\nnull;FR;a;\n", NOW
    )
    assert (report.traits, report.rejected_by_reason, report.players) == (4, {"placeholder_player": 1}, 2)
    bond, moved = pipeline.player("007"), pipeline.player("moved")
    assert (bond.segments[0][1], moved.segments[0][1]) == ("DE", "IT")
    with pipeline.history() as history:
        assert history.db.execute("SELECT compare_0 FROM players ORDER BY ALL").fetchall() == [("a",), ("b",)]
    assert (bond.events, bond.first_seen, bond.last_seen) == (1, at(1), at(1))

    load("id,country\n007,AT\n", NOW + DAY)
    assert pipeline.player("007").segments[0][1] == "AT"


def test_what_would_be_lost_or_is_in_doubt_is_said(tmp_path):
    notes = read(toml=DEFINITION, traits=[save(tmp_path, "player,country,shoe\na,DE,41\na,FR,41\n")]).notes
    assert 'only logged: "shoe"' in notes
    assert "'a', have several rows" in notes
    with pytest.raises(BadInput, match="no one column is evidently the player"):
        read(traits=[save(tmp_path, "who,country\na,DE\n")])
