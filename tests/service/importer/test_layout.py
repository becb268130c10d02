"""Which columns are taken, in which units, and what is said of them."""

import pytest

from schemas.errors import BadInput
from schemas.times import DAY, HOUR, MINUTE, SECOND, format_time, to_datetime
from tests.service.importer.reading import NOON, as_csv, json_lines, read, save

PLAY = [
    (f"p{n}", NOON + day * DAY + n * HOUR + step * 5 * MINUTE)
    for day in range(3)
    for n in range(4)
    for step in range(3)
]
TIMES = sorted(time for _, time in PLAY)


def table(folder, columns, **options):
    return read(save(folder, as_csv(*({"player_id": player} | columns(time) for player, time in PLAY))), **options)


def written(time, pattern="%Y-%m-%d %H:%M:%S"):
    return to_datetime(time).strftime(pattern)


def nightly(time):
    return written(time // DAY * DAY + DAY + 2 * HOUR)


@pytest.mark.parametrize(
    "columns",
    [
        lambda t: {"created_at": nightly(t), "began": written(t)},
        lambda t: {"created_at": written(t + 20 * MINUTE), "client_event_time": t // 1000},
        lambda t: {"created_at": nightly(t), "day": written(t, "%Y-%m-%d"), "clock": written(t, "%H:%M")},
        lambda t: {"date": written(t, "%Y-%m-%d"), "start_time": written(t, "%I:%M %p"), "length": "00:04:10"},
        lambda t: {"play_date": written(t, "%d.%m.%Y"), "time": written(t, "%H:%M:%S")},
        lambda t: {"event_date": written(t, "%Y%m%d"), "began": written(t), "loaded_at": written(t + HOUR)},
        # Earlier times that are not those of play.
        lambda t: {"created_at": written(t), "joined": written(NOON - DAY), "sent": written(t - 2 * SECOND)},
        lambda t: {"time": written(t), "match_start": written(t - 20 * MINUTE), "event_date": written(t, "%Y-%m-%d")},
    ],
)
def test_the_time_of_play_is_taken(columns, tmp_path):
    assert [row.time for row in table(tmp_path, columns).rows] == TIMES


@pytest.mark.parametrize(
    ("columns", "setting"),
    [
        (lambda t: {"timestamp": nightly(t), "played_at": written(t)}, '"played_at"'),
        (lambda t: {"ingested_at": nightly(t), "played_at": written(t)}, '"played_at"'),
        (lambda t: {"date": written(t, "%F"), "from": written(t, "%R"), "to": written(t, "%R")}, '["date", "from"]'),
    ],
)
def test_a_doubtful_time_names_the_better_column(columns, setting, tmp_path):
    with pytest.raises(BadInput) as error:
        table(tmp_path, columns)
    assert f"set time = {setting}" in str(error.value)
    assert [row.time for row in table(tmp_path, columns, toml=f"columns.time = {setting}").rows] == TIMES


@pytest.mark.parametrize(("day", "what"), [("2025-10-26", "repeats"), ("2026-03-29", "skips")])
def test_local_times_that_daylight_saving_makes_doubtful_are_counted(day, what, tmp_path):
    path = save(
        tmp_path, "player_id,time\n" + "".join(f"p,{day} {clock}\n" for clock in ("01:59", "02:00", "02:59", "03:00"))
    )
    assert (
        f"2 local times are in an hour that daylight saving {what}"
        in read(path, toml='columns.timezone = "Europe/Berlin"').notes
    )
    assert "daylight saving" not in read(path).notes


@pytest.mark.parametrize(
    ("column", "value", "toml"),
    [
        ("duration", lambda s: s, ""),
        ("duration", lambda s: s * 1000, ""),
        ("duration", lambda s: f"00:{s // 60:02}:{s % 60:02}", ""),
        ("duration", lambda s: f"PT{s}S", ""),
        ("durationMs", lambda s: s * 1000, ""),
        ("Duration (minutes)", lambda s: s / 60, ""),
        ("match_ms", lambda s: s * 1000, 'columns.duration = "match_ms"'),
        ("match_seconds", lambda s: s, 'columns.duration = "match_seconds"'),
        ("duration", lambda s: s * 10**6, 'columns.duration_unit = "us"'),
    ],
)
@pytest.mark.parametrize("least", [20, 200])
def test_a_duration_is_read_in_its_unit(column, value, toml, least, tmp_path):
    def seconds(time):
        return least + time // MINUTE % 7

    found = table(tmp_path, lambda t: {"time": t, column: value(seconds(t))}, toml=toml)
    assert [event["duration"] for event in found.events] == pytest.approx([seconds(time) for time in TIMES])


@pytest.mark.parametrize("seconds", [lambda t: 9000 + t % HOUR // SECOND, lambda t: 7200 + t // HOUR % 24])
def test_a_sessions_length_on_each_of_its_rows_stays_seconds(seconds, tmp_path):
    found = table(tmp_path, lambda t: {"time": t, "duration": seconds(t)})
    assert [event["duration"] for event in found.events] == [seconds(time) for time in TIMES]


def test_a_duration_that_overlaps_in_any_unit_is_not_guessed(tmp_path):
    def columns(time):
        return {"time": time, "duration": 80_000_000 + time // MINUTE % 7}

    assert "duration" not in table(tmp_path, columns).events[0]
    with pytest.raises(BadInput, match=r"overlap.*duration_unit"):
        table(tmp_path, columns, toml='columns.duration = "duration"')


@pytest.mark.parametrize("counter", ["id", "uid", "attempt_id"])
def test_a_column_that_is_unique_in_each_row_is_neither_taken_nor_advised_as_the_player(counter, tmp_path):
    rows = [{counter: n, "task": n % 3, "learner": player, "time": time} for n, (player, time) in enumerate(PLAY)]
    with pytest.raises(BadInput, match='set player_id = "learner"') as error:
        read(save(tmp_path, as_csv(*rows)))
    assert f'"{counter}"' not in str(error.value).partition("Candidates")[2]
    assert read(save(tmp_path, as_csv(*(row | {"device_id": row["learner"]} for row in rows)))).history.players == 4


@pytest.mark.parametrize(
    ("account", "guest", "toml"),
    [
        ("user_id", "device_id", ""),
        ("Player ID", "Guest ID", ""),
        ("player_id", "install_id", ""),
        ("login", "phone", 'columns = { player_id = "login", guest_id = "phone" }'),
    ],
)
def test_a_guests_column_is_passed_on(account, guest, toml, tmp_path):
    rows = [("", "g1"), ("\\N", "g1"), ("ada", "g1"), ("bo", "g1"), ("cy", "null"), ("", "")]
    text = as_csv(*({account: a, guest: g, "time": NOON + n} for n, (a, g) in enumerate(rows)))
    found = read(save(tmp_path, text), toml=toml)
    assert [(e.get("player_id"), e.get("guest_id"), e.get("properties")) for e in found.events] == [
        *[(None, "g1", None)] * 2,
        ("ada", "g1", None),
        ("bo", "g1", None),
        ("cy", None, None),
    ]
    assert (found.history.players, found.history.sessions, found.rejected) == (3, 3, [(7, "placeholder_player")])


def test_onemores_own_guests_and_links_are_read_however_late_they_come(tmp_path):
    guests = [{"guest_id": "g", "name": "x", "time": NOON + n} for n in range(2100)]
    link = {"type": "link", "guest_id": "g", "player_id": "ada", "time": NOON + HOUR}
    found = read(save(tmp_path, json_lines(*guests, link)))
    assert ({event["guest_id"] for event in found.events}, found.links, found.rejected) == ({"g"}, [link], [])


@pytest.mark.parametrize(
    ("toml", "sessions"),
    [
        ("", 12),
        ('sessions.gap = "4m"', 36),
        ('ignore = ["event"]', 0),
        ('sessions = { by = "summaries", events = ["event"] }', 36),
    ],
)
def test_sessions_are_counted_as_the_definition_has_them(toml, sessions, tmp_path):
    found = table(tmp_path, lambda t: {"time": t}, toml=toml)
    assert (found.history.players, found.history.sessions, "Warning" in found.notes) == (
        sessions and 4,
        sessions,
        False,
    )


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        (lambda n: (f"p{n}", NOON + n * HOUR), "Nearly every player has one event"),
        (lambda n: (f"p{n % 9}", format_time(NOON + n % 50 * DAY)[:10]), "All events are at one time of day"),
        (lambda n: ("server" if n % 3 else f"p{n}", NOON + n * HOUR), "One player has 67% of the events"),
    ],
)
def test_what_no_game_looks_like_is_warned_of(row, warning, tmp_path):
    notes = read(save(tmp_path, "player_id,time\n" + "".join("{},{}\n".format(*row(n)) for n in range(300)))).notes
    assert (warning in notes, notes.count("Warning")) == (True, 1)


def test_times_and_objects_are_not_advised_as_the_player(tmp_path):
    rows = [
        {"date": f"2026-03-0{1 + n % 5}", "at": f"1{n % 4}:00", "data": {"a": n % 3}, "who": n % 2} for n in range(30)
    ]
    with pytest.raises(BadInput, match=r'Candidates: "who"\. '):
        read(save(tmp_path, as_csv(*rows)))
