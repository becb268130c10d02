"""Step 2 for JSON: split objects into cells, with a column for each top-level key.

The objects may stand one on each line or back to back, or in an array, which another object may wrap. Only one of
them is in memory at a time, however long the lines are.
"""

import json
import re
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from schemas import limits
from schemas.columns import Columns
from schemas.errors import BadInput, Rejected
from service.importer.tables import BadRow, Block, Fields, Table, names_a_player

_Value = tuple[int, Any, str]
"""The line that a value starts on, the value or the reason why it is rejected, and its text."""

_WRAPPERS = ("batch", "events", "data", "rows", "records", "results", "items")
_WRAPPED_ARRAY = re.compile(rf'"(?:{"|".join(_WRAPPERS)})"\s*:\s*\[')
_COMMENT = r"(?://|#|```)[^\n]*+(?:\n|\Z)"
_BETWEEN_VALUES = re.compile(rf"(?:[\s,]++|{_COMMENT})*+")
_AFTER_VALUE = re.compile(r"[ \t,]*+(?:[\n{\]]|\Z)")
_END_OF_DAMAGE = re.compile(r"(?=\n)|\}(?=\{)")
_OPENING = re.compile(r'\{\s*("|\}|$)|\[\s*([{\[\]]|$)')
_WHOLE_OBJECT_ON_A_LINE = re.compile(r"^\{.*\}([ \t,]*$|\{)", re.MULTILINE)
_HEAD_CHARACTERS = 2**16
_BLOCK_ROWS = 1_000
_BLOCK_CELLS = 100_000
_BLOCK_CHARACTERS = 2**18
_decode_first = json.JSONDecoder().raw_decode


def json_table(
    pieces: Callable[[], Iterator[str]], name: str, settings: Columns, note: Callable[[str], None]
) -> Table | None:
    """Return the table in a text, or None if the text does not start as JSON does."""
    head = _Scanner(pieces(), name).head()
    if not _OPENING.match(head.partition("\n")[0].strip()):
        return None
    first_lines = "\n".join(head.split("\n", 20)[:20])
    has_rows = head.startswith("{") and _WHOLE_OBJECT_ON_A_LINE.search(first_lines) is not None
    return Table(name, settings, lambda: _blocks(_events(_Scanner(pieces(), name).values(has_rows))), note)


