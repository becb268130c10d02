"""Further tables, and documents."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from consumers.archive import Archive, Conflict
from consumers.runtime import wall_clock

COLUMNS = {"month": "INTEGER", "player": "BIGINT", "steps": "STRUCT(name VARCHAR, won BOOLEAN)[]"}


def test_rows_are_replaced_in_one_commit_unless_another_writer_has_moved_on(anywhere):
    table = anywhere.table("parts", COLUMNS, ["month"])
    with anywhere.connect() as db:
        db.execute("CREATE TABLE old AS SELECT n % 2 AS month, n AS player, [] AS steps FROM range(4) AS rows(n)")
        db.execute("CREATE TABLE new AS SELECT 1 AS month, 3 AS player, [{name: 'a', won: true}] AS steps")
        table.append(db, "old", transactions={"batch": 1}, expect={"batch": 0})
        with pytest.raises(Conflict):
            table.append(db, "old", transactions={"batch": 1}, expect={"batch": 0})
        assert (
            table.replace(db, "new", "player >= $least", {"least": 2}, partitions=[1], transactions={"batch": 2}) == 1
        )

    other = Archive.open(anywhere.location, "game")
    with other.read() as reading:
        assert reading.attach_if_present("parts", COLUMNS, "parts") == {"batch": 2}
        assert reading.attach_if_present("absent", COLUMNS, "absent") == {}
        found = reading.db.execute("SELECT player, steps FROM (FROM parts UNION ALL FROM absent) ORDER BY 1").fetchall()
    assert found == [(0, []), (1, []), (2, []), (3, [{"name": "a", "won": True}])]
    assert (other.table_names("par"), other.table_names("abs")) == (["parts"], [])
    other.drop_table("parts")
    assert (anywhere.table_names("par"), table.transactions()) == ([], {})


def test_documents_keep_their_latest_values_through_compaction(anywhere):
    documents, keys = anywhere.documents, ["", "../it's", *map(str, range(8))]
    for key in keys:
        documents.put("campaign", key, b"old")
    documents.put("trigger", "0", b"another kind")
    anywhere.maintain(wall_clock.now())
    documents.update("campaign", {"0": b"\x00\xff new"}, ["1"])

    other = Archive.open(anywhere.location, "game").documents
    assert dict(other.items("campaign")) == {key: b"old" for key in keys if key != "1"} | {"0": b"\x00\xff new"}
    assert (other.get("trigger", "0"), other.get("campaign", "1"), other.keys("none")) == (b"another kind", None, [])
    assert (other.version("campaign"), other.version("trigger"), other.version("none")) == (11, 1, 0)


def test_a_document_that_is_changed_by_its_version_loses_no_update(anywhere):
    def count_three(documents):
        done = 0
        while done < 3:
            version, value = documents.version("counter"), documents.get("counter", "n") or b"0"
            try:
                documents.put("counter", "n", b"%d" % (int(value) + 1), if_version=version)
            except Conflict:
                continue
            done += 1

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(count_three, [anywhere.documents] * 2 + [Archive.open(anywhere.location, "game").documents]))
    assert anywhere.documents.items("counter") == [("n", b"9")]
