"""Every kind of record, with odd values and damaged bytes, through a worker and all that reads after it."""

import json

import msgspec
import pytest

from consumers.jobs.ranker import Ranker
from consumers.log import Entry, Origin
from consumers.log.partitioning import address, digest, owning_shard
from consumers.players.player import pack
from consumers.players.timeline import Gap
from consumers.worker import control
from consumers.worker.linking import Handover, LinkRefusal, LinkRequest, Relay
from schemas.filters import Filters
from service.queries import status
from service.queries.game_state import GameStateCache
from service.queries.lists import list_players
from service.queries.players import find_player
from service.simulate import definition
from tests.fuzz.mutation import damaged, rounds, warped
from tests.support.pipeline import at, event, link

RULES = definition("showcase").read_text().replace('name = "showcase"\n', "", 1)
SHARDS = 2


def sound(kind, player, day):
    properties = {"level": 3, "solved": True, "moves": 9, "puzzle": "a", "revenue": 1.5, "platform": "ios", "arm": "a"}
    gaps = (Gap(at(day - 2), at(day - 1.9), 0, "ios", 90, 1, True), Gap(at(day - 0.1), expected=50))
    inner = [{"name": "attempt", "properties": properties}]
    return {
        "event": [
            event(player, day, "attempt", id=day, **properties),
            event(player, day, "purchase", guest_id=f"g{player}", duration=5, **properties),
            event(f"g{player}", day, type="session", events=inner, **properties),
            link(f"g{player}", player, day),
        ],
        "traits": [control.Traits(player, at(day), properties), control.Traits(f"g{player}", at(day), properties)],
        "rejection": [control.RejectionRecord("too_late", "It is late.", "{}", player)],
        "erasure": [
            control.Erasure(digest(player), at(day - 1)),
            control.Erasure(digest(f"g{player}"), at(day - 1), True),
        ],
        "tick": [control.Tick(at(day), SHARDS, 1, gaps, at(day - 1))],
    }[kind]


def mutated(record, chance):
    record = json.loads(msgspec.json.encode(record))
    if chance.random() < 0.2:
        return damaged(json.dumps(record).encode(), chance)
    return json.dumps(warped(record, chance)).encode()


def read_everything(pipeline):
    Ranker(pipeline.store).rank()
    states = GameStateCache(pipeline.system)
    state, counted = states.latest, states.analytics
    tables = counted.activity(), counted.cohorts(), counted.funnel(), counted.comparisons()
    for answer in (status.status(state), status.overview(states), status.models(state), *tables):
        answer.model_dump_json()
    json.dumps(list(list_players(state, Filters(), sort="value_at_risk")), allow_nan=False)
    assert sum(bool(find_player(state, f"p{number}")) for number in range(40)) >= 10
    counts = pipeline.totals().counts
    assert counts.received == counts.applied + counts.duplicate + counts.rejected
    return counts


@pytest.mark.parametrize("kind", ["event", "traits", "rejection", "erasure", "tick"])
def test_no_record_stops_a_worker_a_trainer_a_reader_or_a_rebuild(make_pipeline, kind, caplog):
    pipeline, tried = make_pipeline(RULES, shards=SHARDS), list(rounds(1500 if kind == "event" else 300))
    for day in range(12):
        entries = []
        for _, chance in tried[day::12]:
            player = f"p{chance.randrange(30)}"
            value = mutated(chance.choice(sound(kind, player, day)), chance)
            entries.append(Entry(chance.choice([0, owning_shard(player, SHARDS)]), value, None, kind))
        pipeline.log.append(entries)
        pipeline.send(*(sound("event", f"p{number}", day)[0] for number in range(day, 40))).tick(day + 0.5).apply()
    pipeline.work().train()
    assert read_everything(pipeline).rejected > len(tried) // 10
    assert "unprocessable" not in pipeline.totals().rejected
    assert "could not be applied" not in caplog.text  # Validation has caught them all, and named the fault.
    read_everything(pipeline.rebuild())


@pytest.mark.parametrize("time", [2**64 + 1, 2**63, -1, 0])
def test_traits_of_an_impossible_time_are_rejected(make_pipeline, time):
    pipeline, traits = make_pipeline(RULES), {"player_id": "p", "time": time, "traits": {"arm": "a"}}
    pipeline.log.append([Entry(0, json.dumps(traits).encode(), kind="traits")])
    assert pipeline.send(event("p", 1)).work().totals().rejected == {"invalid_control": 1}
    assert pipeline.player("p").events == 1


def test_a_damaged_step_of_a_link_is_rejected_and_changes_no_player(make_pipeline):
    pipeline = make_pipeline(RULES).send(event("a", 1, guest_id="g"), event("b", 1)).work()
    before, ends = pipeline.dump()["players"], (address("a"), address("g"))
    steps = [
        LinkRequest(*ends, "g", at(1)),
        LinkRefusal(*ends, final=True),
        Handover(*ends, pack(pipeline.player("b"))),
        Relay(*ends, False, json.dumps(event("g", 1)).encode()),
    ]
    values = [step.entry(1).value for step in steps]
    odd = [value for _, chance in rounds(500) if (value := damaged(chance.choice(values), chance)) not in values]
    origins = (
        Origin(5, offset, at(1), offset - 1, 2 * pipeline.store.identity.generation) for offset in range(len(odd))
    )
    pipeline.log.append([Entry(0, value, None, "link", origin) for value, origin in zip(odd, origins, strict=True)])
    assert pipeline.work().totals().rejected == {"invalid_control": len(odd)}
    assert pipeline.dump()["players"] == before
