"""Compiles a definition's rules to SQL.

Each expression here is the twin of a function in `consumers.players`, and a property test holds the two equal. A
property travels as its JSON text, since that keeps apart what a cast would confuse, such as the list `[1]` and the text
`"[1]"`. All the properties that a query needs come from one parse of each event.

Names and values from the definition reach DuckDB only as parameters.
"""

import json
import re
from collections.abc import Iterator, Mapping

from duckdb import DuckDBPyConnection

from consumers.players.conditions import NAME, wanted_values
from consumers.players.nested import lift
from consumers.players.values import PADDED, spelled
from schemas import limits
from schemas.game import Bounds, Rule, Values, Where

_EXACT = 2**53
"""From here on a DOUBLE cannot tell whole numbers apart, so they are compared by their digits."""
_NUMERAL = r'"-?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?"'
_MOST_DOTS = 5
"""A name with n dots can be nested in 2^n ways. A name with more than these is looked up by a Python function."""
_PARAMETER = re.compile(r"\$(p\d+)")


class RuleCompiler:
    """Builds one query. First ask for expressions, then select them from `rows`, and run the result with `execute`.

    >>> compiler = RuleCompiler()
    >>> won, score = compiler.matches(Rule(event="match", where={"won": True})), compiler.number("score")
    >>> sql = f"SELECT avg({score}) FROM ({compiler.rows('player_events')}) WHERE {won}"
    """

    def __init__(self) -> None:
        self._parameters: dict[str, object] = {}
        self._placeholders: dict[str, str] = {}
        self._values: dict[str, int] = {}
        self._properties: dict[str, int] = {}

    def bind(self, value: object) -> str:
        """Return the placeholder of a parameter with this value."""
        key = repr(value)
        if key not in self._placeholders:
            name = f"p{len(self._parameters)}"
            self._parameters[name] = value
            self._placeholders[key] = f"${name}"
        return self._placeholders[key]

    def execute(self, db: DuckDBPyConnection, sql: str) -> DuckDBPyConnection:
        """Run a statement with the parameters that it uses."""
        if "nested_value(" in sql:
            _define_nested_value(db)
        return db.execute(sql, {name: self._parameters[name] for name in _PARAMETER.findall(sql)})

    def matches(self, rule: Rule, also: Where | None = None, standing_for: Mapping[str, str] | None = None) -> str:
        """Return a BOOLEAN that says whether a row matches the rule, and meets `also`. It is never NULL.

        `standing_for` gives SQL text expressions that take the place of properties, as an id does for `$player`.
        """
        tests = [self.is_named(rule.event)] if rule.event else []
        for key, condition in [*rule.where.items(), *(also or {}).items()]:
            value = self._text_value(standing_for[key]) if standing_for and key in standing_for else self._subject(key)
            tests.append(
                self._within(value, condition) if isinstance(condition, Bounds) else self._one_of(value, condition)
            )
        return f"coalesce({' AND '.join(tests)}, false)" if tests else "true"

    def is_named(self, names: tuple[str, ...], column: str = "name") -> str:
        """Return a BOOLEAN that says whether the row has one of these names. It is NULL for a row without a name."""
        return f"{column} IN ({', '.join(map(self.bind, names))})" if names else "false"

    def json(self, key: str) -> str:
        """Return the property's JSON text. It is NULL if the property is absent, and 'null' if it was sent as null."""
        return f"json_{self._property(key)}"

    def subject_json(self, key: str) -> str:
        """Return what `json` does, except that `$name` is the event's name."""
        return f"json_{self._subject(key)}"

    def is_own(self, key: str) -> str:
        """Return a BOOLEAN that says whether the row has the property itself, and not by inheritance."""
        return f"own_{self._property(key)} IS NOT NULL"

    def number(self, key: str) -> str:
        """Return the property as a DOUBLE, as `values.number` reads it."""
        return f"measurement_{self._property(key)}"

    def subject_number(self, key: str) -> str:
        """Return what `number` does, except that `$name` is the event's name."""
        return f"measurement_{self._subject(key)}"

    def label(self, key: str) -> str:
        """Return the property as `values.label` writes it, or NULL where that is empty."""
        text, longest = self.json(key), limits.SEGMENT_CHARACTERS
        # The number is read here, and not taken from `rows`, so that it is not read for the usual short text.
        return f"""CASE
            WHEN {text} IS NULL THEN NULL
            WHEN starts_with({text}, '"') THEN CASE
                WHEN strlen({text}) BETWEEN 3 AND {longest} AND NOT contains({text}, '\\') THEN {text}[2:-2]
                ELSE nullif(left({text} ->> '$', {longest}), '') END
            WHEN {text} IN ('true', 'false') THEN {text}
            ELSE left({_number_as_text(text, f"({_json_number(text)})")}, {longest}) END"""

    def place_in(self, key: str, listed: tuple[str | int, ...]) -> str:
        """Return the index of the property's value in a list, or NULL. Of two spellings of a value, the later wins."""
        value = self._subject(key)
        places = {spelled(each): place for place, each in enumerate(listed)}
        # A number is sought by its digits and a text by its JSON, so that one list serves both.
        keys = self.bind([json.dumps(each) for each in places])
        as_duckdb_writes = "if(starts_with(each, '\"'), json(each)::VARCHAR, each)"
        sought = f"coalesce({_number_as_text(f'json_{value}', f'number_{value}')}, json_{value})"
        sought = f"CASE WHEN {_is_padded(f'json_{value}')} THEN json_{value} ELSE {sought} END"
        position = f"list_position(list_transform({keys}, lambda each: {as_duckdb_writes}), {sought})"
        return f"{self.bind(list(places.values()))}[{position}]"

    def rows(self, source: str, *, inner: bool = False) -> str:
        """Return a SELECT of the source's rows, with the columns that the expressions so far refer to.

        The source needs the columns `name` and `properties`. With `inner` it needs `events` too, and each inner event
        becomes a row with its own name, which inherits the properties that it lacks. `is_inner` marks those rows, and
        `outer_name` is the name of the event that held them.
        """
        pointers: dict[str, int] = {}
        own = [self._lookup(key, pointers) for key in self._properties]
        paths = list(pointers) or ["/"]
        places = self._properties.values()

        def lookups(prefix: str) -> str:
            return "".join(f", {sql} AS {prefix}_{place}" for sql, place in zip(own, places, strict=True))

        steps = [
            f"""parsed AS (
                SELECT *, properties AS object, json_extract(properties, {self.bind(paths)}) AS found FROM {source}
            )"""
        ]
        if inner:
            inner_paths = [f"/properties{path}" for path in paths] + ["/name"]
            steps += [
                # One row for the event itself, and one for each inner event.
                f"""expanded AS (
                    SELECT * EXCLUDE (object, found) {lookups("outer")},
                        unnest(list_prepend(NULL, json_extract(events, '$[*]'))) AS inner_event
                    FROM parsed
                )""",
                f"""inner_parsed AS (
                    SELECT *, inner_event -> '/properties' AS object,
                        json_extract(inner_event, {self.bind(inner_paths)}) AS found
                    FROM expanded
                )""",
                f"""looked_up AS (
                    SELECT * REPLACE (coalesce(found[-1] ->> '$', name) AS name),
                        name AS outer_name, inner_event IS NOT NULL AS is_inner {lookups("inner")}
                    FROM inner_parsed
                )""",
                "owned AS (SELECT *{} FROM looked_up)".format(
                    "".join(f", if(is_inner, inner_{place}, outer_{place}) AS own_{place}" for place in places)
                ),
            ]
        else:
            steps.append(f"owned AS (SELECT *, name AS outer_name, false AS is_inner {lookups('own')} FROM parsed)")

        inherited = "coalesce(inner_{0}, outer_{0})" if inner else "own_{0}"
        texts = [f", {sql or inherited.format(value)} AS json_{value}" for value, sql in self._sources()]
        every = range(len(self._values))
        numbers = "".join(f", {_number(f'json_{value}')} AS number_{value}" for value in every)
        measurements = "".join(
            f", CASE WHEN abs(number_{value}) <= {limits.LARGEST_NUMBER} THEN number_{value} END AS measurement_{value}"
            for value in every
        )
        steps += [f"texts AS (SELECT * {''.join(texts)} FROM owned)", f"numbers AS (SELECT * {numbers} FROM texts)"]
        return f"WITH {', '.join(steps)} SELECT * {measurements} FROM numbers"

    # A value is a property or a text column. Value i is the columns json_i, number_i and measurement_i of `rows`.

    def _property(self, key: str) -> int:
        if key not in self._properties:
            self._properties[key] = self._values[f"property {key}"] = len(self._values)
        return self._properties[key]

    def _text_value(self, sql: str) -> int:
        return self._values.setdefault(f"to_json({sql})::VARCHAR", len(self._values))

    def _subject(self, key: str) -> int:
        return self._text_value("name") if key == NAME else self._property(key)

    def _sources(self) -> Iterator[tuple[int, str | None]]:
        """Yield each value with the SQL of its JSON text, or with None if it is a property."""
        for source, value in self._values.items():
            yield value, None if source.startswith("property ") else source

    def _lookup(self, key: str, pointers: dict[str, int]) -> str:
        """Return the SQL that picks a property out of `found`, as `nested.lift` does. Add the paths that it needs."""

        def found(path: tuple[str, ...]) -> str:
            pointer = "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in path)
            return f"found[{pointers.setdefault(pointer, len(pointers) + 1)}]::VARCHAR"

        if key.count(".") > _MOST_DOTS:
            return f"nested_value(object, {self.bind(key)})"
        whole, *nestings = _nestings(key)
        candidates = [found(whole)]
        for path in nestings:
            candidate = f"nullif({found(path)}, 'null')"
            for depth in range(1, len(path)):
                if path[depth].isdigit():  # A JSON pointer would also take this as an index into a list.
                    candidate = f"CASE WHEN starts_with({found(path[:depth])}, '{{') THEN {candidate} END"
            candidates.append(candidate)
        return f"coalesce({', '.join(candidates)})" if nestings else candidates[0]

    def _one_of(self, value: int, values: Values) -> str:
        texts, numbers, digits = [], [], []
        by_value, labels = wanted_values(values)
        decimals = [self.bind(each) for each in sorted(labels, key=repr) if isinstance(each, float)]
        for wanted in sorted(by_value | {each for each in labels if isinstance(each, str)}, key=repr):
            if isinstance(wanted, str):
                texts.append(f"to_json({self.bind(wanted)})::VARCHAR")
            elif wanted is not None and abs(wanted) < _EXACT:
                numbers.append(self.bind(float(wanted)))
            elif wanted is not None:
                digits.append(self.bind(str(wanted)))
        text, number = f"json_{value}", f"number_{value}"
        large = f"CASE WHEN abs({number}) >= {_EXACT} THEN {_digits(text, number)} END"
        unpadded = f"CASE WHEN NOT {_is_padded(text)} THEN {number} END"
        sides = (text, texts), (number, numbers), (large, digits), (unpadded, decimals)
        tests = [f"{column} IN ({', '.join(wanted)})" for column, wanted in sides if wanted]
        return f"coalesce({' OR '.join(tests)}, false)" if tests else "false"

    def _within(self, value: int, bounds: Bounds) -> str:
        text, number = f"json_{value}", f"number_{value}"
        tests = []
        for operator, bound in ((">=", bounds.at_least), ("<=", bounds.at_most)):
            if bound is None:
                continue
            test = f"{number} {operator} {self.bind(float(bound))}"
            if abs(bound) >= _EXACT:
                exact = f"({_digits(text, number)})::BIGNUM {operator} {self.bind(str(int(bound)))}::BIGNUM"
                test = f"CASE WHEN abs({number}) >= {_EXACT} THEN {exact} ELSE {test} END"
            tests.append(test)
        if not tests:
            tests.append(f"""({number} IS NOT NULL OR starts_with({text}, '"'))""")
        if bounds.not_ is not None:
            tests.append(f"NOT {self._one_of(value, bounds.not_)}")
        return " AND ".join(tests)


