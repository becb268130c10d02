import pytest

from tests.faults.mixed import FAULTS, CalmRun, FaultyRun, assert_same_outcome

pytestmark = pytest.mark.xdist_group("kafka")


def test_mixed_faults_with_links_a_backfill_and_a_trigger_change_nothing(broker, own_redis, story, game_name, tmp_path):
    with CalmRun(f"{game_name}-calm", broker, own_redis, tmp_path, story) as calm:
        wanted = list(calm.outcomes())
    last = wanted[-1]
    assert min(len(last["treated"]), len(last["holdout"]), len(last["messages"]), last["ids"][0]) > 10
    assert any(player.startswith("old") for player in last["players"])
    assert last["clock"] == story.trained[len(wanted)]["clock"]

    with FaultyRun(game_name, broker, own_redis, tmp_path, story, 1, FAULTS) as faulty:
        for found, outcome in zip(faulty.outcomes(), wanted, strict=True):
            assert_same_outcome(found, outcome)
        assert len(faulty.injected) == len(FAULTS)
        assert any(request.status == 503 for request in faulty.dispatch.receiver.requests)
