"""`onemore sql`, run in the test's own process on an archive with links, an exclusion and an erasure."""

import duckdb
import pytest

from schemas.errors import BadInput
from service.cli.sql import sql
from tests.support.pipeline import event, guest_event, link

GAME = """
timezone = "Asia/Tokyo"
segments = ["platform"]
value = { property = "price" }
activations = { shopped = { event = "shop" } }
exclude = { where = { tester = true } }
"""


def test_the_views_resolve_links_and_a_query_can_only_read(make_pipeline, tmp_path, capsys, monkeypatch):
    pipeline = make_pipeline(GAME).send(
        *(guest_event("g", 0.75, platform="ios"), link("g", "=p", 1), event("=p", 2, "shop", price=1.99)),
        *(event("=p", 3, "push_sent"), guest_event("lone", 1), event("tester", 0, tester=True), event("erased", 0)),
    )
    location = pipeline.work().erase("erased", 4).work().system.archive.location
    monkeypatch.chdir(tmp_path)

    def lines(query):
        sql(query, archive=location)
        return capsys.readouterr().out.splitlines()

    assert lines("SELECT * EXCLUDE (is_veteran, finished_at, last_seen) FROM players ORDER BY player_id;") == [
        "player_id,first_day,first_seen,sessions,events,revenue,segment_platform,activation_shopped",
        "'=p,2024-01-02,2024-01-01T18:00:00Z,2,2,1.990000,ios,2024-01-03T00:00:00Z",
        "lone,2024-01-02,2024-01-02T00:00:00Z,1,1,0.000000,,",
    ]
    joined = """
        SELECT name, play, sent_player_id IS NULL, properties ->> 'platform', count(start_time), sum(amount)::DOUBLE
        FROM events LEFT JOIN sessions USING (player_id, day) LEFT JOIN payments USING (player_id, day)
        WHERE player_id = '=p' AND type = 'event' GROUP BY ALL ORDER BY name
    """
    assert lines(joined)[1:] == ["play,true,true,ios,1,", "push_sent,false,false,,0,", "shop,true,false,,1,1.99"]

    sql("FROM sessions", out=tmp_path / "sessions.parquet", archive=location)
    assert duckdb.sql("SELECT count(*) FROM 'sessions.parquet'").fetchall() == [(3,)]
    for query, words in {
        "COPY events TO 'copy.csv'": "only reads",
        "SELECT 1; COPY events TO 'copy.csv'": "only reads",
        "PIVOT events ON name": "must list its values",
        "FROM users": "The views are events",
        "SELECT name::INTEGER FROM events": "Could not convert",
    }.items():
        with pytest.raises(BadInput, match=words):
            sql(query, out=tmp_path / "result.csv", archive=location)
    assert not list(tmp_path.glob("*.csv"))