def _is_padded(text: str) -> str:
    """Return a BOOLEAN that says whether a JSON text is one that `values.spelled` keeps, such as "1.10"."""
    return f"""CASE WHEN ends_with({text}, '0"') THEN regexp_full_match({text}, '"{PADDED}"') ELSE false END"""


def _number(text: str) -> str:
    """Return the DOUBLE that a JSON text spells, as `values.plain` reads it, or NULL."""
    return f"""CASE
        WHEN {text} IS NULL THEN NULL
        WHEN {text} >= '-' AND {text} < ':' THEN {_json_number(text)}
        WHEN {text} = 'true' THEN 1
        WHEN {text} = 'false' THEN 0
        WHEN {text} >= '"-' AND {text} < '":' THEN
            CASE WHEN regexp_full_match({text}, '{_NUMERAL}') THEN {text}[2:-2]::DOUBLE END
        WHEN strlen({text}) NOT IN (6, 7) THEN NULL
        WHEN lower({text}) = '"true"' THEN 1
        WHEN lower({text}) = '"false"' THEN 0 END"""


def _json_number(text: str) -> str:
    """Return an unquoted number as a DOUBLE. NaN and infinity are NULL, but a whole number of any length is not."""
    double = f"TRY_CAST({text} AS DOUBLE)"
    return f"""CASE
        WHEN isfinite({double}) THEN {double}
        WHEN regexp_full_match({text}, '-?[0-9]+') THEN {double} END"""


