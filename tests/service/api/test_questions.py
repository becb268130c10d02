"""The shared filters, funnels and timelines as routes, files and pages, on a server in the test's own process."""

import csv
import io
import re

from fastapi.routing import iter_route_contexts
from fastapi.testclient import TestClient

from consumers.runtime.loops import Loops
from service.queries.game_state import GameStateCache
from service.server.app import make_app
from service.web.access import Keys
from tests.support.pipeline import event, guest_event, link

GAME = """
segments = ["platform"]
value = { property = "price", currency = "USD" }
progress = { property = "level" }
activations = { shopped = { event = "shop" } }
exclude = { where = { tester = true } }
"""
ODD = "<b>é\"'; --"


def client_of(pipeline):
    app = make_app(GameStateCache(pipeline.work().system), Loops(), Keys(), whole=True)
    return TestClient(app, base_url="http://localhost")


def table(client, path, **parameters):
    reply = client.get(path, params={"format": "csv", **parameters})
    assert reply.status_code == 200, reply.text
    return list(csv.DictReader(io.StringIO(reply.text))), reply.headers["content-disposition"]


def test_a_long_history_is_read_by_any_period_in_routes_files_and_pages(make_pipeline):
    daily = [event(f"p{day}", day, platform="ios", country="se", level=1) for day in range(100)]
    regular = [event("regular", day + 0.5, "shop", platform=ODD, price=1.5, level=day) for day in range(60)]
    client = client_of(make_pipeline(GAME).send(*daily, *regular).tick(100))

    february = {"since": "2024-02-01", "until": "2024-02-29"}
    [total] = client.get("/v1/activity", params=february).json()["totals"]
    assert (total["active"], total["new"], total["value"], total["days"]) == (30, 29, 43.5, 29)
    rows, name = table(client, "/v1/activity", by="month", split="platform", **february)
    assert [(row["split"], row["day"], row["active"]) for row in rows] == [
        ("ios", "2024-02-01", "29"),
        (ODD, "2024-02-01", "1"),
    ]
    assert '"activity_by-month_since-2024-02-01_until-2024-02-29_split-platform.csv"' in name
    [row], name = table(client, "/v1/cohorts", segment=f"platform:{ODD}", activated="shopped")
    assert ("split" in row, row["players"]) == (False, "1")
    assert re.fullmatch(r'attachment; filename="cohorts_platform-b_activated-shopped_\w{8}\.csv"', name)
    assert "43.50" in client.get("/activity", params=february).text

    address, seen = "/cohorts", []
    while address:
        page = client.get(address).text
        seen += re.findall(r'<td class="tight">(\d+ \w+ 2024)', page)
        older = re.search(r'href="([^"]+)#table" data-paging>Older', page)
        address = older and older[1]
    assert (len(set(seen)), len(seen), seen[-1]) == (100, 100, "1 Jan 2024")

    for path in ("/activity?by=week&", "/cohorts?by=month&", "/progress?", "/funnels?step=play&step=shop&within=1d&"):
        for more in ("", "split=platform", "segment=platform:none"):
            page = client.get(path + more)
            assert (page.status_code, ODD in page.text) == (200, False), path + more
            assert "platform:&lt;b&gt;" in page.text, "The menu lacks a value whose only player has churned."

    for query, words in {
        "cohorts?activated=x": "shopped",
        "cohorts?segment=contry:se": "Did you mean 'country'",
        "progress?split=nothing": "no event or trait",
        "activity?since=2024-02-02&until=2024-02-01": "before the start",
        "activity?since=1706745600": "2026-03-01",
        "cohorts?activated=shopped&not_activated=shopped": "not_activated: ",
        "cohorts?split=a&split=b": "one value",
        "cohorts?segmnet=platform:ios": "Did you mean `segment`",
        "funnel?step=play": "two steps",
        "funnel?step=play&step=shop[level>=2]": "only test with",
        "funnel?step=play&step=shop&within=soon": "within",
    }.items():
        reply = client.get(f"/v1/{query}")
        assert (reply.status_code, words in reply.json()["error"]["message"]) == (422, True), query


