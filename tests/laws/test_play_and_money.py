"""What is play and what is money, with values worked out by hand: live, after a rebuild, and on every way in."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from confluent_kafka import Producer
from segment.analytics.client import Client as SegmentClient

from consumers.jobs.checks import publish_uncounted
from consumers.jobs.upkeep import restore, why_rebuild
from consumers.store.totals import read_uncounted
from schemas import limits
from schemas.game import parse_game
from schemas.times import DAY, format_time
from schemas.vendors import amplitude, segment
from service.bootstrap import system as bootstrap
from service.importer.history import read_history
from service.importer.importing import import_history
from service.rendering.uncounted import sentences
from tests.service.importer.reading import as_csv, save
from tests.support.counts import analytics
from tests.support.pipeline import at, event, guest_event, link

GAME = """
stale_after = "60d"
segments = ["arm"]
compare = ["arm"]

[value]
property = "revenue"
currency = "USD"
rates = { EUR = 1.1, JPY = 0.01 }
refunds = { where = { kind = "refund" } }
transaction = "order"
"""
STORY = [
    (0, "play", {}),
    (0.1, "purchase", {"revenue": 10, "order": "a"}),
    (0.2, "purchase_verified", {"revenue": 10, "order": "a"}),
    (1, "purchase", {"revenue": "1.000,50 €", "order": "b"}),
    (1.1, "purchase", {"revenue": 300, "currency": "jpy"}),
    (1.2, "purchase", {"revenue": 50, "currency": "BRL"}),
    (1.3, "purchase", {"revenue": 99, "environment": "Sandbox"}),
    (1.4, "purchase", {"revenue": "free"}),
    (1.5, "purchase", {"revenue": 4, "order": "a", "kind": "refund"}),
    (15, "subscription_renewed", {"revenue": "$2.99"}),
    (19, "experiment_assigned", {"arm": "B"}),
    (19.5, "Push Sent", {}),
]
TOTAL = 10 + 1100.55 + 3 - 4 + 2.99


def sent(player):
    return [event(player, day, name, **properties) for day, name, properties in STORY]


def through(vendor, player):
    """The story as the vendor's SDK sends it, and as its route then logs it."""
    for day, name, properties in STORY:
        of_segment = {"userId": player, "event": name, "timestamp": format_time(at(day)), "properties": properties}
        of_amplitude = {"user_id": player, "event_type": name, "time": at(day), "event_properties": properties}
        for _, call in vendor.convert(of_segment if vendor is segment else of_amplitude, at(20)):
            yield call


def import_files(pipeline, *paths, traits=()):
    with read_history(paths, pipeline.game, at(20), traits=traits) as history:
        return import_history(pipeline.system, history, clock=at(20))


def test_the_same_events_give_the_same_value_and_state_on_every_way_in(make_pipeline, tmp_path):
    pipeline = make_pipeline(GAME, shards=2)
    pipeline.send(*reversed(sent("log")), *through(segment, "segment"), *through(amplitude, "amplitude"))
    pipeline.send(*(event("regular", day + 0.9) for day in range(20))).tick(20).work()

    def assert_right(*players):
        for player in players:
            risk = pipeline.risk(player)
            assert (risk["state"], risk["risk"], risk["last_seen"]) == ("churned", 1, format_time(at(1.5)))
            assert risk["value"] == risk["lifetime_value"] == pytest.approx(TOTAL)
            assert pipeline.player(player).segments == [(at(19), "B")]

    assert_right("log", "segment", "amplitude")
    rows = [{"player_id": "file", "event": name, "time": at(day)} | properties for day, name, properties in STORY]
    report = import_files(pipeline, save(tmp_path, as_csv(*rows)))
    assert_right("log", "segment", "amplitude", "file")

    left_out = {each.cause: (each.amounts, each.total, each.currency) for each in report.uncounted.money}
    assert left_out == {
        "duplicate": (4, 40, "USD"),
        "no_rate": (4, 200, "BRL"),
        "sandbox": (4, 396, "USD"),
        "unreadable": (4, None, "USD"),
    }
    assert report.uncounted.not_play == dict.fromkeys(["Push Sent", "experiment_assigned", "subscription_renewed"], 4)
    assert "4 amounts (200.00 BRL), because the currency has no rate" in " ".join(sentences(report.uncounted))
    activity = analytics(pipeline).activity()
    assert (activity.currency, activity.days[15].active, activity.days[15].value) == ("USD", 1, 11.96)
    assert [(group.value, group.players) for group in analytics(pipeline).comparisons().groups] == [("B", 4)]


