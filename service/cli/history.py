"""Commands that read files: import, analyze and init."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from schemas.errors import BadInput
from service.cli.options import (
    FILES,
    ChurnAfter,
    Files,
    Json,
    SpendTables,
    TraitsFiles,
    instant,
    option,
    span,
    store_options,
)
from service.cli.output import by_reason, progress, say, say_json, say_table, say_toml

if TYPE_CHECKING:
    from schemas.game import Game
    from schemas.imports import ImportReport
    from service.bootstrap.settings import Settings
    from service.importer.history import History


@store_options(shards=True)
def import_(
    files: Annotated[list[Path] | None, FILES] = None,
    traits: TraitsFiles = None,
    spend: SpendTables = None,
    dry_run: Annotated[bool, option("dry-run", "Only show what would be read and rejected.")] = False,
    rejected: Annotated[Path | None, option("rejected", "Write every rejected row to this CSV file.", "FILE")] = None,
    *,
    settings: "Settings",
    as_json: Json = False,
) -> None:
    """Load files into the store, and learn from them.

    The service may be running, but need not be.
    """
    from consumers.jobs.checks import check_letter_case
    from consumers.store.totals import read_totals
    from schemas.game import Game
    from schemas.imports import ImportReport
    from service.bootstrap.settings import read_game
    from service.bootstrap.system import NoStore, open_system
    from service.importer.importing import import_history, preview
    from service.importer.spend import import_spend, read_spend_files
    from service.queries.notes import letter_case_notes
    from service.rendering.uncounted import sentences
    from service.reports.results import write_rejected

    files, traits, spend = files or [], traits or [], spend or []
    if not (files or traits or spend):
        raise BadInput("There is nothing to import. Give a FILE of events, --traits FILE or --spend FILE.")
    if rejected:
        _spare(files + traits + spend, [rejected])
        write_rejected(rejected, ())  # A path that cannot be written is reported before anything is loaded.
    with ExitStack() as stack:
        definition, system = read_game(settings.game), None
        # The files are read before a store is made, so a mistake in them leaves none behind.
        if settings.has_store:
            with suppress(NoStore):
                system = stack.enter_context(open_system(settings, create=False))
                definition = system.namespace.current().game
        spent = read_spend_files(spend, definition or Game()) if spend else None
        history = stack.enter_context(read_files(files, traits, definition or Game())) if files or traits else None
        is_unreadable = history is not None and not history.size
        if history is None:
            report = ImportReport.of_no_rows()
        elif dry_run or is_unreadable:
            report = preview(history)
        else:
            system = system or stack.enter_context(open_system(settings))
            with progress("Learning") as advance:
                report = import_history(system, history, progress=advance)
            check_letter_case(system)
            report.notes += letter_case_notes(system.namespace.current())
        if spent and (dry_run or is_unreadable):
            report.spend = spent.preview()
        elif spent:
            system = system or stack.enter_context(open_system(settings))
            report.spend, report.players = import_spend(system, spent), read_totals(system.namespace.current()).players
        if rejected:
            write_rejected(rejected, chain(history.rejections() if history else (), spent.rejected if spent else ()))
    report.notes += sentences(report.uncounted) if report.uncounted else []
    if as_json:
        say_json(report.model_dump_json(indent=2))
    else:
        if history:
            _show(report, history.notes, "" if rejected else "Add --rejected FILE to list them all.")
        _show_spend(report)
    if is_unreadable:
        raise BadInput("No row could be read as an event, so nothing was loaded.")


def analyze(
    files: Files,
    out: Annotated[Path, option("out", "Write the results to this folder.", "DIR")],
    game: Annotated[
        Path | None,
        option("game", "Use this game definition. The default is ./game.toml, or else a guess from the files.", "FILE"),
    ] = None,
    traits: TraitsFiles = None,
    spend: SpendTables = None,
    churn_after: ChurnAfter = None,
    as_of: Annotated[str | None, option("as-of", "Ignore later events, and score at this moment.", "TIME")] = None,
    as_json: Json = False,
) -> None:
    """Turn files into a report and each player's risk, with no set-up."""
    from schemas.game import parse_game
    from service.importer.spend import read_spend_files
    from service.reports.findings import findings
    from service.reports.tables import COUNT_TABLES

    tables = [f"{name}.csv" for name in ("players", *COUNT_TABLES, "rejected")]
    tables += ["returns.csv"] * bool(spend)
    results = ("report.html", "snapshot.json", *tables, "game.toml")
    traits, spend = traits or [], spend or []
    _spare(files + traits + spend, [out / name for name in results])
    moment = instant("as-of", as_of) if as_of else None
    with _read_and_define(files, traits, game, churn_after, moment) as (history, text, notes):
        _show_what_was_read(history)
        spent = read_spend_files(spend, parse_game(text)) if spend else None
        try:
            out.mkdir(parents=True, exist_ok=True)
            _keep(out / "game.toml", text)
        except OSError as error:
            raise BadInput(f"Cannot write to {out}: {error.strerror}. Choose another --out.") from None
        from service.cli import analysis

        with progress("Learning") as advance:
            found = analysis.analyze(history, parse_game(text), out, moment, advance, spent)
    found.imported.notes[:] = dict.fromkeys([*notes, *found.imported.notes])
    states = Counter(each["state"] for each in found.players)
    if as_json:
        summary = {"import": found.imported.model_dump(), "states": states, "findings": findings(found.snapshot)}
        return say_json(json.dumps(summary | {"files": [str(out / name) for name in results]}, indent=2))
    _show(found.imported, history.notes, f"All are in {out / 'rejected.csv'}.")
    _show_spend(found.imported)
    say("", *(f"- {sentence}" for sentence in findings(found.snapshot)))
    say(f"- Players now: {', '.join(f'{count:,} {state}' for state, count in states.items())}.")
    return say("", f"Wrote {', '.join(results)} in {out}")


