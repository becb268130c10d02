"""Each vendor's purchases as one `revenue`, tables without names, and the messages for times and players."""

import pytest

from schemas.errors import BadInput
from schemas.times import HOUR
from tests.service.importer.reading import NOON, as_csv, json_lines, read, save
from tests.service.importer.test_reimport import DIGEST, Upgraded


def ga4(name, in_usd=None, **parameters):
    kinds = {str: "string_value", int: "int_value", float: "double_value"}
    pairs = [{"key": key, "value": {kinds[type(value)]: value}} for key, value in parameters.items()]
    row = {"event_timestamp": NOON, "event_name": name, "user_pseudo_id": "p", "event_params": pairs}
    return row | {"event_value_in_usd": in_usd}


def unity(game="kart", environment="production", **fields):
    row = {"GAME_NAME": game, "ENVIRONMENT_NAME": environment, "EVENT_NAME": "transaction", "USER_ID": "p"}
    return row | {"EVENT_TIMESTAMP": "2026-03-01 12:00:00", "EVENT_JSON": {"eventLevel": 0} | fields}


PLAYFAB = {"EventNamespace": "com.playfab", "EntityType": "player", "EntityId": "p", "Timestamp": NOON}
GAMEANALYTICS = {"event_client_ts": NOON, "event_arrival_ts": NOON, "game_id": 1, "user_id": "p"}
FIVETRAN = {"_fivetran_id": "x", "_fivetran_synced": "2026-03-05 00:00:00"}
AMPLITUDE = {"user_id": "p", "event_type": "buy", "time": NOON, "insert_id": "a"}
PURCHASES = {
    "Firebase": (ga4("in_app_purchase", 1.99, value=1_990_000, currency="USD"), 1.99, "USD"),
    "Firebase in yen": (ga4("in_app_purchase", 2.0, value=300_000_000, currency="JPY"), 2, "USD"),
    "Firebase, unconverted": (ga4("in_app_purchase", price=2_490_000, quantity=2, currency="EUR"), 4.98, "EUR"),
    "Firebase, logged by the game": (ga4("in_app_purchase", value=4.99, currency="EUR"), 4.99, "EUR"),
    "a free trial": (ga4("in_app_purchase", price=9_990_000, free_trial=1, currency="USD"), 0, "USD"),
    "GA4 in rupiah": (ga4("purchase", value=79_000, currency="IDR"), 79_000, "IDR"),
    "a GA4 refund": (ga4("refund", 5.0, value=5.0, currency="USD"), -5, "USD"),
    "GA4's coins": (ga4("spend_virtual_currency", 50.0, value=50), None, None),
    "Fivetran's GA4": (
        FIVETRAN
        | {"name": "in_app_purchase", "timestamp": NOON, "user_pseudo_id": "p"}
        | {"param_value": 990_000, "param_currency": "GBP"},
        0.99,
        "GBP",
    ),
    "Fivetran's Mixpanel": (
        FIVETRAN | {"name": "$ae_iap", "time": NOON, "distinct_id": "p", "ae_iap_price": 3, "ae_iap_quantity": 2},
        6,
        None,
    ),
    "Unity": (unity(convertedProductAmount=199, revenueValidated=0), 1.99, "USD"),
    "Unity, not valid": (unity(convertedProductAmount=199, revenueValidated=2), None, None),
    "PlayFab": (PLAYFAB | {"EventName": "player_realmoney_purchase", "OrderTotal": 499}, 4.99, "USD"),
    "PlayFab's coins": (PLAYFAB | {"EventName": "player_vc_item_purchased", "UnitPrice": 50}, None, None),
    "GameAnalytics": (GAMEANALYTICS | {"transaction_num": 1, "amount": 199, "currency": "GBP"}, 1.99, "GBP"),
    "GameAnalytics, converted": (GAMEANALYTICS | {"amount": 199, "currency": "GBP", "amount_usd": 247}, 2.47, "USD"),
    "Amplitude": (AMPLITUDE | {"event_properties": {"$price": 2, "$quantity": 3, "$currency": "EUR"}}, 6, "EUR"),
    "Amplitude's total": (AMPLITUDE | {"user_properties": {"revenue": 80}}, None, None),
    "Segment": (
        {"type": "track", "userId": "p", "timestamp": NOON, "event": "Order Completed", "properties": {"total": 7}},
        7,
        None,
    ),
}


@pytest.mark.parametrize("form", [json_lines, as_csv])
@pytest.mark.parametrize("purchase", PURCHASES)
def test_a_vendors_purchase_has_one_revenue_in_whole_units(purchase, form, tmp_path):
    row, revenue, currency = PURCHASES[purchase]
    [event] = read(save(tmp_path, form(row))).events
    properties = event.get("properties", {})
    assert (properties.get("revenue"), properties.get("currency")) == (revenue, currency)


def test_a_purchase_that_an_earlier_release_misread_is_corrected_and_counts_once(tmp_path):
    old = {"value": 300_000_000, "price": 300_000_000, "currency": "JPY"}
    store = Upgraded(tmp_path, (NOON, "in_app_purchase", DIGEST, old))
    assert store.load(ga4("in_app_purchase", 2.0, **old)).replaced == 1
    with store.archive.read() as reading:
        amounts = "SELECT (properties ->> 'revenue')::DOUBLE, (properties ->> 'price')::DOUBLE FROM events"
        assert reading.db.execute(amounts).fetchall() == [(2, 2)]