@pytest.mark.xdist_group("kafka")
def test_a_running_service_gives_that_value_over_http_through_an_sdk_and_on_kafka(serve, broker, game_name, tmp_path):
    (tmp_path / "game.toml").write_text(f'name = "{game_name}"\n{GAME}')
    service = serve("--kafka", broker.servers, cwd=tmp_path)
    began = datetime.now(UTC) - timedelta(hours=20)
    story = [(began + timedelta(hours=hours), name, properties) for hours, name, properties in STORY]

    def events(player):
        return [{"player_id": player, "name": n, "time": time.isoformat(), "properties": p} for time, n, p in story]

    client = SegmentClient("write", host=f"{service.url}/segment")
    for time, name, properties in story:
        client.track(user_id="sdk", event=name, properties=properties, timestamp=time)
    client.shutdown()
    producer = Producer({"bootstrap.servers": broker.servers})
    for each in events("kafka"):
        producer.produce(f"onemore.{game_name}.events", json.dumps(each), key="kafka")
    assert producer.flush(60) == 0
    service.publish(*events("http"))

    for player in ("http", "sdk", "kafka"):
        risk = service.read(f"/v1/risk/{player}")
        assert risk["lifetime_value"] == pytest.approx(TOTAL)
        assert abs(datetime.fromisoformat(risk["last_seen"]) - began - timedelta(hours=1.5)) < timedelta(seconds=1)
        assert (risk["state"], risk["sessions"]) == ("active", 2)


def test_a_sender_can_say_that_an_event_is_not_play_and_a_transaction_spans_a_login(make_pipeline):
    pipeline = make_pipeline('play = ["push_opened"]\n' + GAME, shards=2)
    pipeline.send(guest_event("g", 0, "purchase", revenue=5, order=7), event("p", 1, "purchase", revenue=5, order="7"))
    pipeline.send(link("g", "p", 1), event("p", 2, "push_opened"), event("p", 6, "gift", revenue=1) | {"play": False})
    pipeline.send(event("stranger", 3, "subscription_renewed", revenue=2)).tick(7).work()
    live = pipeline.dump()["players"]
    assert (live["p"].sessions, live["p"].value.total, pipeline.totals().players) == (3, 6_000_000, 1)
    assert pipeline.rebuild().dump()["players"] == live
    assert {each.cause for each in read_uncounted(pipeline.store).money} == {"duplicate", "never_played"}


def test_a_stored_player_keeps_only_their_latest_transactions(make_pipeline, monkeypatch):
    monkeypatch.setattr(limits, "TRANSACTIONS", 3)
    pipeline = make_pipeline(GAME).send(*(event("p", n / 10, revenue=1, order=f"t{n // 2}") for n in range(20))).work()
    live = pipeline.player("p").value
    assert (live.total, len(live.transactions)) == (10_000_000, 3)
    assert pipeline.rebuild().player("p").value == live


IN_TWO_CURRENCIES = [("a", 2, "EUR"), ("a", "3,50 €", None), ("a", "¥300", None), ("b", 500, "JPY"), ("b", 1, "eur")]


