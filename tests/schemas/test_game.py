import pytest

from schemas.errors import BadInput
from schemas.game import Game, parse_game
from service import simulate


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "churn_after = 7",
            'churn_after: 7 is not a span of time; write a number and a unit (s, m, h, d, w), such as "7d"',
        ),
        ("[activations]\na = { evnt = 'x' }", "activations.a: unknown key 'evnt'; the nearest valid one is 'event'"),
        (
            "activations.a.where.x = { atleast = 1 }",
            "activations.a.where.x: unknown key 'atleast'; the nearest valid one is 'at_least'",
        ),
        ("activations.a.where.x = 2024-01-01", "activations.a.where.x: give a value, a list of values, or a table"),
        ("features.a = { mean = 'x', max = 'x' }", "features.a: give exactly one of"),
        ("sessions.gap = '8d'", "sessions.gap must be shorter than churn_after"),
        ("name = 'my game'", "name: use up to 64 letters"),
        ("name = ", "not valid TOML"),
        ("\n".join(f"activations.a{n} = {{}}" for n in range(25)), "there are 25 and the limit is 24"),
    ],
)
def test_a_mistake_names_its_key_and_what_to_write(text, said):
    with pytest.raises(BadInput) as raised:
        parse_game(text)
    assert said in str(raised.value)


def test_the_hash_changes_only_with_what_shapes_state():
    same = ["", "churn_after = '1w'", "stale_after = '1h'\ndescription = 'x'\nimpact.every = '1d'\ncolumns.time = 't'"]
    different = [
        "churn_after = '3d'",
        "segments = 'os'",
        "activations.a = {}",
        "activations.a.times = 2",
        "ignore = 'x'",
    ]
    assert len({parse_game(text).fingerprint() for text in same}) == 1
    assert len({parse_game(text).fingerprint() for text in [same[0], *different]}) == 1 + len(different)


@pytest.mark.parametrize("text", [simulate.definition("football").read_text(), "activations.a.where.x.not = [1, true]"])
def test_a_definition_comes_back_whole_from_its_stored_form(text):
    game = parse_game(text)
    stored = Game.model_validate(game.model_dump(mode="json", exclude_unset=True, exclude_none=True))
    assert (stored, stored.fingerprint()) == (game, game.fingerprint())