def init(
    files: Files,
    churn_after: ChurnAfter = None,
    game: Annotated[Path | None, option("game", "Read the files with this definition's [columns].", "FILE")] = None,
    traits: TraitsFiles = None,
) -> None:
    """Print a commented game.toml, guessed from the files."""
    from consumers.runtime.wall_clock import now
    from service.bootstrap.settings import read_game
    from service.infer.guess import propose_game

    length = span("churn-after", churn_after) if churn_after else None
    proposal = propose_game(files, now(), length, given=read_game(game) if game else None, traits=traits or ())
    say(*proposal.notes, aside=True)
    say_toml(proposal.toml)


@contextmanager
def _read_and_define(
    files: list[Path], traits: list[Path], game: Path | None, churn_after: str | None, until: int | None
) -> Iterator[tuple["History", str, list[str]]]:
    """Yield the history, the text of the definition to analyze it with, and what was guessed."""
    import tomlkit

    from schemas.game import parse_game
    from service.bootstrap.settings import find_game, read_definition

    length, path = span("churn-after", churn_after) if churn_after else None, find_game(game)
    text, notes = read_definition(path) if path else "", list[str]()
    given = parse_game(text, str(path))
    guesses = given.only_reads_files
    if path and churn_after:
        document = tomlkit.parse(text)
        document["churn_after"] = churn_after
        given = parse_game(text := tomlkit.dumps(document))
    with ExitStack() as stack:
        history = stack.enter_context(_read(files, traits, given, until))
        if not history.events:
            first = next(history.rejections(), None)
            cause = f"{first.file}, line {first.line}: {first.message}" if first else "check --as-of."
            raise BadInput(f"None of the {history.rows:,} rows is an event to analyze. {cause}")
        if guesses:
            from service.infer.guess import propose_from, reads_alike, with_studies

            proposal = propose_from(history, files, given.churn_after if path else length)
            text, notes = with_studies(text, proposal) if path else proposal
            if not reads_alike(history, given, proposed := parse_game(text)):
                stack.close()
                history = stack.enter_context(_read(files, traits, proposed, until))
        yield history, text, notes


def _keep(path: Path, text: str) -> None:
    """Write the definition. One that is there already and differs may have been edited, so it is set aside."""
    if path.exists() and path.read_bytes() != text.encode():
        spare = next(each for number in count(1) if not (each := path.with_stem(f"game-{number}")).exists())
        path.rename(spare)
        say(f"The earlier {path} is now {spare}. To analyze with it, add --game {spare}.", aside=True)
    path.write_bytes(text.encode())


def _spare(inputs: list[Path], outputs: list[Path]) -> None:
    for clash in {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise BadInput(f"{clash} is both read and written. Choose another place for the results.")


@contextmanager
def read_files(files: list[Path], traits: list[Path], game: "Game", until: int | None = None) -> Iterator["History"]:
    with _read(files, traits, game, until) as history:
        _show_what_was_read(history)
        yield history


@contextmanager
def _read(files: list[Path], traits: list[Path], game: "Game", until: int | None = None) -> Iterator["History"]:
    from consumers.runtime.wall_clock import now
    from service.importer.history import read_history

    with ExitStack() as stack:
        with progress("Reading") as advance:
            history = stack.enter_context(
                read_history(files, game, now(), until=until, traits=traits, progress=advance)
            )
        yield history


def _show_what_was_read(history: "History") -> None:
    from schemas.times import format_time

    say(*history.notes, aside=True)
    if history.days:
        counts = f"{history.events:,} events of {history.players:,} players in {history.sessions:,} sessions"
        period = f"from {format_time(history.days[0].first)} to {format_time(history.days[-1].last)}"
        say(f"Read {counts}, {period}.", aside=True)


def _show(report: "ImportReport", said: list[str], where_all_are: str) -> None:
    say(*(note for note in report.notes if note not in said), aside=True)
    say_table(
        {
            "Rows": report.rows,
            "Events" if report.applied is None else "Applied": report.events
            if report.applied is None
            else report.applied,
            "Traits": report.traits or None,
            "Duplicate": report.duplicate,
            "Replaced": report.replaced or None,
            "Rejected": by_reason(report.rejected, report.rejected_by_reason),
            "Skipped": report.skipped or None,
            "Players": report.players,
            "Sessions": report.sessions,
            "Period": report.first and f"{report.first} to {report.last}",
        }
    )
    say(*(f"  {row['file']}, line {row['line']}: {row['message']}" for row in report.rejected_examples))
    if report.rejected > len(report.rejected_examples):
        say(f"  and {report.rejected - len(report.rejected_examples):,} more rejected rows. {where_all_are}".rstrip())


def _show_spend(report: "ImportReport") -> None:
    if not (spend := report.spend):
        return
    say(*spend.notes, *(each.message for each in spend.unmatched), aside=True)
    say_table(
        {
            "Spend": ", ".join(f"{total:,.2f} {currency}".strip() for currency, total in spend.totals.items()),
            "Spend period": f"{spend.first} to {spend.last}",
            "Spend rows": spend.rows,
            "Rejected": spend.rejected or None,
            "New entries": spend.added,
            "Stored before": spend.duplicate,
            "Replaced": spend.replaced or None,
        }
    )
