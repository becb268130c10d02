"""Trials and suggestions of activations, within the limits of a question."""

from consumers.history.activations import suggest_activations, try_activation
from schemas import limits
from schemas.activations import Suggestions, Trial
from schemas.errors import BadInput
from schemas.game import Activation
from service.queries.game_state import GameStateCache


def try_rule(states: GameStateCache, rule: Activation) -> Trial:
    written = rule.model_dump_json(exclude_defaults=True)
    if len(rule.where) > limits.TRIAL_CONDITIONS or len(written) > limits.TRIAL_CHARACTERS:
        raise BadInput(
            f"A trial takes a rule of at most {limits.TRIAL_CONDITIONS} conditions "
            f"and {limits.TRIAL_CHARACTERS:,} characters."
        )
    return states.analytics.ask(try_activation, written)


def suggest_rules(states: GameStateCache) -> Suggestions:
    return states.analytics.ask(suggest_activations)
