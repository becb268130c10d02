"""Events to a risk model without Redis: the trainer's own steps over a temporary archive, one each midnight."""

import tempfile
from contextlib import contextmanager

import numpy as np
from msgspec.structs import astuple

from consumers.archive import Archive
from consumers.history import open_history
from consumers.history.training import TrainingSessions
from consumers.jobs.learning import take_step
from consumers.models.learned import Learned
from consumers.models.risk.batch import as_session_stats
from consumers.players.apply import apply
from consumers.players.fold import fold
from consumers.players.player import SessionStats
from consumers.players.rules import Rules
from consumers.players.timeline import NEVER, GameTimeline
from schemas.times import DAY, SECOND
from service.importer.history import history_of
from service.importer.importing import archive_history

_FIELDS = len(SessionStats.__struct_fields__)


@contextmanager
def archived(game, events):
    """Open the history that these parsed events make. They may be dated in the future."""
    sent = (
        {"player_id": each.player_id, "name": each.name, "time": each.time, "id": number, "properties": each.properties}
        | ({"type": "session"} if each.summary else {})
        | ({"events": each.inner} if each.inner else {})
        | ({"duration": each.duration / SECOND} if each.duration else {})
        for number, each in enumerate(events)
    )
    with tempfile.TemporaryDirectory() as folder:
        archive = Archive.open(folder, game.name, create=True)
        with history_of(sent, game, max(each.time for each in events)) as staged:
            assert archive_history(archive, game, staged).applied == len(events)
        with open_history(archive, game) as history:
            yield history


class Replay:
    def __init__(self, game, events, gaps=()):
        """`events` are parsed, and in order of time."""
        self.game, self.rules, self.all_learned, self.players = game, Rules(game), Learned(), {}
        self.learned = self.all_learned.state
        self.clock = events[0].time // DAY * DAY
        self._events, self._timeline = events[::-1], GameTimeline(gaps=tuple(gaps))
        self._sessions = TrainingSessions(game)
        with archived(game, events) as history:
            self._sessions.add_ended_in(history, [(0, NEVER)], self._timeline.outages())

    def until(self, time):
        while self.clock + DAY <= time:
            self.clock += DAY
            take_step(self.all_learned, self._sessions, self._timeline, self.clock, self.game)
        return self

    def active(self):
        """The ids, pasts, activations and silences of the players who are active now, as the worker would hold them."""
        rules = self.rules
        while self._events and self._events[-1].time < self.clock:
            event = self._events.pop()
            if event.player_id not in self.players:
                self.players[event.player_id] = rules.new_player(event.player_id)
            apply(player := self.players[event.player_id], event, rules, {})
            fold(player, event.time - self.game.horizon, rules)
        found = [
            (each, each.history(rules.churn_after, self._timeline.outages()))
            for each in self.players.values()
            if each.last_end > self.clock - rules.churn_after and not rules.finished_at(each)
        ]
        past = as_session_stats(np.array([astuple(past) for _, past in found], np.int64).reshape(-1, _FIELDS))
        states = np.array([rules.state(player, past.end) for player, past in found], np.int64)
        return [player.id for player, _ in found], past, states, self.clock - past.end
