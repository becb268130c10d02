"""When learning steps fall, and learning a whole history. Nothing here needs Redis.

A step at time t learns the rows that were released by t − lateness and not by the step before. Steps fall at fixed
times of the watermark: each day over history, and each hour when live. So no row is skipped or learned twice, however
often the trainer runs.
"""

from collections.abc import Callable
from contextlib import closing

from consumers.history import History
from consumers.history.attendance import read_attendance
from consumers.history.sessions import Chunk, SessionColumns, player_chunks, read_sessions
from consumers.history.spending import PanelBuilder
from consumers.history.training import TrainingSessions
from consumers.models.feed.attendance import EVERYONE, Attendance
from consumers.models.feed.survey import Survey
from consumers.models.learned import Learned
from consumers.models.risk.batch import release_windows, released
from consumers.models.spending.learning import learn_spending
from consumers.players.timeline import GameTimeline, learning_period, step_at
from consumers.runtime.loops import note_progress
from consumers.runtime.wall_clock import now
from schemas.game import Game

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
    attendance = read_attendance(history)
    timeline = learned.timeline = timeline_after(attendance, learned.timeline, clock, game)
    steps = _steps(attendance, timeline, game)
    chunks = list(player_chunks(history))
    whole = 2 * len(chunks) * max(len(steps), 1)
    position = max(learned.state.position, steps[-1] - game.lateness if steps else 0)
    panel = PanelBuilder(history, timeline) if game.value and learned.state.spending.is_due(position) else None
    with closing(TrainingSessions(game)) as training:
        for done, chunk in enumerate(chunks, 1):
            sessions = read_sessions(history, chunk, timeline.outages())
            training.add(sessions)
            if panel:
                panel.add(sessions)
            if each_chunk:
                each_chunk(chunk, sessions, timeline)
            if progress:
                progress(done * max(len(steps), 1), whole)
        for done, time in enumerate(steps, 1):
            take_step(learned, training, timeline, time, game)
            if progress:
                progress(whole // 2 + done * len(chunks), whole)
    if panel:
        learn_spending(learned.state.spending, panel.finish(), position, game)
    return learned


def timeline_after(attendance: Attendance, timeline: GameTimeline, clock: int, game: Game) -> GameTimeline:
    """Return the timeline at the end of a history.

    Learning goes only up to the start of the last learning period, so that where a history ends changes no model. But
    where churn takes minutes, a whole history may lie inside one period, and then it goes up to the end.
    """
    last_plays = attendance[EVERYONE].hours[:, -1]
    last = min(max(int(last_plays.max(initial=0)), clock), now())
    if not len(last_plays) or last <= timeline.clock:
        return timeline
    period = learning_period(game)
    learns_until = last if game.churn_after < period else last // period * period
    survey = Survey(attendance, timeline, last, learns_until - game.lateness, game)
    if learns_until > timeline.clock:
        timeline = timeline.after(learns_until, survey.gaps, survey.hold, game, learns=True)
    return timeline.after(last, survey.gaps, None, game, learns=False, shortfalls=survey.shortfalls)


def _steps(attendance: Attendance, timeline: GameTimeline, game: Game) -> list[int]:
    """Return the times of the steps over a history: the start of each learning period with play, and the last step."""
    if timeline.cutoff <= 0:
        return []
    period, last = learning_period(game), step_at(timeline.cutoff, game)
    starts = set((attendance[EVERYONE].hours[:, -1] // period * period).tolist())
    return [*sorted(start for start in starts if start < last), last]
