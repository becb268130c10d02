"""Triggers, and the destinations that they send to."""

import secrets
import time

from fastapi import APIRouter, Response

from consumers.messaging.courier import set_stoppage
from consumers.messaging.destinations import OutgoingMessage
from consumers.messaging.destinations.settings import DestinationSettings
from consumers.messaging.enrolment import delete_experiment
from consumers.messaging.triggers import check_rules, create_trigger, pause_trigger
from consumers.runtime.wall_clock import now
from consumers.store.experiments import Entrant, list_triggers, read_trigger
from consumers.store.outbox import Outbox
from schemas import limits
from schemas.delivery import DestinationList, DestinationSummary, DestinationTest
from schemas.errors import BadInput
from schemas.trigger import (
    Trigger,
    TriggerChange,
    TriggerDraft,
    TriggerMembers,
    TriggerPreview,
    TriggerRequest,
    Triggers,
)
from service.api.members import GroupChoice, ResultsFormat, VariantChoice, members_reply, results_reply
from service.api.replies import CSV, PLAYERS, REPLAYED, PlayersFormat, refuse_lookalike
from service.queries import triggers
from service.queries.game_state import GameStateCache
from service.web.errors import RequestError, errors


def trigger_routes(states: GameStateCache, destinations: DestinationSettings) -> APIRouter:
    router = APIRouter(tags=["Triggers"])

    @router.get("/v1/triggers")
    def all_triggers() -> Triggers:
        """Lists all triggers with their states and latest results, newest first."""
        return Triggers(triggers=triggers.all_triggers(states.latest))

    @router.post("/v1/triggers", responses=errors(400, 409, 413, 422))
    def make_trigger(request: TriggerRequest, response: Response) -> Trigger:
        """Starts a trigger. Those who match already enter too. The same plan again gives the same trigger.

        With the `confirmation` of a preview, it answers 409 unless the trigger is still what that preview showed.
        """
        store, plan = states.latest.store, request.plan()
        if trigger := read_trigger(store, plan.id):
            response.headers.update(REPLAYED)
        else:
            refuse_lookalike("trigger", plan.id, (each.plan.id for each in list_triggers(store)))
            check_rules(store.game, plan)
            if plan.destination not in destinations.addresses:
                raise BadInput(f"destination: it must be a name, given at start-up. {destinations.choices()}")
            if request.confirmation:
                triggers.check_confirmation(store, plan, request.confirmation)
            trigger = create_trigger(store, states.system.archive, plan, now())
        if trigger is None:
            raise RequestError(409, "too_many_triggers", f"There are {limits.TRIGGERS} triggers already. Delete one.")
        if dict(trigger.plan) != dict(plan):
            raise RequestError(
                409, "trigger_exists", f"The trigger {plan.id} exists with another plan. Choose a new id."
            )
        return triggers.describe_trigger(states.latest, trigger)

    @router.post("/v1/triggers/preview", responses=errors(400, 409, 413, 422))
    def preview_trigger(draft: TriggerDraft) -> TriggerPreview:
        """Estimates how many players would enter, and what lift that could show. It changes nothing."""
        return triggers.preview(states.latest, draft)

    @router.get("/v1/triggers/{trigger_id}", response_model=Trigger, responses=CSV | errors(404, 422))
    def one_trigger(trigger_id: str, format: ResultsFormat = "json") -> Trigger | Response:  # noqa: A002
        """Gives a trigger with its state, its messages and its latest results, as a whole and for each variant."""
        trigger = triggers.describe_trigger(states.latest, triggers.find_trigger(states.latest.store, trigger_id))
        return results_reply(trigger) if format == "csv" else trigger

    @router.patch("/v1/triggers/{trigger_id}", responses=errors(400, 404, 413, 422))
    def change_trigger(trigger_id: str, change: TriggerChange) -> Trigger:
        """Pauses or resumes a trigger. While it is paused nobody enters, and its messages wait."""
        if trigger := pause_trigger(states.latest.store, states.system.archive, trigger_id, paused=change.paused):
            return triggers.describe_trigger(states.latest, trigger)
        raise triggers.unknown_trigger()

    @router.delete("/v1/triggers/{trigger_id}", status_code=204, responses=errors(404, 422))
    def remove_trigger(trigger_id: str) -> None:
        """Deletes a trigger, with its results and its waiting messages. Its players are free to enter others."""
        store = states.latest.store
        delete_experiment(store, states.system.archive, triggers.find_trigger(store, trigger_id))

    @router.get(
        "/v1/triggers/{trigger_id}/players", response_model=TriggerMembers, responses=PLAYERS | errors(404, 422)
    )
    def trigger_players(
        trigger_id: str,
        group: GroupChoice = "treated",
        variant: VariantChoice = None,
        format: PlayersFormat = "json",  # noqa: A002
    ) -> Response:
        """Lists a group in the order of entry, each player as they were at their first entry."""
        store = states.latest.store
        trigger = triggers.find_trigger(store, trigger_id)

        def statuses(entrants: list[Entrant]) -> dict[str, list[str | None]]:
            return {"message": Outbox(store, trigger.name).statuses([each.player for each in entrants])}

        return members_reply(store, states.system.archive, trigger, group, variant, format, statuses)

    @router.get("/v1/destinations")
    def all_destinations() -> DestinationList:
        """Lists the destinations that were named at start-up, and says why any of them is waiting."""
        return DestinationList(destinations=triggers.all_destinations(states.latest.store, destinations))

    def check_destination(name: str) -> None:
        if name not in destinations.addresses:
            raise RequestError(404, "unknown_destination", f"There is no such destination. {destinations.choices()}")

    @router.post("/v1/destinations/{name}/enable", responses=errors(404, 422))
    def enable_destination(name: str) -> DestinationSummary:
        """Sends to a destination again after a 410, or before a Retry-After delay is over."""
        check_destination(name)
        set_stoppage(states.latest.store, states.system.archive, name, None)
        return triggers.describe_destination(states.latest.store, destinations, name)

    @router.post("/v1/destinations/{name}/test", responses=errors(404, 422))
    async def test_destination(name: str) -> DestinationTest:
        """Sends one `destination.test` message from this process, and says what came back."""
        check_destination(name)
        message = OutgoingMessage.of(f"msg_{secrets.token_hex(16)}", "destination.test", now(), {"destination": name})
        destination, began = destinations.open(name), time.monotonic()
        try:
            attempt = await destination.send([message])
        finally:
            await destination.close()
        return DestinationTest(
            destination=name,
            id=message.id,
            delivered=attempt.error is None,
            status=attempt.status,
            error=attempt.error,
            seconds=round(time.monotonic() - began, 3),
        )

    return router
