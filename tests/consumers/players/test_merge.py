import json

from hypothesis import given, settings
from hypothesis import strategies as st

from consumers.players.apply import apply
from consumers.players.merge import merge
from consumers.players.rules import Rules
from schemas.events import parse_event
from schemas.game import parse_game
from tests.laws.reference import KINDS_OF_SESSION, PLAY, definition
from tests.support.pipeline import at

MORE = """
[value]
property = "score"
[progress]
property = "score"
"""


def played(events, rules):
    player = rules.new_player("account")
    for each in events:
        apply(player, parse_event(json.dumps(each).encode(), at(100)), rules, {})
    return player


@settings(max_examples=150)
@given(events=PLAY, by=KINDS_OF_SESSION, owners=st.lists(st.integers(0, 3), min_size=60, max_size=60))
def test_a_merge_of_unfolded_play_is_that_play_under_one_id(events, by, owners):
    """The account, two guests, and events that come after the merges."""
    rules = Rules(parse_game('compare = ["platform"]' + definition(by) + MORE))
    shares = [[each for each, owner in zip(events, owners, strict=False) if owner == n] for n in range(4)]
    merged = merge(merge(played(shares[0], rules), played(shares[1], rules), rules), played(shares[2], rules), rules)
    for each in shares[3]:
        apply(merged, parse_event(json.dumps(each).encode(), at(100)), rules, {})
    assert merged == played(events, rules)
