"""The columns of `session_parts` under one definition: how events fill each one, and how parts merge.

This is `consumers.players.apply` by column. A query first computes *measures* for each event, such as whether it
matches a rule. Each column then aggregates measures over the events of a part.
"""

from typing import NamedTuple

from consumers.history.rules import RuleCompiler
from consumers.players.conditions import NAME
from consumers.players.exclusion import PLAYER
from consumers.players.features import Cell
from consumers.players.rules import Rules
from consumers.players.signals import WON, score_feature, win_feature
from consumers.players.valuation import MILLION, NO_TRANSACTION
from schemas import limits
from schemas.events import JOINED
from schemas.game import INVALID_RECEIPT, Game, Progress, Rule, ValueRule, Where
from schemas.times import DAY, HOUR, SECOND

SIGNALS = ("size", "names", "exit", "tries", "wins", "scores", "score")
"""The columns that describe the play of a session, as opposed to its times."""

STRETCH, SUMMARY, STREAMED, TRAITS, LINKS = range(5)
"""The kinds of part. The first three are play, and the first two make sessions.

A STRETCH is unbroken play in a game whose sessions end at gaps. In a game with summaries, each SUMMARY is a part, and
the STREAMED events of one instant are another. So are the TRAITS of one instant, with its events that are not play. No
session can end inside an instant, whatever arrives later. LINKS matter only for identity and exclusion.
"""

PAYMENT = "STRUCT(time BIGINT, millionths BIGINT, transaction VARCHAR, currency VARCHAR, left_out VARCHAR)"
"""An entry of the column `amounts`. If its currency has no rate, `millionths` is in that currency."""

STEP_BITS = limits.STEPS.bit_length()
_MOST_ATTEMPTS = 2**32 - 1
LARGEST_SUM = 2**62
"""A sum that would outgrow 64 bits sticks here, as it does in a stored player."""


class Column(NamedTuple):
    """One column of `session_parts`: its DuckDB type, and the SQL that fills it and that merges it."""

    type: str
    of_events: str
    """An aggregate of measures."""
    of_parts: str
    """An aggregate of parts, which gives what `of_events` would over all of their events."""