def test_unitys_item_rows_are_no_events_and_two_games_are_not_mixed(tmp_path):
    found = read(save(tmp_path, as_csv(unity(environment="dev", convertedProductAmount=99), unity(eventLevel=1))))
    assert ([event["properties"]["sandbox"] for event in found.events], found.history.skipped) == ([True], 1)
    assert '"environment_name" has several values' in found.notes
    two_games = save(tmp_path, as_csv(unity(), unity("golf")))
    with pytest.raises(BadInput, match='"golf", "kart"'):
        read(two_games)
    assert len(read(two_games, toml='exclude = { where = { game_name = { not = "kart" } } }').events) == 2


def test_gameanalytics_tables_are_named_as_its_raw_export_is(tmp_path):
    tables = {
        "a.csv": {"progression_status": "Complete", "progression_1": "World1", "progression_2": "L3"},
        "b.csv": {"flow_type": "Sink", "currency": "Gems", "amount": 20},
        "session_end_event.csv": {"length": 60},
    }
    found = read(*(save(tmp_path, as_csv(GAMEANALYTICS | row), name) for name, row in tables.items()))
    levels = {event["name"]: event["properties"].get("level") for event in found.events}
    assert levels == {"Complete:World1:L3": "World1:L3", "Sink:Gems": None}


ROW = {"player_id": "p", "time": NOON}


@pytest.mark.parametrize(
    ("tables", "toml", "names"),
    [
        ({"installs.csv": {}, "payments-2026-03.csv": {"price": 1}}, "", ["installs", "payments"]),
        ({"installs.csv": {}, "logins.csv": {}}, "", ["installs", "logins"]),
        ({"all.csv": {"event": "won"}, "payments/part-0001.csv": {"price": 1}}, "", ["won", "payments"]),
        ({"events.csv": {"score": 1}, "payments.csv": {"price": 1}}, "", ["event", "payments"]),
        ({"january.csv": {}, "february.csv": {}}, "", ["event", "event"]),
        ({"payments.csv": {"price": 1}}, "", ["event"]),
        ({"scores.csv": {}, "shop.csv": {"price": 1}}, 'sessions.events = ["event"]', ["event", "event"]),
        ({"payments.csv": {"name": "Gem pack"}}, '[files."pay*"]\nevent = "purchase"', ["purchase"]),
    ],
)
def test_tables_without_a_name_column_are_called_after_their_files(tables, toml, names, tmp_path):
    rows = [ROW | {"time": NOON + place * HOUR} | row for place, row in enumerate(tables.values())]
    paths = [save(tmp_path / "export", as_csv(row), name) for name, row in zip(tables, rows, strict=True)]
    assert [event["name"] for event in read(*paths, toml=toml).events] == names


def test_a_name_that_is_set_gives_the_ids_that_the_files_name_gave(tmp_path):
    payments, installs = (
        save(tmp_path, as_csv(ROW | {"price": 1}), "payments.csv"),
        save(tmp_path, as_csv(ROW), "i.csv"),
    )
    [alone] = read(payments, toml='columns.event = "payments"').events
    assert alone in read(payments, installs).events


@pytest.mark.parametrize(("column", "levels"), [("level", ["1.10"]), ("at", ["1.1", "1.9", "1.10"])])
def test_a_label_keeps_its_spelling_and_a_price_is_a_number(column, levels, tmp_path):
    rows = [ROW | {"time": NOON + hour * HOUR, column: level, "price": "4.90"} for hour, level in enumerate(levels)]
    assert read(save(tmp_path, as_csv(*rows))).events[-1]["properties"] == {column: "1.10", "price": 4.9}


@pytest.mark.parametrize("toml", ["", 'columns.time_format = "%Y%m%d"'])
@pytest.mark.parametrize("column", ["date", "bought_on"])
def test_dates_before_2000_are_refused_for_that_reason(column, toml, tmp_path):
    with pytest.raises(BadInput, match="before the year 2000") as refusal:
        read(save(tmp_path, f"customer_id,{column}\n1,19970101\n2,19980630\n"), toml=toml)
    assert "time_format" not in str(refusal.value)


@pytest.mark.parametrize("players", [10, 60])
def test_the_column_that_is_advised_as_the_player_has_values_like_ids(players, tmp_path):
    rows = [
        {"INSTALL_COUNTRY": ["US", "DE", "JP"][n % 3], "PLYR_KEY": 9000 + n % players, "time": NOON + n * HOUR}
        for n in range(60)
    ]
    with pytest.raises(BadInput, match='set player_id = "PLYR_KEY"') as refusal:
        read(save(tmp_path, as_csv(*rows)))
    assert "INSTALL_COUNTRY" not in str(refusal.value)


@pytest.mark.parametrize("toml", ["", 'columns = { joined = "Install Date", time_format = "%d/%m/%Y %H:%M" }'])
def test_an_install_date_is_read_whatever_format_the_events_have(toml, tmp_path):
    found = read(toml=toml, traits=[save(tmp_path, "user,Install Date\na,2026-03-01\nb,2026-03-01\nc,soon\n")])
    assert [each["traits"]["$joined"] for each in found.traits] == [NOON - 12 * HOUR] * 2
    assert found.rejected == [(4, "invalid_time")]
