"""What a cell means: nothing, a truth value, a number in any national style, text, an id or an object."""

import json
import math
import re
import unicodedata
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from consumers.players.nested import label_names, property_names
from consumers.players.values import PADDED, is_label
from schemas import limits
from schemas.errors import BadInput, Rejected
from schemas.events import Properties
from schemas.game import Game
from schemas.play import words
from service.importer.tables import Column, Fields, Table, fold

_MISSING = ["", "null", "nan", "n/a", "\\n", "<na>", "inf", "-inf", "infinity", "-infinity"]
_MISSING += ["#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"]
_WORDS: dict[str, bool | None] = {"true": True, "false": False} | dict.fromkeys(_MISSING)
_WHOLE = r"(?:0|[1-9]\d*|[1-9]\d{0,2}(?:%s\d{3})+)"
_WITH_MARK = {
    mark: re.compile(rf"-?(?:{_WHOLE % f'''[{other} '’]'''}(?:[{mark}]\d+)?|[{mark}]\d+)", re.ASCII)
    for mark, other in (".,", ",.")
}
# Without a mark or a sign, 12e345 is more likely a piece of a hash.
_EXPONENT = re.compile(r"-?\d(?:[.,]\d+e[+-]?|e[+-])\d{1,3}", re.ASCII | re.IGNORECASE)
_PLAIN = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+)?", re.ASCII)
_decode_numbers = msgspec.json.Decoder(list[int | float | None]).decode
_EITHER_MARK = re.compile(r",(-?[1-9]\d{0,2}\.\d{3}),")
_ADDRESS = re.compile(r"\d{1,3}(\.\d{1,3}){3}")
_PADDED = re.compile(PADDED)
_A_STEP = re.compile(r"((current|game|last|max) )?(level|lvl|stage|chapter|step|mission|quest|world|build)( \w+)?")
_REMEMBERED = 20_000
_WIDENED = re.compile(r"[1-9]\d*\.0")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+\d+")
_BAGS = {"properties", "eventproperties", "eventdata", "eventparams", "params", "props", "payload", "data"}

_QUOTED = r"""(?:"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.|'')*+')"""
_KEY = re.compile(rf"\s*:?({_QUOTED}|[\w$.]+(?:[ -][\w$.]+)*+)\s*(?:=>|->|[:=])")
# A bare value may hold commas, so in an object it runs up to the next key.
_BARE = rf"[^{{}}]{{0,2000}}?(?=\}}|[,;]{_KEY.pattern})"
_IN_OBJECT, _IN_LIST = (re.compile(rf"\s*({_QUOTED}|@?\{{|\[|{bare})") for bare in (_BARE, r"[^,\]]*"))
_AFTER = re.compile(r"\s*([,;}\]])")
_PRINTED_WORDS = {"null": None, "none": None, "nil": None, "nan": None, "true": True, "false": False}


def value_at(record: Fields, column: Column) -> Any:
    value = record.get(column[0])
    for key in column[1:]:
        value = embedded(value)
        value = value.get(key) if isinstance(value, dict) else None
    return value


def time_at(record: Fields, columns: Sequence[Column]) -> Any:
    if len(columns) == 1:
        return value_at(record, columns[0])
    parts = [str(value_at(record, column) or "").strip() for column in columns]
    return " ".join([parts[0].removesuffix(" 00:00:00"), *parts[1:]])  # A spreadsheet's date has a midnight.


def identifier(value: Any) -> Any:
    if not isinstance(value, str):
        return None if value != value else value
    value = value.strip()
    # A data frame turns a column of whole numbers with a gap into 12.0.
    return float(value) if value.endswith(".0") and _WIDENED.fullmatch(value) else value


def event_id(value: Any) -> Any:
    value = identifier(value)
    rounded = isinstance(value, str) and "+" in value and _ROUNDED.fullmatch(value)
    if rounded or (isinstance(value, float) and abs(value) >= 1e15):
        raise Rejected("invalid_field", f"id: {value} has lost digits, probably in a spreadsheet. Save ids as text.")
    return str(int(value)) if type(value) is int or (isinstance(value, float) and value.is_integer()) else value


