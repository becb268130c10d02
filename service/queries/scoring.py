"""Turns a stored player into an answer about their risk and their value."""

from functools import lru_cache

import numpy as np
from msgspec.structs import astuple

from consumers.models.risk.batch import as_session_stats
from consumers.models.risk.learning import FEWEST_SESSIONS, ServingModel, spending_needs
from consumers.models.risk.reasons import Wording
from consumers.models.spending.model import Situation
from consumers.players.bins import release_times
from consumers.players.player import Player, SessionStats
from consumers.players.rules import Rules
from consumers.players.timeline import GameTimeline
from consumers.players.valuation import lifetime, purchases_of
from schemas.answers import Risk, RiskAhead, State
from schemas.times import describe_span, format_span, format_time

_format_clock = lru_cache(maxsize=8)(format_time)


class Scorer:
    """`played` is the time of the latest play, which stands in for the watermark until the first tick."""

    def __init__(self, rules: Rules, model: ServingModel | None, timeline: GameTimeline, played: int, now: int) -> None:
        game = rules.game
        self._rules, self._model = rules, model
        self._timeline = timeline if timeline.clock else GameTimeline(played)
        self._outages = timeline.outages()
        self._wording = Wording(game)
        self._churn_after = format_span(game.churn_after)
        self._fresh_since = now - game.stale_after
        self._all_stale = timeline.game_clock() < timeline.clock
        self.stale = self._all_stale or 0 < min(played, self._timeline.game_clock()) < self._fresh_since
        """Whether the watermark has stopped, in a gap or for want of play."""
        first = release_times(game.churn_after, game.sessions.gap)[0] + game.lateness
        self.needs = (
            f"The first model needs {FEWEST_SESSIONS} sessions that ended at least {describe_span(first)} ago. "
            "Keep sending events, or load history with `onemore import`."
        )
        self._young = model.risk.young(game.churn_after) if model else None
        self._spending = model.spending if model else None

    def risk(self, player: Player, *, horizon: int = 0, explained: bool = True) -> Risk:
        """Return a player's risk, as of the watermark or their last event, whichever is later."""
        rules, timeline = self._rules, self._timeline
        clock, past = timeline.clock_of(player), player.history(rules.churn_after, self._outages)
        as_of = max(clock, player.last_seen)
        silence = timeline.silence(player, as_of)
        state: State = "active"
        if rules.finished_at(player):
            state = "finished"
        elif not past.sessions:
            state = "new"
        elif silence >= rules.churn_after:
            state = "churned"
        answer = self.answer(player.id, state, as_of, player.last_seen, past)
        answer["stale"] |= clock < timeline.clock
        if horizon:
            answer["horizon"] = format_span(horizon)
        on = rules.state(player, past.end)
        if state in ("active", "churned"):
            self.score(answer, self._model, past, on, silence, horizon or rules.churn_after, explained)
        if rules.valuation:
            self.price(answer, rules.recent_value(player), lifetime(player.value))
            if not past.sessions:
                past, silence = SessionStats(start=player.last_seen, end=player.last_seen), as_of - player.last_seen
            spending = self._spending
            forecast = spending.forecast(Situation(past, on, silence, purchases_of(player.value))) if spending else None
            self.predict(answer, self._model, forecast)
        return answer

    def ahead(self, player: Player) -> list[RiskAhead]:
        rules, past = self._rules, player.history(self._rules.churn_after, self._outages)
        if not self._model or not past.sessions or rules.finished_at(player):
            return []
        silences = (rules.churn_after * np.linspace(0, 1, 29) ** 1.5).round().astype(np.int64)
        pasts = as_session_stats(np.tile(astuple(past), (len(silences), 1)))
        states = np.full_like(silences, rules.state(player, past.end))
        risks = self._model.risk.risks(pasts, states, silences, rules.churn_after).tolist()
        # Gaps in the feed are no silence, so they put each point off.
        as_of = max(self._timeline.clock_of(player), player.last_seen)
        start = as_of - self._timeline.silence(player, as_of)
        return [
            RiskAhead(time=format_time(start + at), risk=risk)
            for at, risk in zip(silences.tolist(), risks, strict=True)
        ]

    def answer(self, player_id: str, state: State, as_of: int, last_seen: int, past: SessionStats) -> Risk:
        return {
            "player_id": player_id,
            "state": state,
            "risk": None,
            "churn_after": self._churn_after,
            "horizon": self._churn_after,
            "as_of": _format_clock(as_of),
            "stale": self._all_stale or (self.stale and last_seen < self._fresh_since),
            "last_seen": format_time(last_seen),
            "sessions": past.sessions,
            "model_version": self._model.version if self._model else None,
            "reasons": [],
            "value": None,
            "lifetime_value": None,
            "value_at_risk": None,
            "pay_probability": None,
            "expected_value": None,
        }

    def price(self, answer: Risk, value: float, lifetime_value: float) -> None:
        """Add the player's value to an answer that `score` has filled in."""
        if self._rules.valuation:
            answer["value"], answer["lifetime_value"] = value, lifetime_value
            answer["value_at_risk"] = None if answer["risk"] is None else round(answer["risk"] * value, 6)

    def predict(self, answer: Risk, model: ServingModel | None, forecast: tuple[float, float] | None) -> None:
        """Put in the probability of paying and the expected value, or say why this model gave none."""
        if forecast:
            answer["pay_probability"], answer["expected_value"] = forecast
        elif self._rules.valuation:
            answer["value_unavailable"] = spending_needs(model)

    def score(
        self,
        answer: Risk,
        model: ServingModel | None,
        past: SessionStats,
        state: int,
        silence: int,
        horizon: int,
        explained: bool = True,
    ) -> None:
        usual = horizon == self._rules.churn_after
        if not usual:
            answer["horizon"] = format_span(horizon)
        if silence >= horizon:
            answer["risk"] = 1.0
            return
        if model is None:
            answer["unavailable"] = self.needs
            return
        answer["model_version"] = model.version
        answer["risk"], reasons = model.risk.explain(past, state, silence, horizon, self._wording)
        if explained:
            answer["reasons"] = reasons
        if young := self._young if usual and model is self._model else model.risk.young(horizon):
            answer["young"] = young
