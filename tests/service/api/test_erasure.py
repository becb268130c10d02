import json

import redis

from consumers.store.archived import read_rejections
from tests.support.needs import eventually
from tests.support.pipeline import event
from tests.support.processes import onemore

SECRET = "forget-me-7f3a"


def traces(data):
    """Everything in the data folder's Redis, uncompressed, and in its files."""
    with redis.Redis(unix_socket_path=str(data / "redis" / "redis.sock"), protocol=2) as client:
        client.config_set("rdbcompression", "no")
        stored = b"".join(key + (client.dump(key) or b"") for key in client.scan_iter())
    assert b"bystander-1" in stored
    files = []
    for path in data.rglob("*"):
        try:
            files.append(path.read_bytes())
        except OSError:
            continue  # a folder, the socket, or a file that Redis has just replaced
    return (stored + b"".join(files)).count(SECRET.encode())


def test_an_erased_player_is_nowhere_and_stays_gone_through_a_retry_and_a_rebuild(serve, tmp_path_factory):
    data = tmp_path_factory.mktemp("gone")
    history = [event(player, day, id=day) for player in (SECRET, "bystander-1", "bystander-2") for day in (0, 20, 39)]
    (data.parent / "history.jsonl").write_text("\n".join(map(json.dumps, history)))
    onemore("import", data.parent / "history.jsonl", "--data", data)
    service = serve("--data", data)
    theirs = [event(SECRET, 39.5, id="late"), event(SECRET, 0, id="old"), {"player_id": SECRET, "time": "?"}]

    def send_theirs():
        service.post("/v1/events", json=theirs)
        service.post("/v1/events", content=f'{{"player_id": "{SECRET}", "na')
        identify = {"type": "identify", "userId": SECRET, "timestamp": "2024-02-09", "traits": {"email": SECRET}}
        service.post("/segment/v1/batch", json={"batch": [identify, {"type": "track", "userId": SECRET}]})
        service.drained()

    def answers():
        paths = [
            "/v1/risk",
            "/v1/rejections",
            *(f"/v1/campaigns/c/players?group={each}" for each in ("treated", "holdout")),
        ]
        return [SECRET in service.get(path).text for path in paths]

    def assert_gone():
        assert service.get(f"/v1/risk/{SECRET}").status_code == service.get(f"/v1/players/{SECRET}").status_code == 404
        assert not any(answers())
        eventually(lambda: traces(data) == 0, "the last trace to go")
        assert (service.drained()["players"], service.read("/v1/players/bystander-1")["events"]) == (2, 3)

    send_theirs()
    service.post("/v1/campaigns", json={"id": "c"})
    assert (sum(answers()), traces(data) > 0) == (3, True)
    assert service.delete(f"/v1/players/{SECRET}").status_code == 202
    service.drained()
    assert_gone()
    send_theirs()
    assert_gone()
    onemore("rebuild", "--data", data)
    assert_gone()
    send_theirs()
    assert_gone()

    service.publish({"player_id": SECRET, "name": "back"})
    assert service.read(f"/v1/players/{SECRET}")["events"] == 1
    assert not any(answers()[1:])


def test_an_erasure_takes_the_player_out_of_counts_and_training_rows(make_pipeline):
    pipeline = make_pipeline(shards=2).send(event("a", 0), event("a", 30), event("b", 30)).tick(30).erase("a", 31)
    pipeline.send(event("a", 30.5), partition=0).send(event("a", 30.5), partition=1).tick(60).work()
    totals = pipeline.totals()
    assert (totals.players, totals.sessions, totals.rejected) == (1, 1, {"erased": 2})
    assert (pipeline.labels("a"), len(pipeline.labels("b"))) == ([], 1)


def test_a_rejected_summary_is_erased_with_its_player_whoever_its_plays_mention(make_pipeline):
    plays = [{"name": "play", "properties": {"player_id": "quarterback"}}]
    pipeline = make_pipeline().send({"events": plays, "name": "match", "player_id": "a", "time": "1999-01-01"}).work()
    assert len(read_rejections(pipeline.store)) == 1
    assert read_rejections(pipeline.erase("a", 1).work().store) == []