def _number_as_text(text: str, number: str) -> str:
    """Return a number as Python writes it, without a fraction if it is whole."""
    return f"""CASE
        WHEN abs({number}) >= {_EXACT} THEN {_digits(text, number)}
        WHEN {number} = trunc({number}) THEN {number}::BIGINT::VARCHAR
        ELSE {number}::VARCHAR END"""


def _digits(text: str, number: str) -> str:
    """Return every digit of a number that is too large for a DOUBLE to have a fraction."""
    unquoted = f"""trim({text}, '"')"""
    return f"CASE WHEN regexp_full_match({unquoted}, '-?[0-9]+') THEN {unquoted} ELSE {number}::BIGNUM::VARCHAR END"


def _nestings(key: str) -> Iterator[tuple[str, ...]]:
    """Yield each way to split a dotted name into keys, in the order in which `nested.lift` tries them."""
    yield (key,)
    for dot in re.finditer(r"\.", key):
        for rest in _nestings(key[dot.end() :]):
            yield key[: dot.start()], *rest


def _define_nested_value(db: DuckDBPyConnection) -> None:
    def nested_value(text: str | None, key: str) -> str | None:
        properties = json.loads(text or "{}") or {}
        lift([properties], [key])
        return json.dumps(properties[key]) if key in properties else None

    if not db.execute("SELECT 1 FROM duckdb_functions() WHERE function_name = 'python_nested_value'").fetchall():
        db.create_function(
            "python_nested_value", nested_value, ["VARCHAR", "VARCHAR"], "VARCHAR", null_handling="special"
        )  # type: ignore[call-overload]
    db.execute("CREATE OR REPLACE TEMP MACRO nested_value(text, key) AS json(python_nested_value(text, key))::VARCHAR")