def place_in_order(value: Any) -> float | None:
    if isinstance(value, str) and value.isdecimal() and len(value) < 30:
        return int(value)
    if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
        return value
    raise Rejected("invalid_field", f"order: {str(value)[:60]!r} is not a number.")


def from_json(value: Any) -> Any:
    """Return the object or array that a cell holds as JSON text, and any other value as it is."""
    if isinstance(value, str) and value.lstrip()[:1] in ("{", "["):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def embedded(value: Any) -> Any:
    """Parse a cell as `from_json` does, and also where the JSON was encoded twice or the object is printed in a tool's
    own way.
    """
    if not isinstance(value, str) or value.lstrip()[:1] not in ("{", "[", '"', "@"):
        return value
    if value.startswith(('"{', '"[')):
        with suppress(ValueError):
            return from_json(json.loads(value))
    if not isinstance(found := from_json(value), str):
        return found
    return printed_object(value) or value


def plain_number(value: int | float) -> int | float | str | None:
    """Give 12 and 12.0 one form. A whole number that is too long to be a quantity is an id, and becomes text."""
    if isinstance(value, int):
        return value if abs(value) < limits.LARGEST_NUMBER else str(value)
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() and abs(value) < limits.LARGEST_NUMBER else value


def _readings(text: str) -> dict[str, int | float]:
    """Return the number that the text is under each decimal mark that makes it one."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if len(text) > 40 or _ADDRESS.fullmatch(text):
        return {}
    if _EXPONENT.fullmatch(text):
        return dict.fromkeys(".,", float(text.replace(",", ".")))
    readings: dict[str, int | float] = {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(text):
            digits = re.sub(rf"[^-\d{mark}]", "", text).replace(mark, ".")
            readings[mark] = float(digits) if "." in digits else int(digits)
    return readings


class CellReader:
    """Reads the values of one table. None is a missing value."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._known: dict[tuple[str, str], Any] = {}
        self._marks: dict[str, str] = {}

    def read(self, column: str, value: Any) -> Any:
        if type(value) is str:
            key = (column, value)
            if key in self._known:
                return self._known[key]
            value = self._text(column, value.strip())
            if len(key[1]) < 200:
                if len(self._known) == _REMEMBERED:
                    self._known.clear()
                self._known[key] = value
            return value
        if type(value) in (int, float):
            number = plain_number(value)
            return str(number) if number is not None and is_label(column) else number
        return value if value is None or isinstance(value, bool | dict | list) else str(value)

    def read_numbers(self, column: str, cells: Sequence[Any]) -> bytes | None:
        """Return what `read` gives for each cell, as JSON with commas between, if all are plain numbers or empty."""
        types = set(map(type, cells))
        if is_label(column) or not (types == {str} or types <= {int, float, type(None)}):
            return None
        numbers = cells
        if types == {str}:
            text = ",".join([cell or "null" for cell in cells])
            if "e" in text or "E" in text:
                return None
            try:
                numbers = _decode_numbers(f"[{text}]")
            except ValueError:
                return None
            doubtful = "." in text and _EITHER_MARK.search(f",{text},")
            if len(numbers) != len(cells) or (doubtful and self.read(column, doubtful[1]) != float(doubtful[1])):
                return None
        if not max(map(abs, filter(None, numbers)), default=0) < limits.LARGEST_NUMBER:
            return None
        written = b",%b," % msgspec.json.encode(numbers)[1:-1]
        return written.replace(b"-0.0,", b"0,").replace(b".0,", b",")[1:-1]

    def _text(self, column: str, text: str) -> Any:
        if is_label(column):
            return None if text.lower() in _MISSING else text
        if text.isdecimal() and text.isascii():
            return int(text) if len(text) < 16 and (text[0] != "0" or text == "0") else text
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if not self._table.has_header and _PLAIN.fullmatch(text):
            return plain_number(float(text))
        # National styles belong to spreadsheets. In JSON, "1,234" is text because its writer meant it to be.
        readings = _readings(text) if self._table.has_header and text[-1].isdecimal() else {}
        if not readings:
            return unicodedata.normalize("NFC", text)
        if len(set(readings.values())) > 1:
            return plain_number(readings[self._mark(column, text)])
        return plain_number(next(iter(readings.values())))

    def _mark(self, column: str, text: str) -> str:
        """Return the decimal mark of a number like 1,234: as set, or else as the column or the file shows it."""
        if column not in self._marks:
            given = self._table.settings.decimal
            self._marks[column] = mark = given or self._find_mark(column, text)
            if not given and mark not in text:
                self._table.note(f'In column "{column}", {text} was read as {_readings(text)[mark]} (see decimal).')
        return self._marks[column]

    def _find_mark(self, column: str, text: str) -> str:
        table, elsewhere = self._table, set[str]()
        if "." in text and table.delimiter is None:
            return "."
        for count, record in enumerate(table.records()):
            for key, value in record.items():
                if isinstance(value, str) and ("," in value or "." in value) and not is_label(key):
                    readings = _readings(value.strip())
                    if len(readings) == 1 and key == column:
                        return next(iter(readings))
                    if len(readings) == 1:
                        elsewhere.update(readings)
            if elsewhere and count >= len(table.sample):
                break
        if len(elsewhere) == 1:
            return elsewhere.pop()
        if table.delimiter == "," or ("." in text and table.delimiter != ";"):
            return "."
        low, high = sorted(_readings(text).values(), key=abs)
        raise BadInput(
            f'{table.name}: {text} in column "{column}" could be {low:g} or {high:g}, and no other number in the file '
            'tells which. Name the decimal mark under [columns]: decimal = "," or decimal = ".".'
        )


