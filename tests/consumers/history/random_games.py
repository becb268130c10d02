"""Random definitions and events, with the values on which two implementations of a rule are likely to differ."""

import math

from schemas.game import Game
from schemas.times import DAY, HOUR, MINUTE, SECOND, parse_time

START = parse_time("2025-03-24T00:00:00Z")  # Europe changes its clocks in the week after.
NAMES = ["match", "buy", "ping", "3", "TRUE", "it's", 'é"$p0', "Push Sent", "refund"]
KEYS = ["level", "Level", "score", "a.b", "a.b.c", "a.0", "it's", 'q"k', "$p1", "x/y~0", "*", "a.b.c.d.e.f.g"]
WANTED = [
    True,
    False,
    "TRUE",
    0,
    1,
    3,
    3.0,
    "3",
    2.5,
    "2.50",
    "2.5",
    -1,
    "x",
    "X",
    "é\n\x1f",
    "",
    "1e-05",
    1e-05,
    "[1]",
    "NaN",
]
WANTED += [2**53, 2**53 + 1, str(2**53 + 1), 1e23, -(2**63), "match", "null"]
VALUES = [*WANTED, "false", "False", "3.0", "03", "-0", -0.0, "+3", " 3", "3.", "1e3", "٣", 7, 12, 0.1, 19.99, -4.75]
VALUES += [0.0000005, 0.0000015, 1e15, -1e15, 1e15 + 1, 1e12, 1e12 + 1, 1e300, -1e23, 10**23, 10**400, 2**53 - 1]
VALUES += [
    math.nan,
    math.inf,
    -math.inf,
    None,
    [1],
    [],
    {},
    "9" * 31,
    "9" * 32,
    f"{2**53 + 1}.0",
    "ü" * 150,
    "\\",
    "a\0b",
]
VALUES += [{"b": 3}, {"b": {"c": "x"}, "0": 1}, {"b.c": 2.5, "b": None}, {"b": {"c": {"d.e": {"f.g": 3}}}}, 5000, 5001]
MONEY = [4.99, 4.99, 199, -2.5, 0, "4,99", "$1,099.50", "1.099,50 €", "(3.10)", "¥300", "12 gems", "free", "", None]
MARKS = {
    "currency": ["USD", "usd", "EUR", "JPY", "CAD", "$", "Gems", 3, None, [1]],
    "order": ["t1", "t1", "t2", 3, "3", "0", "", None],
    "sandbox": [False, False, False, True],
    "environment": ["Production", "Production", "Sandbox"],
    "invalid_receipt": [False, False, False, 1],
}
BOUNDS = [-1, 0, 1, 2.5, 3, 2.0**53, -1e23, 1e23]
ZONES = ["UTC", "UTC", "Europe/Berlin", "Asia/Kathmandu", "America/Santiago"]


def random_condition(random):
    def values():
        return random.choice(WANTED) if random.random() < 0.4 else random.sample(WANTED, random.randrange(12))

    if random.random() < 0.5:
        return values()
    low, high = sorted(random.choices(BOUNDS, k=2))
    bounds = {"at_least": low, "at_most": high, "not": values()}
    return dict(random.sample(sorted(bounds.items()), random.choice([1, 1, 2, 3])))


def random_where(random, keys, sizes=(0, 0, 1, 1, 2)):
    return {key: random_condition(random) for key in random.sample([*keys, "$name"], random.choice(sizes))}


def random_rule(random, keys):
    return {"event": random.sample(NAMES, random.choice([0, 0, 2, 4])), "where": random_where(random, keys)}


def random_feature(random, keys):
    measure = random.choice(["share", "weight", "mean", "mean", "sum", "max", "distinct", "diversity", "per_session"])
    if measure in ("share", "weight"):
        own = {"share": random_where(random, keys, (1,))} | (
            {"weight": random.choice(keys)} if measure == "weight" else {}
        )
    else:
        own = {measure: True if measure == "per_session" else random.choice([*keys, "$name"])}
    return random_rule(random, keys) | own


def random_value(random, keys):
    rule = random.choice([{}, random_rule(random, keys)])
    value = rule | {"property": random.choice([*keys, *["revenue"] * 8]), "window": random.choice(["1d", "3d"])}
    optional = [
        {"currency": "USD", "rates": {"EUR": 1.08, "JPY": 0.0066}}
        | random.choice([{}, {"currency_property": keys[0]}]),
        {"scale": random.choice([0.01, 0.000001, 3])},
        {"refunds": random.choice([{"event": "ping"}, {"where": random_where(random, keys, (1,))}])},
        {"sandbox": {"where": random_where(random, keys, (1,))}},
        *[{"transaction": random.choice(["order", "order", keys[1]])}] * 2,
    ]
    return value | {key: each for part in optional if random.random() < 0.5 for key, each in part.items()}


