"""The commands that work on an existing store (keys, status, snapshot and rebuild), and `schema`."""

import json
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from schemas.errors import BadInput
from service.cli.options import (
    DATA,
    Data,
    Json,
    instant,
    option,
    store_options,
)
from service.cli.output import by_reason, progress, say, say_json, say_table

if TYPE_CHECKING:
    from service.bootstrap.settings import Settings


class KeyKind(StrEnum):
    ingest = "ingest"
    read = "read"
    admin = "admin"


def keys(
    kind: Annotated[KeyKind | None, typer.Argument(metavar="[ingest|read|admin]", help="Print only this key.")] = None,
    data: Data = DATA,
) -> None:
    """Print the keys that `serve` made in the data folder."""
    from service.bootstrap.key_file import read_keys

    made = read_keys(data)
    if made is None:
        raise BadInput(
            f"There are no keys in {data}. `onemore serve` makes them when it first starts, unless it is given keys "
            "or --no-keys. Start it, or name its data folder with --data."
        )
    if kind:
        say(getattr(made, kind))
    else:
        say_table({each: getattr(made, each) for each in KeyKind})


@store_options()
def status(
    *,
    settings: "Settings",
    as_json: Json = False,
) -> None:
    """Show the store's health, and its counts of events and players."""
    from service.bootstrap.system import open_system
    from service.queries import status as answers
    from service.queries.game_state import GameStateCache
    from service.rendering.uncounted import sentences

    with open_system(settings, create=False, adopt=False) as system:
        found = answers.status(GameStateCache(system).latest)
    if as_json:
        return say_json(found.model_dump_json(indent=2))
    model = found.model
    about_the_feed = [gap.message for gap in found.gaps] + [each.message for each in found.shortfalls]
    say(*about_the_feed, *found.notes, *sentences(found.uncounted), aside=True)
    return say_table(
        {
            "Game": f"{found.game.name}. {found.game.description}".rstrip(". "),
            "Received": found.counts.received,
            "Applied": found.counts.applied,
            "Duplicate": found.counts.duplicate,
            "Rejected": by_reason(found.counts.rejected, found.rejected_by_reason),
            "Missing values": by_reason(sum(found.missing_values.values()), found.missing_values),
            "Players": found.players,
            "Sessions": found.sessions,
            "Lag": f"{found.lag:,}" + ("" if found.worker_running else " (no worker is running)"),
            "Watermark": (found.clock or "not started")
            + (f" (stale; the last play was at {found.last_play})" * found.stale),
            "Model": f"warming up. {model.needs}"
            if model.needs
            else f"version {model.version}, from {model.lessons:,} sessions. {model.young or ''}".rstrip(". "),
        }
    )


@store_options()
def snapshot(
    snapshot_id: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]", help="Fetch the snapshot with this id, or `latest`. Without an id, a new one is taken."
        ),
    ] = None,
    segment: Annotated[
        list[str] | None,
        option("segment", "Study only these players, such as platform:ios. It may be repeated.", "NAME:VALUE"),
    ] = None,
    since: Annotated[str | None, option("since", "Study only play from this day on.", "DATE")] = None,
    days: Annotated[int | None, option("last-days", "Study only this many of the latest days.", "N")] = None,
    out: Annotated[Path | None, option("out", "Write snapshot.json and report.html in this folder.", "DIR")] = None,
    *,
    settings: "Settings",
    as_json: Json = False,
) -> None:
    """Take or fetch an impact snapshot, and show its findings."""
    from pydantic import ValidationError

    from consumers.jobs.snapshot_schedule import new_request
    from consumers.store.snapshots import list_snapshots, read_snapshot
    from schemas.game import describe_mistakes
    from schemas.snapshot import Scope
    from service.bootstrap.system import open_system
    from service.reports.findings import findings

    try:
        scope = Scope(segment=tuple(segment or ()), since=since, days=days)
    except ValidationError as error:
        raise BadInput(*describe_mistakes(error, "snapshot")) from None
    if snapshot_id and scope != Scope():
        raise BadInput("A snapshot never changes, so --segment, --since and --last-days go only with a new one.")
    with open_system(settings, create=False, adopt=False) as system:
        if snapshot_id is None:
            from consumers.jobs.snapshots import take_snapshot

            with progress("Studying"):
                found = take_snapshot(system, new_request(scope).id, scope)
        elif kept := read_snapshot(system.archive, snapshot_id):
            found = kept
        else:
            ids = [each.id for each in list_snapshots(system.archive)]
            newest = ", ".join(ids[:5]) or "none; leave out the id to take one"
            raise BadInput(f"There is no snapshot {snapshot_id!r}. The newest are: {newest}.")
    if out:
        from service.reports.results import write_snapshot

        write_snapshot(out, found)
    if as_json:
        say_json(found.model_dump_json(indent=1))
    else:
        say(f"Snapshot {found.id}", *(f"- {sentence}" for sentence in findings(found)))


@store_options(shards=True)
def rebuild(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Replace the archive's older events with these files."),
    ] = None,
    cut: Annotated[
        str | None,
        option(
            "cut",
            "Take events before this time from the files, and later ones from the archive. "
            "By default, the cut is where the files end.",
            "TIME",
        ),
    ] = None,
    *,
    settings: "Settings",
    force: Annotated[bool, option("force", "Rebuild even if some of the history would be lost.")] = False,
    as_json: Json = False,
) -> None:
    """Apply the present definition to all of the history.

    Players and models are built again from the archive. The service may keep running, and switches when they are ready.
    """
    from consumers.jobs.rebuild import latest_identity
    from schemas.times import format_time
    from service.bootstrap.system import check_shards, open_parts
    from service.cli.history import read_files
    from service.importer.importing import rebuild_from_files

    if cut and not files:
        raise BadInput("--cut is the time up to which files replace the archive's events. Name the files too.")
    until = instant("cut", cut) if cut else 0
    with ExitStack() as stack:
        system, given = stack.enter_context(
            open_parts(settings, create=False, afresh=force or bool(files), force=force)
        )
        identity = latest_identity(system, system.any_archive(create=force))
        assert identity, "A store that could be opened has an identity."
        check_shards(identity, settings.shards)
        definition, history = given or identity.game, None
        if files:
            history = stack.enter_context(read_files(files, [], definition, until - 1 if until else None))
        if history and history.days:
            until = until or history.days[-1].last + 1
            say(f"Events before {format_time(until)} come from the files, and later ones from the archive.", aside=True)
            if history.rejected:
                say(f"{history.rejected:,} rows are left out. `onemore import --dry-run` says why.", aside=True)
        with progress("Rebuilding") as advance:
            totals = rebuild_from_files(system, history, definition, cut=until, force=force, progress=advance)
    figures = dict(totals.counts) | {"players": totals.players, "sessions": totals.sessions}
    if as_json:
        say_json(json.dumps({"definition": definition.fingerprint(), "counts": figures}, indent=2))
    else:
        say("The rebuilt state is live.")
        say_table({name.capitalize(): value for name, value in figures.items()})


def schema() -> None:
    """Print the JSON Schema of an event."""
    from schemas.events import SENT_EVENT

    say_json(json.dumps(SENT_EVENT.json_schema(), indent=2))