def property_name(column: str) -> str:
    """Turn a header such as "SCORE" or "Play Time" into score or play_time. A name in camel case is kept."""
    column = unicodedata.normalize("NFC", column)
    return column if re.fullmatch(r"\w*[a-z][A-Z]\w*", column) else "_".join(column.lower().split())


class PropertyReader:
    """Turns the cells of a row's other columns into its properties, and into its content.

    The content is the same values under folded names. A row without an id gets one from it, so it must stay the same
    however the file is saved. The `taken` columns are neither properties nor content. A `hidden` column is content,
    and a property only if the definition uses it.
    """

    def __init__(self, table: Table, game: Game, taken: Collection[Column | None], hidden: Collection[Column]) -> None:
        self._table, self._hidden, self.cells = table, hidden, CellReader(table)
        self._taken = {("",), ("__index_level_0__",), *taken}
        self._spellings = {fold(name): name for name in property_names(game)}
        self._names: dict[Column, tuple[str, str] | None] = {}
        self._labels = set(map(fold, label_names(game)))
        self._spelled: dict[Column, bool] = {}

    def add(self, column: Column, value: Any, properties: Properties, content: Properties) -> None:
        written = value
        if (names := self.names(column)) is None or (value := self.cells.read(column[-1], value)) is None:
            return
        name, folded = names
        if type(value) is float and type(written) is str and name and self.keeps_spelling(column):
            spelling = written.strip().replace(",", ".")
            if _PADDED.fullmatch(spelling) and float(spelling) == value:
                # The content stays a number, as it was when stored rows got their ids.
                content |= {folded: value} if self.is_content(column) else {}
                properties[name] = spelling
                return
        if len(column) == 1 and type(value) in (str, dict, list):
            if type(value := from_json(value)) is dict:
                for key, item in value.items():
                    self.add((*column, key), item, properties, content)
                return
            # An object in another form is content as it is written: its keys would give stored rows new ids.
            if (inner := self._other_object(column[0], value)) is not None:
                for key, item in inner.items():
                    self.add((*column, key), item, properties, {})
                name = "" if folded in _BAGS and folded not in self._spellings else name
        if not self.is_content(column):
            properties.setdefault(name, value)
            return
        content[folded] = value
        if name:
            properties[name] = value

    def names(self, column: Column) -> tuple[str, str] | None:
        """Return a column's name as a property, which is empty if it is hidden, and its folded name. None if taken."""
        if column not in self._names:
            self._names[column] = self._property(column)
        return self._names[column]

    def keeps_spelling(self, column: Column) -> bool:
        """Say whether a column's decimals are labels, so that 1.10 is not 1.1. Its name, a rule or its cells decide."""
        if column not in self._spelled:
            _, folded = self.names(column) or ("", "")
            is_named = folded in self._labels or _A_STEP.fullmatch(words(column[-1])) is not None
            self._spelled[column] = is_named or self._has_two_spellings(column)
        return self._spelled[column]

    def _has_two_spellings(self, column: Column) -> bool:
        """Say whether a column has both 1.1 and 1.10.

        No tool writes one quantity as both 1.1 and 1.10, so a column with those and 1.9 is counting.
        """
        cells = {cell for record in self._table.sample if type(cell := value_at(record, column)) is str}
        return any(cell.endswith(".10") and cell[:-1] in cells and f"{cell[:-2]}9" in cells for cell in cells)

    def is_content(self, column: Column) -> bool:
        return column[0] not in self._table.partition

    def _other_object(self, column: str, value: Any) -> dict[str, Any] | None:
        if type(inner := embedded(value)) is dict:
            return inner
        if fold(column) not in _BAGS:
            return None
        if type(inner) is list and all(type(pair) is dict and pair.keys() == {"key", "value"} for pair in inner):
            return {str(pair["key"]): _untyped(pair["value"]) for pair in inner}
        if type(inner) is str and re.search("[:=]", inner):
            self._table.note(f'"{column}" has cells that cannot be read as objects, so their keys are no properties.')
        return None

    def _property(self, column: Column) -> tuple[str, str] | None:
        if column in self._taken:
            return None
        table, (outer, *inner) = self._table, column
        name = property_name(outer) if table.has_header else outer
        if inner and fold(outer) in _BAGS:
            rivals = {fold(other) for other in table.columns if (other,) not in self._taken} - {fold(outer)}
            rivals -= {"type", "events", "duration", *map(fold, table.partition)}
            name = f"{name}.{inner[0]}" if fold(inner[0]) in rivals else inner[0]
        elif inner:
            name = f"{name}.{inner[0]}"
        folded = fold(name)
        if column in self._hidden and folded not in self._spellings:
            return "", folded
        return self._spellings.get(folded, name) if table.has_header and not inner else name, folded


