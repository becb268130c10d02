"""Every odd value under every kind of rule, in SQL and in Python."""

import json
from random import Random

import pytest

from consumers.archive import connect
from consumers.history.days import day_sql
from consumers.history.rules import RuleCompiler
from consumers.players.conditions import condition_test
from consumers.players.days import STEP, day_of
from consumers.players.nested import lift
from consumers.players.values import label, number, spelled
from schemas.game import Rule
from schemas.times import DAY, YEAR_2000, parse_time
from tests.consumers.history.random_games import KEYS, VALUES, WANTED, random_condition

# These are spellings that Python's own JSON writer never gives.
SPELLINGS = [
    "1E2",
    "1e+2",
    "3.000",
    "-0",
    "1e999",
    "-1e999",
    "1e-999",
    '"\\u0033"',
    '"\\u00e9\\/"',
    "100000000000000000000.0",
]
TEXTS = [*map(json.dumps, VALUES), *SPELLINGS]


def evaluate(compiler, expressions, objects):
    """Return a row of the expressions' values for each JSON object."""
    with connect() as db:
        db.execute(
            "CREATE TABLE sent AS SELECT 'name' AS name, unnest($objects) AS properties, unnest($places) AS place",
            {"objects": objects, "places": list(range(len(objects)))},
        )
        query = f"SELECT {', '.join(expressions)} FROM ({compiler.rows('sent')}) ORDER BY place"
        return compiler.execute(db, query).fetchall()


def test_every_value_has_the_same_number_label_and_place():
    random = Random(0)
    floats = [repr(random.uniform(-1, 1) * 10.0 ** random.randint(-30, 30)) for _ in range(500)]
    texts = TEXTS + floats + [f'"{each}"' for each in floats]
    compiler, steps = RuleCompiler(), tuple(each for each in WANTED if type(each) in (str, int))
    expressions = [compiler.number("x"), compiler.label("x"), compiler.place_in("x", steps)]
    places = {spelled(step): place for place, step in enumerate(steps)}
    found = evaluate(compiler, expressions, [f'{{"x": {text}}}' for text in texts])
    values = map(json.loads, texts)
    assert found == [(number(each), label(each) or None, places.get(spelled(each))) for each in values]


def test_every_value_meets_the_same_conditions():
    random = Random(1)
    conditions = [*WANTED, *({"not": each} for each in WANTED), *(random_condition(random) for _ in range(100))]
    rules = [Rule.model_validate({"where": {"x": condition}}) for condition in conditions]
    compiler = RuleCompiler()
    found = evaluate(
        compiler, [compiler.matches(rule) for rule in rules], [*(f'{{"x": {text}}}' for text in TEXTS), "{}"]
    )
    tests = [condition_test(rule.where["x"]) for rule in rules]
    assert found == [tuple(test(value) for test in tests) for value in [*map(json.loads, TEXTS), None]]


def test_dotted_names_reach_the_same_values():
    random = Random(2)
    parts = ["a", "b", "c", "0", "a.b", "b.c", "a.b.c", "a.0", "c.d.e.f.g", "b.c.d.e.f.g", ""]

    def nested(depth):
        if depth == 0 or random.random() < 0.3:
            return random.choice([None, [1], random.randrange(1000)])
        return {key: nested(depth - 1) for key in random.sample(parts, 4)}

    names = [*KEYS, "a.", ".a", "a..b"]
    objects = [{key: nested(2) for key in random.sample(parts + names, 6)} for _ in range(400)]
    compiler = RuleCompiler()
    found = evaluate(compiler, [compiler.json(name) for name in names], list(map(json.dumps, objects)))
    lift(objects, [name for name in names if "." in name])
    assert [[text and [json.loads(text)] for text in row] for row in found] == [
        [[each[name]] if name in each else None for name in names] for each in objects
    ]


def test_a_definitions_text_stays_out_of_the_sql():
    text = "x'); DROP TABLE sent; -- $p0 {0}"
    compiler = RuleCompiler()
    matches = compiler.matches(Rule.model_validate({"where": {text: text}}))
    assert "DROP" not in matches + compiler.rows("sent", inner=True)
    assert evaluate(compiler, [matches], [json.dumps({text: text}), json.dumps({text: "x"})]) == [(True,), (False,)]


@pytest.mark.parametrize("zone", ["UTC", "America/Sao_Paulo", "America/St_Johns", "Pacific/Apia", "Africa/Casablanca"])
def test_days_begin_at_the_same_instants(zone):
    busy_years = range(parse_time("2010-06-01T00:00:00Z"), parse_time("2012-06-01T00:00:00Z"), STEP)
    for times in (busy_years, range(YEAR_2000, YEAR_2000 + 40 * 365 * DAY, DAY + STEP - 1)):
        with connect() as db:
            query = f"SELECT {day_sql('time', zone)} FROM range({times.start}, {times.stop}, {times.step}) AS r(time)"
            assert [day for (day,) in db.execute(query).fetchall()] == [day_of(time, zone) for time in times]