def test_an_empty_game_gives_a_next_step_and_no_route_ignores_a_parameter(make_pipeline):
    client = client_of(make_pipeline(GAME))
    for path in ("/activity", "/cohorts", "/funnels"):
        assert "onemore import FILE" in client.get(path).text
    refused = 0
    for route in iter_route_contexts(client.app.routes):
        is_vendors = "Vendors" in str(getattr(route, "tags", ""))
        if route.path_format.startswith(("/v1/", "/metrics", "/healthz")) and not is_vendors:
            for method in route.methods:
                reply = client.request(method, re.sub(r"\{\w+\}", "x", route.path_format) + "?nonsense=1")
                assert (reply.status_code, "nonsense" in reply.text) == (422, True), (method, route.path_format)
                refused += 1
    assert refused > 30


def test_a_funnel_keeps_order_and_its_time_limit_and_uses_no_event_twice(make_pipeline):
    fights = [{"name": "win"}, {"name": "fight", "properties": {"level": 2}}]
    pipeline = make_pipeline(GAME).send(
        *(event("backwards", 0, "win"), event("backwards", 1, "fight", level=1)),
        *(event("second try", day, name, level=1) for day, name in ((0, "fight"), (5, "fight"), (5.25, "win"))),
        *(event("at once", 0, name, level=2) for name in ("fight", "win")),
        *(guest_event("g", 0, "fight", level=1), link("g", "linked", 0.2), event("linked", 0.5, "win")),
        event("summary", 0, "match", events=fights),
        event("just now", 9.5, "fight", level=1),
        *(event("tester", day, name, tester=True) for day, name in enumerate(("fight", "win"))),
    )
    client = client_of(pipeline.tick(10))

    def funnel(*steps, **more):
        return client.get("/v1/funnel", params={"step": steps, **more}).json()

    first, second = funnel("fight", "win", within="1d")["steps"]
    assert (first["players"], first["open"], first["conversion"], first["median_seconds"]) == (6, 1, 1, None)
    assert (second["players"], second["conversion"], second["median_seconds"]) == (3, 0.5, 6 * 3600)
    for steps, players in {
        ("fight", "fight"): [6, 1],
        ("fight", "fight[level=2]"): [6, 0],
        ("win", "fight[level=2]"): [5, 2],
        ("fight[level=1]", "win", "win"): [4, 2, 0],
    }.items():
        answer = funnel(*steps)
        assert ([row["players"] for row in answer["steps"]], answer["notes"]) == (players, []), steps
    assert funnel("fihgt", "win[level=9]")["notes"] == [
        "No event is named 'fihgt'. Did you mean 'fight'?",
        "No event named 'win' has level = 9.",
    ]
    rows, name = table(client, "/v1/funnel", step=["fight", "win"], within="1h")
    assert ([row["players"] for row in rows], "funnel_fight_win_within-1h.csv" in name) == (["6", "1"], True)


def test_a_timeline_pages_through_all_of_a_players_ids_and_nobody_elses(make_pipeline):
    pipeline = make_pipeline(GAME).send(
        event("g", 0.5, "of the account that is spelled like the guest"),
        *(guest_event("g", 0, "as a guest", note=ODD), guest_event("h", 0.1, "push_sent")),
        *(link("g", "p", 1), link("h", "p", 1.1)),
        *(event("p", 2, "tied", id=str(number)) for number in range(5)),
        *(event("p/events", 2), event("tester", 2, tester=True), event("erased", 2)),
    )
    client = client_of(pipeline.work().erase("erased", 3))

    found, cursor = [], {}
    while True:
        page = client.get("/v1/players/p/events", params={"limit": 2, **cursor}).json()
        found += page["events"]
        if not (cursor := page["next_cursor"] and {"cursor": page["next_cursor"]}):
            break
    assert [each["name"] for each in found] == [*["tied"] * 5, None, None, "push_sent", "as a guest"]
    assert {each["id"] for each in found[:5]} == set("01234")
    assert [(each["play"], each["properties"]) for each in found[-2:]] == [(False, {}), (True, {"note": ODD})]
    for alias in ("h", "~guest:g"):
        assert client.get(f"/v1/players/{alias}/events").json()["events"] == found
    assert len(client.get("/v1/players/g/events").json()["events"]) == 1
    assert len(table(client, "/v1/players/p/events")[0]) == len(found)
    assert client.get("/v1/players/p%2Fevents").json()["player_id"] == "p/events"
    for absent in ("nobody", "tester", "erased"):
        assert client.get(f"/v1/players/{absent}/events").status_code == 404