def _untyped(value: Any) -> Any:
    """Unwrap a typed value. A warehouse gives a map's value a field for each type, of which one is filled."""
    if type(value) is dict and all(key.endswith("_value") for key in value):
        return next((item for item in value.values() if item is not None), None)
    return value


def printed_object(text: str) -> dict[str, Any] | None:
    """Return the object that a tool printed, or None for any other text. Numbers stay text, as in any cell.

    Python and DuckDB print {'a': 1}, Athena {a=1}, Spark {a -> 1}, Ruby {"a"=>1}, Postgres "a"=>"1", and PowerShell
    @{a=1; b=2}.
    """
    text = text.strip()
    text = f"{{{text}}}" if text.startswith('"') else text.removeprefix("@")
    try:
        found, end = _collection(text, 1, "}") if text.startswith("{") else (None, 0)
    except (ValueError, RecursionError):
        return None
    return found if end == len(text) else None


def _collection(text: str, at: int, closing: str) -> tuple[Any, int]:
    """Return the object or list whose first item starts here, and the position where it ends."""
    items: dict[Any, Any] = {}
    while not ((after := _AFTER.match(text, at)) and after[1] == closing):
        key: str | int = len(items)
        if items:
            at = _expect(_AFTER, text, at).end()
        if closing == "}":
            named = _expect(_KEY, text, at)
            key, at = _unquoted(named[1]), named.end()
        found = _expect(_IN_OBJECT if closing == "}" else _IN_LIST, text, at)
        if (token := found[1].strip()) in ("{", "@{", "["):
            items[key], at = _collection(text, found.end(), "]" if token == "[" else "}")
        else:
            items[key], at = _PRINTED_WORDS.get(token.lower(), _unquoted(token)), found.end()
    return items if closing == "}" else list(items.values()), after.end()


def _expect(pattern: re.Pattern[str], text: str, at: int) -> re.Match[str]:
    if found := pattern.match(text, at):
        return found
    raise ValueError(at)


def _unquoted(token: str) -> str:
    return re.sub(r"""\\(["'\\])|'(')""", r"\1\2", token[1:-1]) if re.fullmatch(_QUOTED, token) else token
