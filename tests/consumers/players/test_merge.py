import json
from random import Random

from consumers.players.apply import apply
from consumers.players.merge import merge
from consumers.players.rules import Rules
from schemas.events import parse_event
from schemas.game import parse_game
from tests.laws.reference import KINDS_OF_SESSION, definition, random_play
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


@KINDS_OF_SESSION
def test_a_merge_of_unfolded_play_is_that_play_under_one_id(by):
    """The four shares are the account's, those of two guests, and the events that come after the merges."""
    rules, random = Rules(parse_game(definition(by) + MORE)), Random(0)
    for _ in range(100):
        events, shares = random_play(random, 3), [[], [], [], []]
        for each in events:
            random.choice(shares).append(each)
        account, *guests = (played(share, rules) for share in shares[:3])
        merged = merge(merge(account, guests[0], rules), guests[1], rules)
        for each in shares[3]:
            apply(merged, parse_event(json.dumps(each).encode(), at(100)), rules, {})
        assert merged == played(events, rules)
