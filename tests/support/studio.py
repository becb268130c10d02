"""What a studio does to a pipeline: it imports files, and sends events while the real clock runs on a faked wall."""

from bisect import bisect_right
from pathlib import Path
from tempfile import NamedTemporaryFile

from consumers.jobs.clock import UPLOAD_ENDED_AFTER, Clock
from consumers.runtime.wall_clock import now
from schemas.times import HOUR, MINUTE
from service.importer.history import read_history
from service.importer.importing import import_history
from service.queries.game_state import GameStateCache
from service.queries.status import status

LEARNED = "players", "labels", "intervals", "totals", "ids", "clock", "days", "learned"


def write_plays(path, plays):
    path.write_text(
        "player_id,time,platform\n" + "".join(f"{each.player},{each.time},{each.platform}\n" for each in plays)
    )
    return path


def load(pipeline, plays, **options):
    with (
        NamedTemporaryFile(suffix=".csv") as file,
        read_history([write_plays(Path(file.name), plays)], pipeline.game, now()) as history,
    ):
        report = import_history(pipeline.system, history, **options)
    assert report.rows == report.applied + report.duplicate + report.rejected + report.skipped
    return report


def as_event(play):
    return {"player_id": play.player, "name": "event", "time": play.time, "properties": {"platform": play.platform}}


def run_clock(pipeline, moment):
    """Long enough for an upload to be taken as ended."""
    wall = [moment]
    clock = Clock(pipeline.system, MINUTE, lambda: wall[0])
    pipeline.work()
    if not clock.step():
        wall[0] += UPLOAD_ENDED_AFTER
        clock.step()
    return pipeline.work()


def stream(pipeline, plays, start, end, *, arrives=lambda time: time, every=6 * HOUR):
    """Sends those that arrive after `start` and up to `end`."""
    plays = sorted(plays, key=lambda play: arrives(play.time))
    arrivals = [arrives(play.time) for play in plays]
    for moment in range(start + every, end + 1, every):
        pipeline.send(*map(as_event, plays[bisect_right(arrivals, moment - every) : bisect_right(arrivals, moment)]))
        run_clock(pipeline, moment)
    return pipeline


def learned(pipeline):
    """All that must not depend on how history was cut into imports."""
    found = pipeline.dump()
    return {part: found[part] for part in LEARNED} | {"gaps": pipeline.totals().timeline.gaps}


def assert_learned_alike(pipeline, wanted):
    for part, found in learned(pipeline).items():
        assert found == wanted[part], part


def status_of(pipeline):
    return status(GameStateCache(pipeline.system).latest)
