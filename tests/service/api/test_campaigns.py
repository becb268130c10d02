import pytest

pytestmark = pytest.mark.xdist_group("api")
PLAN = {"id": "winback-1", "min_risk": 0.3, "segment": "platform:android", "holdout": 0.2, "window": "7d"}


def test_a_campaign_freezes_the_filtered_list_and_is_idempotent_on_its_id(learned):
    listed = learned.read("/v1/risk", min_risk=0.3, segment="platform:android", limit=10_000)["players"]
    made = learned.post("/v1/campaigns", json=PLAN).json()
    treated, holdout = (
        [each["player_id"] for each in learned.read("/v1/campaigns/winback-1/players", group=group)["players"]]
        for group in ("treated", "holdout")
    )

    assert sorted(treated + holdout) == sorted(each["player_id"] for each in listed)
    assert len(holdout) == made["holdout"]["players"] == round(0.2 * len(listed)) > 0
    assert (made["status"], made["lift"], made["plan"]["window"]) == ("too_early", None, "7d")
    assert learned.post("/v1/campaigns", json=PLAN).json() == learned.read("/v1/campaigns/winback-1") == made
    assert learned.get("/v1/campaigns/winback-1/players?format=csv").text.split() == ["player_id", *treated]
    assert learned.post("/v1/campaigns", json=PLAN | {"holdout": 0.5}).status_code == 409


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"min_sessions": 10**6}, "Widen"),
        ({"holdout": 0}, "holdout"),
        ({"window": "soon"}, "window"),
        ({"id": "a/b"}, "id"),
    ],
)
def test_a_bad_plan_says_what_is_wrong_and_makes_no_campaign(learned, change, named):
    reply = learned.post("/v1/campaigns", json=PLAN | {"id": "bad"} | change)
    assert reply.status_code == 422
    assert named in reply.json()["error"]["message"]
    assert learned.get("/v1/campaigns/bad").status_code == 404