class PartColumns:
    """The measures and the columns for one definition.

    Measures are selected from `compiler.rows` of a source that has `kind`, `time` and the columns of `events`. Besides
    measures, `of_events` refers to `name_bit` and `name_code`, to `hash_i` for each of `hashed`, to `hour_end` and to
    the fields of a `Quote`, which `parts.py` joins in.
    """

    def __init__(self, rules: Rules) -> None:
        self.compiler = RuleCompiler()
        self.columns: dict[str, Column] = {}
        self.hashed: list[str] = []
        """The measures whose JSON texts must be hashed for distinct counts."""
        self.quoted: str | None = None
        """With `[value]`, the measure that has an amount's text, its currency and its event's name as JSON."""
        self.unusable: dict[str, str] = {}
        """For each property that must be a number, the column that counts its values that are not."""
        self._conditions: dict[str, str] = {}
        self._measures: dict[str, str] = {}
        self._failures: dict[str, list[str]] = {}
        self._left_out = "NULL"

        game = rules.game
        self._played = f"kind <= {STREAMED}"
        if game.ignore:
            self._played += f" AND NOT {self.compiler.is_named(game.ignore)}"
        self._add_identity(game)
        self._add_times(game)
        self._add_signals(game)
        self._add_thresholds(game)
        self._add_cells(rules.features.cells)
        self._add_labels(game)
        self._add_not_play()
        self._add_amounts(game.value)
        self._add_steps(game.progress)
        for place, (key, failures) in enumerate(self._failures.items()):
            self.unusable[key] = f"unusable_{place}"
            failed = " + ".join(f"if({failure}, 1, 0)" for failure in failures)
            counted = self._measure(failed or "0")
            if game.value and key == game.value.property:
                counted += f" + if({self._left_out} = 'unreadable', 1, 0)"
            self._add_sum(self.unusable[key], counted)

    def kind_sql(self, game: Game) -> str:
        """Return SQL for the kind of part that a row of `events` belongs to. It needs the variable `not_play`."""
        named = self.compiler.is_named
        summary = f"type = 'session' OR {named(game.sessions.events)}"
        play = f"CASE WHEN {summary} THEN {SUMMARY} ELSE {STREAMED} END" if game.by_summaries else STRETCH
        return f"""CASE
            WHEN type = 'traits' THEN {TRAITS}
            WHEN type = 'link' THEN {LINKS}
            WHEN NOT play OR list_contains(getvariable('not_play'), name) THEN {TRAITS}
            ELSE {play} END::TINYINT"""

    def measures_sql(self) -> str:
        """Return a select list of the measures. It is selected from `rows_sql`."""
        return ", ".join(f"{sql} AS {name}" for sql, name in self._measures.items())

    def rows_sql(self, source: str, *, inner: bool) -> str:
        """Return a query for the source's rows with their properties, and with each rule tested once."""
        conditions = "".join(f", {sql} AS {name}" for sql, name in self._conditions.items())
        return f"SELECT * {conditions} FROM ({self.compiler.rows(source, inner=inner)})"

    def merged_sql(self, *names: str) -> str:
        """Return a select list that merges these columns over a group of parts."""
        return ", ".join(f"{self.columns[name].of_parts} AS {name}" for name in names)

    def named(self, *prefixes: str) -> list[str]:
        """Return the names of the columns that begin with one of these."""
        return [name for name in self.columns if name.startswith(prefixes)]

    def _measure(self, sql: str) -> str:
        return self._measures.setdefault(sql, f"measure_{len(self._measures)}")

    def _matching(self, rule: Rule, also: Where | None = None) -> str:
        """Return the column which says that a row is play and matches the rule."""
        condition = f"{self._played} AND {self.compiler.matches(rule, also)}"
        return self._conditions.setdefault(condition, f"matches_{len(self._conditions)}")

    def _add(self, name: str, sql_type: str, aggregate: str, of: str) -> None:
        """Add a column that the same aggregate both fills and merges."""
        self.columns[name] = Column(sql_type, f"{aggregate}({of})", f"{aggregate}({name})")

    def _add_sum(self, name: str, of: str, sql_type: str = "BIGINT") -> None:
        self.columns[name] = Column(sql_type, f"coalesce(sum({of}), 0)", f"sum({name})")

    def _add_count(self, name: str, of: str) -> None:
        """Add a count of the rows in which an expression is not NULL, which DuckDB keeps faster than a sum."""
        self.columns[name] = Column("BIGINT", f"count({of})", f"sum({name})")

    def _flag(self, condition: str) -> str:
        """Return a measure that is NULL unless the condition holds."""
        return self._measure(f"CASE WHEN {condition} THEN true END")

    def _add_list(self, name: str, sql_type: str, of: str, where: str, tidy: str = "{}") -> None:
        """Add a list that is NULL where it would be empty. `tidy` is a template that sorts or trims it."""
        of_events = f"list({of}) FILTER ({where})"
        of_parts = f"flatten(list({name}) FILTER ({name} IS NOT NULL))"
        self.columns[name] = Column(f"{sql_type}[]", tidy.format(of_events), tidy.format(of_parts))

    def _add_identity(self, game: Game) -> None:
        is_account = "player_id IS NOT NULL AND NOT coalesce(maybe_guest, false)"
        self._add("is_account", "BOOLEAN", "bool_or", self._measure(is_account))
        excluded = "false"
        if rule := game.exclude:
            ids = ("player_id", "guest_id") if PLAYER in rule.where else ("player_id",)
            excluded = " OR ".join(self.compiler.matches(rule, standing_for={PLAYER: each}) for each in ids)
            if rule.event or NAME in rule.where:
                excluded = f"type IN ('event', 'session') AND ({excluded})"
        self._add("excluded", "BOOLEAN", "bool_or", self._measure(excluded))

    def _add_times(self, game: Game) -> None:
        start = "time"
        if not game.by_summaries:
            longest = game.churn_after - game.sessions.gap - 1
            start = self._measure(f"time - least(coalesce((duration * {SECOND})::BIGINT, 0), {longest})")
        self._add("first_time", "BIGINT", "min", "time")
        self._add("last_time", "BIGINT", "max", "time")
        self._add("start_time", "BIGINT", "min", start)
        self._add_count("events", self._flag(f"kind <= {STREAMED} AND NOT is_inner"))
        last_in_each_hour = f"""list_transform(
            [list_sort(flatten(list(hour_ends)))],
            lambda times: list_filter(
                times, lambda each, place: each // {HOUR} IS DISTINCT FROM times[place + 1] // {HOUR}
            )
        )[1]"""
        hour_ends = f"list(time) FILTER (time = hour_end AND kind <= {STREAMED})"
        self.columns["hour_ends"] = Column("BIGINT[]", hour_ends, last_in_each_hour)

    def _add_signals(self, game: Game) -> None:
        """Add the fields of a `Session`, as `signals.note` fills them."""
        played = self._flag(self._played)
        outcome = wins = score = "NULL::INTEGER"
        if win := win_feature(game):
            tried, won = self._matching(win[1]), self._matching(win[1], win[1].share)
            wins = self._flag(won)
            outcome = self._measure(f"CASE WHEN {won} THEN {WON} WHEN {tried} THEN 1 END::TINYINT")
        if scored := score_feature(game):
            number = self.compiler.number(scored[1].mean or "")
            logarithm = f"sign({number}) * trunc(1000 * ln(1 + abs({number})))"
            score = self._measure(f"CASE WHEN {self._matching(scored[1])} THEN {logarithm} END::INTEGER")
        self._add_count("size", played)
        self._add("names", "BIGINT", "bit_or", f"if({played}, name_bit, 0)")
        self._add_count("tries", outcome)
        self._add_count("wins", wins)
        self._add_count("scores", score)
        self._add_sum("score", score)
        # The exit is the greatest code among the last events. With the time in its high bits, that is one maximum.
        # Within a part the time is counted from the day before, so that it fits 64 bits.
        code = f"if({played}, name_code + coalesce({outcome}, 0), 0)"
        self.columns["exit"] = Column(
            "INTEGER",
            f"(max((time - (day - 1) * {DAY}) * 65536 + {code}) & 65535)",
            "(max(last_time::HUGEINT * 65536 + exit) & 65535)",
        )

    def _add_thresholds(self, game: Game) -> None:
        """Add the times of the earliest matches of each activation, and then of `finished`."""
        for place, threshold in enumerate([*game.activations.values(), *filter(None, [game.finished])]):
            matched = self._flag(self._matching(threshold))
            if threshold.times == 1:
                self._add(f"earliest_{place}", "BIGINT", "min", f"CASE WHEN {matched} THEN time END")
            else:
                self._add_list(f"earliest_{place}", "BIGINT", "time", matched, f"list_sort({{}})[:{threshold.times}]")

    def _add_cells(self, cells: list[Cell]) -> None:
        """Add the cells of `Aggregates`, as `features.add` fills them."""
        needing_number: dict[str, list[str]] = {}
        for cell in cells:
            matching = self._matching(cell.rule, cell.also)
            if cell.kind == "events":
                self._add_count(f"sums_{cell.place}", self._flag(matching))
            elif cell.kind in ("values", "seen"):
                self._add_distinct_cell(cell, matching)
            else:
                self._add_numeric_cell(cell, matching)
                needing_number.setdefault(cell.property, []).append(matching)
        for key, matchings in needing_number.items():
            unreadable = f"{self.compiler.json(key)} IS NOT NULL AND {self.compiler.number(key)} IS NULL"
            self._count_unusable(key, f"{unreadable} AND ({' OR '.join(dict.fromkeys(matchings))})")

    def _add_numeric_cell(self, cell: Cell, matching: str) -> None:
        number = self._measure(f"CASE WHEN {matching} THEN {self.compiler.number(cell.property)} END")
        if cell.kind == "numbers":
            self._add_count(f"sums_{cell.place}", number)
        elif cell.kind == "peak":
            self._add(f"peaks_{cell.place}", "DOUBLE", "max", number)
        else:
            self._add_sum(f"sums_{cell.place}", _wholes(number), "DECIMAL(38, 0)")
            self._add_sum(f"sums_{cell.place + 1}", _millionths(number))

    def _add_distinct_cell(self, cell: Cell, matching: str) -> None:
        text = self._measure(f"CASE WHEN {matching} THEN {self.compiler.subject_json(cell.property)} END")
        if text not in self.hashed:
            self.hashed.append(text)
        hashed = f"hash_{self.hashed.index(text)}"
        if cell.kind == "values":
            self._add_count(f"sums_{cell.place}", hashed)
        else:
            smallest = f"list_sort(list_distinct({{}}))[:{limits.DISTINCT_VALUES}]"
            self._add_list(f"seen_{cell.place}", "BIGINT", hashed, f"{hashed} IS NOT NULL", smallest)

    def _add_labels(self, game: Game) -> None:
        """Add the latest value of each segment and the first of each compared property, each with its time.

        `switched_i` says whether a compared property had any other value too.
        """
        for prefix, keys, pick in (("segment", game.segments, "max"), ("compare", game.compare, "min")):
            for place, key in enumerate(keys):
                label = self._measure(
                    f"CASE WHEN kind <= {TRAITS} AND NOT is_inner THEN {self.compiler.label(key)} END"
                )
                text, time = f"{prefix}_{place}", f"{prefix}_time_{place}"
                picked = pick + "(CASE WHEN {1} IS NOT NULL THEN {{'time': {0}, 'text': {1}}} END)"
                of_events, of_parts = picked.format("time", label), picked.format(time, text)
                self.columns[text] = Column("VARCHAR", f"{of_events}['text']", f"{of_parts}['text']")
                self.columns[time] = Column("BIGINT", f"{of_events}['time']", f"{of_parts}['time']")
                if prefix == "compare":
                    name = f"switched_{place}"
                    self.columns[name] = Column("BOOLEAN", _varies(label), f"(bool_or({name}) OR {_varies(text)})")

    def _add_not_play(self) -> None:
        """Add the names of the events that are not play, and when a table of players says that the player began."""
        self._add_list("not_play", "VARCHAR", "name", f"kind = {TRAITS} AND name IS NOT NULL AND NOT is_inner")
        joined = f"CASE WHEN type = 'traits' THEN TRY_CAST(properties ->> '/{JOINED}' AS BIGINT) END"
        self._add("joined", "BIGINT", "min", self._measure(joined))

    def _add_amounts(self, value: ValueRule | None) -> None:
        """Add each amount as `Valuation.amounts` reads it, and also those that it leaves out, with the cause."""
        if value is None:
            return
        compiler, key = self.compiler, value.property
        sent, plain_number = compiler.json(key), compiler.number(key)
        is_given = f"""{compiler.is_own(key)} AND {sent} NOT IN ('null', '""')"""
        is_refund = compiler.matches(value.refunds) if value.refunds else "false"
        is_invalid = compiler.matches(INVALID_RECEIPT)
        # Other events often have a property such as `amount` too. That is no money, so it is not reported as left out.
        is_named = compiler.is_named(value.event) if value.event and "revenue" not in key.lower() else "true"
        is_payment = f"""type IN ('event', 'session') AND ({is_given} OR {is_invalid} AND NOT is_inner)
            AND ({is_named} OR {is_refund})"""
        is_payment = self._conditions.setdefault(is_payment, "is_payment")

        def of_payment(sql: str) -> str:
            return self._measure(f"CASE WHEN {is_payment} THEN {sql} END")

        # Text and currencies are read by the worker's own code, once for each distinct combination.
        text = f"""CASE WHEN {plain_number} IS NULL AND starts_with({sent}, '"') THEN {sent} END"""
        currency = compiler.json(stated) if (stated := value.currency_key()) else "NULL"
        self.quoted = of_payment(
            f"concat('[', coalesce({text}, 'null'), ',', coalesce({currency}, 'null'), ',', to_json(name), ']')"
        )
        barred = of_payment(f"""CASE
            WHEN {is_invalid} THEN 'invalid_receipt'
            WHEN {" OR ".join(map(compiler.matches, value.sandbox_rules()))} THEN 'sandbox'
            WHEN NOT ({is_refund} OR {compiler.matches(value)}) THEN 'unmatched' END""")
        number = f"coalesce({of_payment(plain_number)}, written)"
        converted = f"({number} * coalesce(factor, {float(value.scale)!r}::DOUBLE))"
        is_usable = f"coalesce(abs({converted}) <= {int(limits.LARGEST_AMOUNT)}, false)"
        self._left_out = f"""CASE
            WHEN {self.quoted} IS NULL OR {barred} IS NOT NULL THEN {barred}
            WHEN {number} IS NOT NULL AND factor IS NULL THEN 'no_rate'
            WHEN NOT {is_usable} THEN 'unreadable' END"""
        self._failures.setdefault(key, [])

        size = f"({_wholes(converted)} * {MILLION} + {_millionths(converted)})"
        subtracts = f"{of_payment(is_refund)} OR names_a_refund" if value.refunds else "names_a_refund"
        millionths = f"""CASE WHEN {is_usable} AND (factor IS NOT NULL OR {barred} IS NULL)
            THEN if({subtracts}, -abs({size}), {size}) END"""
        transaction = "NULL::VARCHAR"
        if value.transaction:
            text = compiler.label(value.transaction)
            has_id = f"{compiler.is_own(value.transaction)} AND NOT {compiler.is_named(NO_TRANSACTION, text)}"
            transaction = of_payment(f"CASE WHEN {has_id} THEN {text} END")
        entry = f"""CASE WHEN {self.quoted} IS NOT NULL THEN {{
            'time': time, 'millionths': {millionths}, 'transaction': {transaction}, 'currency': quoted_currency,
            'left_out': {self._left_out}
        }} END"""
        self._add_list("amounts", PAYMENT, entry, f"{self.quoted} IS NOT NULL AND {millionths} IS DISTINCT FROM 0")

    def _add_steps(self, progress: Progress | None) -> None:
        """Add each attempt at a step of `[progress]`. It is packed in one number, which `STEP_FIELDS` unpacks."""
        if progress is None:
            return
        compiler, attempted = self.compiler, self._matching(progress)
        if progress.steps:
            step = compiler.place_in(progress.property, progress.steps)
        else:
            step = _whole_number(compiler.subject_number(progress.property), limits.STEPS)
            given = f"{compiler.subject_json(progress.property)} <> 'null'"
            self._count_unusable(progress.property, f"{attempted} AND {given} AND {step} IS NULL")
        attempts = "1::BIGINT"
        if key := progress.attempts:
            given, total = f"{compiler.json(key)} <> 'null'", _whole_number(compiler.number(key), limits.LARGEST_NUMBER)
            attempts = f"CASE WHEN {given} THEN least(coalesce({total}, 0), {_MOST_ATTEMPTS}) ELSE 1 END"
            self._count_unusable(key, f"{attempted} AND {step} IS NOT NULL AND {given} AND {total} IS NULL")
        completed = "false" if progress.completed is None else compiler.matches(progress, progress.completed)
        packed = f"((({attempts}) << {STEP_BITS}) + {step}) * 2 + {completed}::TINYINT"
        attempt = self._measure(f"CASE WHEN {attempted} THEN {packed} END")
        self._add_list("steps", "BIGINT", attempt, f"{attempt} IS NOT NULL")

    def _count_unusable(self, key: str, failure: str) -> None:
        self._failures.setdefault(key, []).append(failure)


