"""When learning steps fall, and learning a whole history. Nothing here needs Redis.

A step at time t learns the rows that were released by t − lateness and not by the step before. Steps fall at fixed
times of the watermark: each day over history, and each hour when live. So no row is skipped or learned twice, however
often the trainer runs.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing

from consumers.history import History
from consumers.history.attendance import read_attendance
from consumers.history.sessions import Chunk, SessionColumns, player_chunks, read_sessions
from consumers.history.training import TrainingSessions
from consumers.models.feed.attendance import DayAttendance
from consumers.models.feed.gaps import find_gaps
from consumers.models.learned import Learned
from consumers.models.risk.batch import release_windows, released
from consumers.players.timeline import GameTimeline, learning_period, step_at
from consumers.runtime.loops import note_progress
from consumers.runtime.wall_clock import now
from schemas.game import Game
from schemas.times import DAY

OnProgress = Callable[[int, int], None]
"""It is told how much work is done, and how much there is."""
OnChunk = Callable[[Chunk, SessionColumns, GameTimeline], None]
"""It is given a group of players with their sessions, and the timeline at the end of history."""


def take_step(learned: Learned, sessions: TrainingSessions, timeline: GameTimeline, time: int, game: Game) -> None:
    """Take the step at `time`, unless it has been taken. `timeline` gives the gaps that censor its rows."""
    start, end = learned.state.position, time - game.lateness
    if end <= start:
        return
    if len(rows := sessions.ended_in(release_windows(start, end, game))):
        labels, intervals = released(rows, sessions.texts, timeline.gaps, start, end, game)
        if len(labels) or len(intervals):
            learned.learn(labels, intervals, sessions.texts, time, game)
    learned.state.position = end
    note_progress()


def learn_history(
    history: History,
    clock: int = 0,
    progress: OnProgress | None = None,
    each_chunk: OnChunk | None = None,
    learned: Learned | None = None,
) -> Learned:
    """Find the gaps in a history and learn it in order of time, as if it had come live.

    The watermark ends at the last play or, if that is later, at `clock`. Learning goes on from `learned` if that is
    given, or else from the baseline's models. `each_chunk` lets the caller build players from the same sessions,
    which are costly to compute.
    """
    game = history.game
    learned = learned or (history.baseline.learned() if history.baseline else None) or Learned()
    timelines = [learned.timeline, *replay_ticks(read_attendance(history), learned.timeline, clock, game)]
    learned.timeline = timelines[-1]
    chunks = list(player_chunks(history))
    whole = 2 * len(chunks) * len(timelines)
    with closing(TrainingSessions(game)) as training:
        for done, chunk in enumerate(chunks, 1):
            sessions = read_sessions(history, chunk)
            training.add(sessions)
            if each_chunk:
                each_chunk(chunk, sessions, learned.timeline)
            if progress:
                progress(done * len(timelines), whole)
        for done, timeline in enumerate(timelines, 1):
            if timeline.cutoff > 0:
                take_step(learned, training, timeline, step_at(timeline.cutoff, game), game)
            if progress:
                progress(whole // 2 + done * len(chunks), whole)
    return learned


def replay_ticks(
    attendance: Mapping[int, DayAttendance], timeline: GameTimeline, clock: int, game: Game
) -> Iterator[GameTimeline]:
    """Yield the timeline after each tick of a history. A tick sees only the days that had begun by its time."""
    days, known = sorted(attendance, reverse=True), dict[int, DayAttendance]()
    play = (time for day in reversed(days) for time in attendance[day].last_play if time)
    for time, learns in _ticks(list(play), clock, game):
        if time > timeline.clock:
            while days and days[-1] <= time // DAY:
                known[days[-1]] = attendance[days[-1]]
                days.pop()
            gaps, hold = find_gaps(known, timeline, time, game, learns=learns)
            yield (timeline := timeline.after(time, gaps, hold, game, learns=learns))


def _ticks(play: list[int], clock: int, game: Game) -> Iterable[tuple[int, bool]]:
    """Return the time of each tick, and whether it moves learning on.

    There is one at the start of each learning period that has play. The last only moves the watermark, so that where a
    history ends changes no model. But where churn takes minutes, a whole history may lie inside one period, and then
    the last tick must learn too.
    """
    if not play:
        return []
    period, last = learning_period(game), min(max(play[-1], clock), now())
    starts = sorted({min(time, last) // period * period for time in (*play, last)})
    return [*((start, True) for start in starts), (last, game.churn_after < period)]