def random_game(random):
    """Return a definition, and the properties that it uses."""
    keys = random.sample(KEYS, 4)

    def threshold():
        return random_rule(random, keys) | {"times": random.choice([1, 1, 2, 5])}

    by_summaries = random.random() < 0.35
    definition = {
        "churn_after": random.choice(["3h", "2d"]),
        "timezone": random.choice(ZONES),
        "sessions": {"by": "summaries", "events": ["match"]}
        if by_summaries
        else {"gap": random.choice(["7m", "30m", "2h"])},
        "ignore": random.sample(NAMES, random.choice([0, 1, 2])),
        "segments": random.sample(keys, random.randrange(3)),
        "compare": random.sample(keys, random.randrange(2)),
        "activations": {f"node_{node}": threshold() for node in range(random.randrange(4))},
        "features": {f"feature_{place}": random_feature(random, keys) for place in range(random.randrange(6))},
        "impact": {"early_sessions": random.randint(1, 3)},
    }
    steps = random.choice([[], [], ["x", 3, "TRUE", "3.0", "2.5", "2.50", "é\n\x1f", 2**53 + 1, "match", "1e-05"]])
    optional = {
        "finished": threshold(),
        "value": random_value(random, keys),
        "modes": {"property": keys[0], "values": ["x", 3], "won": random_where(random, keys, (1,))},
        "progress": random_rule(random, keys)
        | {
            "property": random.choice([*keys, "$name"]),
            "steps": steps,
            "completed": random.choice([None, random_where(random, keys, (1,))]),
            "attempts": random.choice([None, *keys]),
        },
        "exclude": random.choice(
            [
                {"where": {"$player": ["p1", "p4", 7]}},
                {"event": ["ping"], "where": {keys[0]: "x"}},
                {"where": {keys[1]: 12}},
                {"where": {keys[1]: 7, "$name": {"not": "buy"}}},
            ]
        ),
    }
    definition |= {name: part for name, part in optional.items() if random.random() < 0.55}
    if random.random() < 0.3 and "Push Sent" not in definition["ignore"]:
        definition["play"] = ["Push Sent"]
    return Game.model_validate(definition), keys


def random_properties(random, keys):
    present = [key for key in [*keys, "a", "a.b"] if random.random() < 0.6]
    properties = {
        key: random.choice(VALUES[-8:] if key == "a" and random.random() < 0.7 else VALUES) for key in present
    }
    if random.random() < 0.5:
        properties["revenue"] = random.choice(MONEY)
        properties |= {key: random.choice(values) for key, values in MARKS.items() if random.random() < 0.6}
    return properties


def random_records(random, keys, count):
    """Return events, traits and links as they would be sent, in order of time. Times are microseconds.

    The spellings p0 to p2 are sent in every role, so that they get twins. p3 and p4 are never accounts.
    """
    senders = [{"player_id": f"p{n}"} for n in range(3)] + [{"player_id": "7"}, {"player_id": "solo"}]
    senders += [{"guest_id": f"p{n}"} for n in range(6)] + [
        {"player_id": f"p{n}", "maybe_guest": True} for n in (2, 3, 6)
    ]
    records, time, sender = [], START, senders[0]
    for number in range(count):
        # The steps include each gap exactly and one microsecond more, and ties.
        gap = random.choice([7 * MINUTE, 30 * MINUTE, 2 * HOUR])
        time += random.choice(
            [0, 0, 1, SECOND, random.randrange(10 * MINUTE), gap, gap + 1, random.randrange(DAY // 3)]
        )
        sender = random.choice(senders) if random.random() < 0.35 else sender
        record = sender | {"time": time, "properties": random_properties(random, keys)}
        kind = random.random()
        if kind < 0.08:
            records.append(record | {"type": "traits"})
            continue
        if "player_id" in sender and "maybe_guest" not in sender and random.random() < 0.05:
            record["guest_id"] = random.choice(["p0", "p1", "p3", "p4", "p6", "p9"])
            if random.random() < 0.5:
                records.append(record | {"type": "link"})
                continue
        record |= {"name": random.choice(NAMES), "id": f"e{number}", "type": "session" if kind > 0.8 else "event"}
        if random.random() < 0.1:
            record["play"] = random.choice([False, False, True])
        if random.random() < 0.15:
            record["duration"] = random.choice([0, 0.0000025, 90.5, 3000, 400_000])
        if random.random() < 0.2:
            record["events"] = [
                {"name": random.choice(NAMES)}
                | random.choice([{}, {"properties": None}, *[{"properties": random_properties(random, keys)}] * 3])
                for _ in range(random.randrange(4))
            ]
        records.append(record)
    return records
