"""An erased player leaves every answer at once, and every file soon after."""

import pytest

from consumers.archive import Archive, Conflict, Link, Tombstone, maintenance
from consumers.archive.copying import copy_archive
from consumers.log.partitioning import address, digest, player_key
from consumers.runtime import wall_clock
from schemas.times import DAY, HOUR
from tests.support.archives import add, add_live, at, erase, files_holding, row, stored

ROWS = [
    row("account", 1, "before"),
    row("account", 3, "after"),
    row(None, 1, "twin", guest_id="account"),
    row(None, 1, "as guest", guest_id="guest"),
    row("other", 1, "mention", guest_id="guest"),
    row("other", 1, "link", guest_id="guest", type="link", name=None),
    row("other", 3, "later mention", guest_id="guest"),
]
SURVIVORS = [
    ("after", "account", None, False),
    ("later mention", "other", "guest", True),
    ("mention", "other", None, False),
    ("twin", None, "account", True),
]


@pytest.mark.parametrize("when", ["pending", "purged", "arriving later"])
def test_a_tombstone_covers_the_ids_own_events_and_blanks_it_in_those_of_others(anywhere, when):
    if when != "arriving later":
        add(anywhere, *ROWS)
    erase(anywhere, "account", 2)
    erase(anywhere, "guest", 2, guest=True)
    if when == "arriving later":
        assert add(anywhere, *ROWS).progress.rejected == {"erased": 3}
    if when == "purged":
        anywhere.maintain(wall_clock.now())
        assert anywhere.progress().purged == 2
    assert stored(anywhere, "id, player_id, guest_id, twin_key IS NOT NULL") == SURVIVORS


def test_no_file_of_any_table_or_log_holds_an_erased_id(archive, tmp_path):
    # These would be the smallest and the largest value in a file's statistics.
    gone = ["000-erased-player", "zzz-erased-player"]
    members = archive.table("members", {"id": "VARCHAR", "key": "BIGINT", "time": "BIGINT"}, erase_by=("key", "time"))
    for n in range(22):
        add_live(archive, row(gone[n % 2], n / 5, gone[0]), row("stays", n / 5, guest_id=gone[1]))
        archive.maintain(wall_clock.now())
    with archive.connect() as db:
        db.execute("CREATE TABLE new (id VARCHAR, key BIGINT, time BIGINT)")
        db.executemany("INSERT INTO new VALUES (?, ?, 1)", [(each, player_key(each)) for each in (*gone, "stays")])
        members.append(db, "new")
    archive.documents.put("notes", gone[0], gone[1].encode())
    assert list(tmp_path.rglob("*.checkpoint.parquet"))
    holding = files_holding(tmp_path, "erased-player")
    assert {path.relative_to(tmp_path).parts[2] for path in holding} == {"events", "members", "documents"}
    assert not any("_delta_log" in path.parts for path in holding)

    for each in gone:
        erase(archive, each, 9)
        erase(archive, each, 9, guest=True)
    archive.documents.delete("notes", gone[0])
    with archive.read() as reading:
        reading.attach(members, "members")
        assert reading.db.execute("SELECT id FROM members").fetchall() == [("stays",)]
    archive.maintain(wall_clock.now())

    assert files_holding(tmp_path, "erased-player") == []
    assert stored(archive) == [("stays", None)] * 22
    with archive.connect() as db:
        assert db.execute(f"SELECT id FROM {members.scan(members.snapshot().files)}").fetchall() == [("stays",)]


def test_a_large_archive_gathers_erasures_and_purges_them_well_within_a_day(archive, monkeypatch, tmp_path):
    monkeypatch.setattr(maintenance, "SMALL_TABLE_BYTES", 0)
    add(archive, row("first-player", 1), row("second-player", 1))
    now = wall_clock.now()
    for player in ("first-player", "second-player"):
        erase(archive, player, 2)
        archive.maintain(now)
    assert stored(archive) == []
    archive.maintain(now + HOUR)
    assert files_holding(tmp_path, "second-player")
    archive.maintain(now + DAY // 2)
    assert files_holding(tmp_path, "-player") == []


def test_a_process_that_starts_finishes_the_vacuum_that_another_could_not(archive, tmp_path):
    add(archive, row("erased-player", 1))
    erase(archive, "erased-player", 2)
    with archive.read():
        archive.maintain(wall_clock.now())
    assert files_holding(tmp_path, "erased-player")
    Archive.open(archive.location, "game").maintain(wall_clock.now())
    assert files_holding(tmp_path, "erased-player") == []


def test_links_and_erasures_are_numbered_in_order_and_never_repeated(anywhere, tmp_path):
    first, second = (Link(address(guest), address("account"), at(1), 7) for guest in "gh")
    assert anywhere.add_links([first, first]) == 1
    with pytest.raises(Conflict):
        anywhere.add_links([second], after=0)
    assert anywhere.add_links([second, first], after=1) == 1
    tombstones = [Tombstone(digest(player), 3, at(2)) for player in "cab"]
    assert [anywhere.add_erasures(tombstones[:end]) for end in (1, 3, 3)] == [1, 2, 0]

    copy_archive(anywhere, tmp_path / "copy")
    copy = Archive.open(tmp_path / "copy", "game")
    assert copy.erasures(after=1) == tombstones[1:]
    with copy.read() as reading:
        links = reading.db.execute("SELECT sequence, guest_key, account_key FROM links ORDER BY ALL").fetchall()
    assert links == [(1, player_key("g"), player_key("account")), (2, player_key("h"), player_key("account"))]