class _Scanner:
    """Reads one JSON value after another through a window that slides over the text."""

    def __init__(self, pieces: Iterator[str], name: str) -> None:
        self._pieces, self._name = pieces, name
        self._text = ""
        self._position = 0
        self._line = 1

    def head(self) -> str:
        """Return the start of the text, without the blank lines and comments before it."""
        self._skip_to_value()
        while len(self._text) - self._position < _HEAD_CHARACTERS and self._read_more():
            pass
        return self._text[self._position :]

    def values(self, has_rows: bool) -> Iterator[_Value]:
        """Yield the top-level values, and in place of an array its items.

        With `has_rows`, objects stand one on each line or back to back, so a damaged one costs only itself.
        Otherwise nothing shows where the next one starts, and damage stops the file.
        """
        while character := self._skip_to_value():
            if character == "[" and not has_rows:
                self._advance(self._position + 1)
                yield from self._items()
            elif (value := self._value(may_wrap=True, may_reject=has_rows)) is not None:
                yield value
            else:
                yield from self._items()
                # The members that follow the wrapped array are read as an object of their own, and dropped.
                self._text, self._position = '{"":0' + self._text[self._position :], 0
                self._value(may_wrap=False, may_reject=False)

    def _items(self) -> Iterator[_Value]:
        while (character := self._skip_to_value()) != "]":
            if not character:
                raise self._invalid("the array is not closed")
            if value := self._value(may_wrap=False, may_reject=False):
                yield value
        self._advance(self._position + 1)

    def _value(self, *, may_wrap: bool, may_reject: bool) -> _Value | None:
        """Read the next value. Return None after entering the array of a wrapper that cannot be read at once."""
        while True:
            try:
                value, end = _decode_first(self._text, self._position)
                if may_reject and not _AFTER_VALUE.match(self._text, end):
                    raise json.JSONDecodeError("Extra data", self._text, end)
                return self._take(value, end)
            except json.JSONDecodeError as error:
                cause = error.msg.removesuffix(" at").removesuffix(" starting")
                needs_more = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 16
            except (ValueError, RecursionError) as error:
                cause, needs_more = str(error), False
            is_long = len(self._text) - self._position > limits.EVENT_BYTES
            if may_wrap and (is_long if needs_more else not may_reject) and self._enter_wrapper():
                return None
            if needs_more and self._read_more():
                continue
            if not may_reject:
                raise self._invalid(cause)
            while not (found := _END_OF_DAMAGE.search(self._text, self._position)) and self._read_more():
                pass
            rejected = Rejected("invalid_json", f"The line is not valid JSON: {cause}.")
            return self._take(rejected, found.end() if found else len(self._text))

    def _enter_wrapper(self) -> bool:
        if not (found := _WRAPPED_ARRAY.search(self._text, self._position)):
            return False
        try:
            is_wrapper = _unwrap(json.loads(self._text[self._position : found.end()] + "]}")) is not None
        except (ValueError, RecursionError):
            return False
        if is_wrapper:
            self._advance(found.end())
        return is_wrapper

    def _take(self, value: Any, end: int) -> _Value:
        taken = self._line, value, self._text[self._position : end]
        self._advance(end)
        return taken

    def _skip_to_value(self) -> str:
        """Return the first character of the next value, or nothing at the end of the text."""
        while True:
            between = _BETWEEN_VALUES.match(self._text, self._position)
            assert between
            if between.end() < len(self._text) - 2:
                break
            # The last line may be a comment that the next piece goes on with.
            self._advance(max(self._position, self._text.rfind("\n", self._position, between.end()) + 1))
            if not self._read_more():
                between = _BETWEEN_VALUES.match(self._text, self._position)
                assert between
                break
        self._advance(between.end())
        return self._text[self._position : self._position + 1]

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        """At least double the unread part of the window, so that a long value is not parsed many times."""
        unread = self._text[self._position :]
        if len(unread) > limits.LINE_CHARACTERS:
            raise BadInput(
                f"{self._name}: the JSON value on line {self._line:,} is over {limits.LINE_CHARACTERS:,} characters "
                "long, so it is not an event. Check the export."
            )
        added, length = [], 0
        for piece in self._pieces:
            added.append(piece)
            length += len(piece)
            if length > min(len(unread), limits.LINE_CHARACTERS - len(unread)):
                break
        if length:
            self._text, self._position = "".join([unread, *added]), 0
        return length > 0

    def _invalid(self, cause: str) -> BadInput:
        return BadInput(f"{self._name} is cut short or is not valid JSON from line {self._line:,} on ({cause}).")


def _unwrap(value: object) -> list[object] | None:
    """Return the events in an array, a saved request or an API's answer.

    A session summary has `events` too, but it also names a player.
    """
    if isinstance(value, dict):
        for key in _WRAPPERS:
            if isinstance(value.get(key), list) and "name" not in value and not any(map(names_a_player, value)):
                first = value[key][:1]
                if not first or (isinstance(first[0], dict) and any(map(names_a_player, first[0]))):
                    return list(value[key])
    return value if isinstance(value, list) else None


def _events(values: Iterator[_Value]) -> Iterator[_Value]:
    for line, value, text in values:
        is_plain = type(value) is dict and value.keys().isdisjoint(_WRAPPERS)
        if is_plain or (items := _unwrap(value)) is None:
            yield line, value, text
        else:
            yield from ((line, item, json.dumps(item, ensure_ascii=False)) for item in items)


def _blocks(events: Iterator[_Value]) -> Iterator[Block]:
    while True:
        lines, texts, bad_rows = [], [], []
        records: list[Fields] = []
        keys: Fields = {}
        characters = 0
        for line, value, text in events:
            if type(value) is dict:
                lines.append(line)
                records.append(value)
                texts.append(text)
                keys |= value
            elif isinstance(value, Rejected):
                bad_rows.append(BadRow(line, value, text))
            else:
                bad_rows.append(BadRow(line, Rejected("invalid_json", "An event must be a JSON object."), text))
            characters += len(text)
            if len(lines) == _BLOCK_ROWS or len(lines) * len(keys) > _BLOCK_CELLS or characters > _BLOCK_CHARACTERS:
                break
        if not lines and not bad_rows:
            return
        yield Block(lines, {key: list(map(dict.get, records, repeat(key))) for key in keys}, texts, bad_rows)
