"""Trying an activation, suggesting some, and the definition to add them to. Nothing here changes the game."""

from collections.abc import Sequence
from typing import Any

import tomlkit
from fastapi import APIRouter, Response

from schemas.activations import Suggestions, Trial
from schemas.game import Activation, Game
from schemas.responses import ResponseModel
from service.api.replies import CSV, Format, csv_reply, model_reply
from service.queries.activations import suggest_rules, try_rule
from service.queries.game_state import GameStateCache
from service.web.errors import errors

_TOML: dict[int | str, dict[str, Any]] = {200: {"content": {"application/toml": {"schema": {"type": "string"}}}}}


def activation_routes(states: GameStateCache) -> APIRouter:
    router = APIRouter(tags=["Activations"], responses=errors(413, 422, 503))

    @router.post("/v1/activations/trial", response_model=Trial, responses=CSV | errors(400))
    def try_activation(rule: Activation, format: Format = "json") -> Response:  # noqa: A002
        """Gives a rule's reach and its edge into `quit`, as if it were an activation. It changes nothing.

        The body is a rule as under `[activations]` in game.toml, written as JSON.
        """
        trial = try_rule(states, rule)
        return _reply(trial, [trial], "activation-trial", format)

    @router.get("/v1/activations/suggested", response_model=Suggestions, responses=CSV)
    def suggested_activations(format: Format = "json") -> Response:  # noqa: A002
        """Searches the events for first experiences that go with staying or quitting, and that the definition lacks."""
        found = suggest_rules(states)
        return _reply(found, found.activations, "suggested-activations", format)

    @router.get("/v1/definition", response_class=Response, responses=_TOML)
    def definition() -> Response:
        """Gives the definition in use as a game.toml, for whoever has no such file to edit."""
        written, defaults = (
            game.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
            for game in (states.latest.store.game, Game())
        )
        text = tomlkit.dumps({key: value for key, value in written.items() if value != defaults.get(key)})
        headers = {"Content-Disposition": 'attachment; filename="game.toml"', "X-Content-Type-Options": "nosniff"}
        advice = "# To apply an edit, run `onemore rebuild --game game.toml`.\n"
        return Response(advice + text, media_type="application/toml", headers=headers)

    return router


def _reply(answer: ResponseModel, trials: Sequence[Trial], name: str, form: Format) -> Response:
    if form == "json":
        return model_reply(answer)
    columns = ["name", *(column for column in Trial.model_fields if column != "name")]
    return csv_reply([columns, *([getattr(trial, column) for column in columns] for trial in trials)], name)
