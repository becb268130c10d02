"""Law 3: every record is accounted for, and a bad one harms no other. Law 5: what was acknowledged is never lost."""

import itertools
import json
import threading

import httpx

from consumers.log import Entry
from consumers.store.archived import read_rejections
from tests.support.needs import eventually
from tests.support.pipeline import at, event
from tests.support.processes import onemore

POISON = {
    "invalid_json": [b"\xff", b"", b"[1]", b'{"player_id": "a", "name": "x"', b'{"player_id": "\\ud800", "name": "x"}'],
    "missing_field": [b"{}", b'{"player_id": "a"}'],
    "invalid_field": [b'{"player_id": "a", "name": 1}', b'{"player_id": "a", "name": "x", "duration": NaN}'],
    "placeholder_player": [b'{"player_id": "undefined", "name": "x"}'],
    "time_out_of_range": [b'{"player_id": "a", "name": "x", "time": "2569-03-01"}'],
    "too_large": [b'{"player_id": "a", "name": "x", "properties": {"a": %b}}' % (b"[" * 5000)],
}


def test_each_record_is_applied_a_duplicate_or_rejected_with_its_reason(make_pipeline):
    pipeline = make_pipeline('ignore = ["push"]', shards=3).tick(20)
    poison = list(itertools.chain(*POISON.values()))
    for number, record in enumerate(poison):
        pipeline.send(event("a", 19, id=number), record, event("a", 19, id=number), partition=number % 3)
    pipeline.send(event("a", 12), event("b", 19, "push"))
    pipeline.log.append([Entry(0, b"{}", kind="tick")])
    pipeline.work()

    reasons = {code: len(records) for code, records in POISON.items()} | {"invalid_control": 1}
    assert pipeline.dump()["counts"] == {
        "received": 3 * len(poison) + 3,
        "applied": len(poison) + 2,
        "duplicate": len(poison),
        "rejected": len(poison) + 1,
        "by_reason": reasons,
        "missing": {},
    }
    assert (pipeline.player("a").events, pipeline.player("b")) == (len(poison), None)
    assert len(read_rejections(pipeline.store)) == len(poison) + 1


def test_rejections_at_the_door_and_in_files_are_counted_with_the_rest(serve, tmp_path):
    service = serve("--data", tmp_path / "data")
    service.post("/v1/events", json=[event("a", 0), event("null", 0), 7])
    service.post("/segment/v1/batch", json={"batch": [{"type": "track", "event": "x"}]})
    (tmp_path / "more.csv").write_text(f"player_id,time\nb,{at(0)}\nc,yesterday\n")
    onemore("import", tmp_path / "more.csv", "--data", tmp_path / "data")

    status = service.drained()
    assert status["counts"] == {"received": 6, "applied": 2, "duplicate": 0, "rejected": 4}
    assert set(status["rejected_by_reason"]) == {"placeholder_player", "invalid_json", "missing_field", "invalid_time"}


def test_killing_the_service_under_load_loses_no_acknowledged_event(serve, tmp_path):
    acknowledged, interrupted, numbers = [], [], itertools.count()

    def publish(url):
        with httpx.Client(base_url=url, trust_env=False) as client:
            for number in numbers:
                lines = "\n".join(json.dumps({"player_id": f"p{number}", "name": "x", "id": n}) for n in range(20))
                try:
                    assert client.post("/v1/events", content=lines).status_code == 200
                except httpx.TransportError:
                    return interrupted.append(number)
                acknowledged.append(f"p{number}")
        return None

    for kills in (1, 2):
        service = serve("--data", tmp_path)
        publishers = [threading.Thread(target=publish, args=[service.url]) for _ in range(4)]
        for publisher in publishers:
            publisher.start()
        eventually(lambda kills=kills: len(acknowledged) > 100 * kills, "acknowledgements")
        service.kill()
        for publisher in publishers:
            publisher.join()

    service = serve("--data", tmp_path)
    status = service.drained()
    assert len(interrupted) == 8
    assert {service.read(f"/v1/players/{player}")["events"] for player in acknowledged} == {20}
    assert 20 * len(acknowledged) <= status["counts"]["applied"] <= 20 * (len(acknowledged) + len(interrupted))