STEP_FIELDS = f"""
    ((attempt >> 1) & {2**STEP_BITS - 1})::INTEGER AS step,
    attempt >> {STEP_BITS + 1} AS attempts,
    attempt & 1 = 1 AS completed"""
"""A select list that unpacks `attempt`, an entry of the column `steps`."""


def reached_sql(game: Game, place: int, earliest: str) -> str:
    """Return SQL for when a threshold was reached, from its merged column `earliest`. It is NULL if it has not been."""
    times = [*game.activations.values(), *filter(None, [game.finished])][place].times
    return earliest if times == 1 else f"({earliest})[{times}]"


def _varies(text: str) -> str:
    """Return an aggregate that says whether a text has several values. Hashes are quicker to aggregate than texts."""
    hashed = f"CASE WHEN {text} IS NOT NULL THEN hash({text}) END"
    return f"min({hashed}) <> max({hashed})"


def _wholes(number: str) -> str:
    return f"trunc({number})::BIGINT"


def _millionths(number: str) -> str:
    """Return SQL for a number's fraction in millionths. The cast rounds a half to even, as Python's `round` does."""
    return f"(({number} - trunc({number})) * {MILLION})::BIGINT"


def _whole_number(number: str, largest: float) -> str:
    return f"CASE WHEN {number} BETWEEN 0 AND {int(largest)} AND {number} = trunc({number}) THEN {number}::BIGINT END"