@pytest.mark.parametrize("way", ["live", "file"])
def test_without_a_currency_in_the_definition_only_the_commonest_counts(way, make_pipeline, tmp_path):
    pipeline = make_pipeline('value = { property = "revenue" }')
    written = pipeline.game
    if way == "file":
        rows = [{"user": p, "time": at(0), "revenue": paid, "currency": c} for p, paid, c in IN_TWO_CURRENCIES]
        import_files(pipeline, save(tmp_path, as_csv(*rows)))
    else:
        sent = [event(p, n / 10, revenue=paid, currency=c) for n, (p, paid, c) in enumerate(IN_TWO_CURRENCIES)]
        with pipeline.send(*sent).work().history() as history:
            publish_uncounted(pipeline.store, history)
        restore(pipeline.system)

    assert why_rebuild(pipeline.system) is None
    assert [pipeline.risk(player)["lifetime_value"] for player in "ab"] == [5.5, 1]
    said = " ".join(sentences(read_uncounted(pipeline.store)))
    assert "only the commonest, EUR" in said
    assert "2 amounts (800.00 JPY)" in said
    # The definition as it was written still opens the store, and so does one that names that currency.
    assert written.assuming_currency(pipeline.store.game.assumed_currency) == pipeline.store.game
    named = parse_game('value = { property = "revenue", currency = "EUR" }')
    assert named.fingerprint() == pipeline.store.identity.fingerprint


def test_a_change_to_the_built_in_list_rebuilds_the_store(make_pipeline, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("schemas.game.is_listed", lambda _: False)
        for module in ("consumers.jobs.rebuild", "consumers.history.upkeep"):
            earlier_release.setattr(f"{module}.LIST_VERSION", "earlier")
        pipeline = make_pipeline(GAME).send(event("p", 0), event("p", 9, "push_sent")).tick(10).work().rebuild()
        assert pipeline.risk("p")["state"] == "active"
    bootstrap._follow_play_list(pipeline.system)
    generation = pipeline.store.identity.generation
    bootstrap._follow_play_list(pipeline.system)
    assert (pipeline.risk("p")["state"], pipeline.store.identity.generation) == ("churned", generation)


def test_install_dates_make_the_cohorts(make_pipeline, tmp_path):
    """Four installed on the first day and one of them came back. A veteran, and a player without a date, also play."""
    pipeline = make_pipeline('timezone = "America/New_York"\n' + GAME)
    plays = [("a", 0.7), ("a", 1.7), ("veteran", 1.7), ("undated", 2.7), ("undated", 4.7)]
    installs = [*((player, "2024-01-01") for player in "abcd"), ("veteran", "2021-05-05"), ("undated", "")]
    import_files(
        pipeline,
        save(tmp_path, as_csv(*({"player_id": player, "time": at(day)} for player, day in plays))),
        traits=[save(tmp_path, as_csv(*({"USR_ID": p, "Install Date": d, "arm": "A"} for p, d in installs)), "u.csv")],
    )
    counts = analytics(pipeline)
    cohorts = [(each.cohort, each.players, each.d1) for each in counts.cohorts().cohorts]
    assert cohorts == [(date(2024, 1, 1), 4, 1), (date(2024, 1, 3), 1, 0)]
    assert [(day.active, day.new) for day in counts.activity().days[:3]] == [(1, 4), (2, 0), (1, 1)]
    assert counts.comparisons().groups[0].players == 5


def test_steps_and_rules_keep_the_spelling_of_a_level(make_pipeline, tmp_path):
    pipeline = make_pipeline(
        'progress = { property = "at", steps = ["1.1", "1.9", "1.10"] }\n'
        'activations.tenth = { where = { at = "1.10" } }\nactivations.first = { where = { at = "1.1" } }'
    )
    pipeline.send(event("live", 0) | {"properties": {"at": "1.10"}}).work()
    assert pipeline.player("live").reached == [at(0), 0]
    rows = [("a", "1.1"), ("a", "1.10"), ("b", "1.1"), ("c", "1.1")]
    import_files(pipeline, save(tmp_path, as_csv(*({"user": p, "time": at(0) + DAY, "at": step} for p, step in rows))))
    assert [(each.step, each.players) for each in analytics(pipeline).funnel().steps] == [
        ("1.1", 3),
        ("1.9", 0),
        ("1.10", 2),
    ]
    assert [bool(pipeline.player(player).reached[0]) for player in ("live", "a", "b")] == [True, True, False]
