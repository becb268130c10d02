"""Most events are read by msgspec and the rest by pydantic. Which of them reads an event makes no difference."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import Rejected
from schemas.events import parse_event
from schemas.times import parse_time

NOW = parse_time("2026-03-02T00:00:00Z")
AWKWARD = [
    *(b"-0", b"-0.0", b"1.0", b"1E2", b"01", b"1e999", b"1e-999", b"NaN", b"-Infinity", b"true", b"null", b"[]", b"{}"),
    *(b"9" * 19, b"9" * 20, b"-" + b"9" * 25, b"9" * 400, b"9" * 4300, b"-" + b"9" * 4300, b"9" * 5000),
    *(b"0." + b"3" * 5000, b"9" * 5000 + b"e-4990", b"1772366400", b"1772366400.0005", b"1772366400000000000"),
    *(rb'"\ud800"', rb'"\ud83d\ude00"', rb'"\u0000"', b'"\xff"', b'"\xed\xa0\x80"', b'"\n"', b'""', b'"null"'),
    *(f'"{"é" * size}"'.encode() for size in (256, 257)),
    b'"2026-03-01T12:00:00Z"',
]
values = st.sampled_from(AWKWARD) | (st.text() | st.integers() | st.floats()).map(
    lambda each: json.dumps(each).encode()
)


def joined(fields):
    return b",".join(b'"%b": %b' % field for field in fields)


def outcome(fields):
    try:
        return repr(parse_event(b"{%b}" % joined(fields), NOW))
    except Rejected as error:
        return error.code


def check(*fields):
    fields = [(b"player_id", b'"p"'), (b"name", b'"n"'), *fields]
    assert outcome(fields) == outcome([*fields, (b"time_estimated", b"null")])  # msgspec leaves that to pydantic


def test_each_awkward_value_in_each_field():
    for value in AWKWARD:
        check((b"properties", b'{"a": %b}' % value))
        for name in (b"player_id", b"guest_id", b"name", b"time", b"id", b"properties"):
            check((name, value))


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.sampled_from([b"player_id", b"guest_id", b"name", b"time", b"id"]), values), max_size=3),
    st.lists(st.tuples(st.sampled_from([b"a", b"b", rb"\u0061"]), values), max_size=3),
)
def test_any_fields_even_repeated(fields, properties):
    check(*fields, (b"properties", b"{%b}" % joined(properties)))
