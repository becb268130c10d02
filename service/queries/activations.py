"""Trials and suggestions of activations, within the limits of a question."""

from consumers.history.activations import suggest_activations, try_activation
from schemas.activations import Suggestions, Trial
from schemas.game import Activation
from schemas.problems import BadInput
from service.queries.game_state import GameStateCache

MOST_CONDITIONS, LONGEST_RULE = 20, 10_000


def try_rule(states: GameStateCache, rule: Activation) -> Trial:
    written = rule.model_dump_json(exclude_defaults=True)
    if len(rule.where) > MOST_CONDITIONS or len(written) > LONGEST_RULE:
        raise BadInput(f"A trial takes a rule of at most {MOST_CONDITIONS} conditions and {LONGEST_RULE:,} characters.")
    return states.analytics.ask(try_activation, written)


def suggest_rules(states: GameStateCache) -> Suggestions:
    return states.analytics.ask(suggest_activations)
