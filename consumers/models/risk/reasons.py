"""Why a player's risk is what it is: a model's largest effects, in sentences that can be said aloud.

Silence is measured against none. Every other effect is measured against the average active player, so a reason says how
this player differs from the rest. Terms that move together are added up, since their separate weights mean little.
"""

import re

from consumers.players.player import SessionStats
from consumers.players.signals import score_feature, win_feature
from schemas.answers import Reason
from schemas.game import Activation, Game
from schemas.times import SECOND, describe_span

MOST = 4
SMALLEST = 0.1

Contribution = tuple[float, str, float]
"""Log-odds, a code and a detail. For `silence`, that is the share of returns that come sooner. For `score`, `wins` and
`exit`, it is above 0 if the player is above average."""

_PARTICIPLE = re.compile(r"([a-z]{2,}(?<!e)ed|won|lost|bought|made|met|built|sent|spent|found|seen|beaten) .+")


class Wording:
    """Puts effects into sentences, with one game's names for its activations and features."""

    def __init__(self, game: Game) -> None:
        self.game = game
        self.activations = [_sentences(name, rule) for name, rule in game.activations.items()]
        """For each: what is said while it is off, and while it is on."""
        self.long_break: float = 2 * game.churn_after
        """After a break of this length, the break says more than the mean gap does."""
        features = {"score": score_feature(game), "wins": win_feature(game)}
        self._measures = {code: _spaced(feature[0]) for code, feature in features.items() if feature}

    def reasons(
        self, effects: list[Contribution], nodes: list[float], past: SessionStats, state: int, silence: int
    ) -> list[Reason]:
        """Return the largest of these effects and of the activations' effects, in order.

        There is always at least one.
        """
        large = [each for each in effects if abs(each[0]) >= SMALLEST]
        large += [(effect, "activation", node) for node, effect in enumerate(nodes) if abs(effect) >= SMALLEST]
        large.sort(key=_size, reverse=True)
        return [
            {"code": code, "text": self._text(code, detail, past, state, silence), "effect": round(effect, 2)}
            for effect, code, detail in large[:MOST] or [max(effects[:3], key=_size)]
        ]

    def _text(self, code: str, detail: float, past: SessionStats, state: int, silence: int) -> str:
        match code:
            case "activation":
                return self.activations[int(detail)][state >> int(detail) & 1]
            case "silence":
                sooner = f"; {min(detail, 0.99):.0%} of players who return are back sooner" if detail >= 0.01 else ""
                return f"Silent for {describe_span(silence)}{sooner}"
            case "history":
                return self._history(past)
            case "session_size":
                lasted = f"lasted {describe_span(past.length * SECOND)} and " if past.length >= 60 else ""
                return f"The last session {lasted}had {_count(past.size, 'event')}"
            case "exit":
                return f"The last session ended at a point where {'more' if detail > 0 else 'fewer'} players leave"
        return f"In the last session, “{self._measures[code]}” was {'above' if detail > 0 else 'below'} average"

    def _history(self, past: SessionStats) -> str:
        if past.sessions == 1:
            return "Has played only one session"
        played = f"{past.sessions:,} sessions on {_count(past.days, 'day')}"
        if past.gap * SECOND >= self.long_break:
            return f"Has played only once since a break of {describe_span(past.gap * SECOND)}, and {played} in all"
        gap = describe_span(past.idle * SECOND / (past.sessions - 1))
        lapses = f", with {_count(past.lapses, 'earlier lapse')}" if past.lapses else ""
        return f"Has played {played}, {gap} apart on average{lapses}"


def _sentences(name: str, rule: Activation) -> tuple[str, str]:
    """Return the reasons for lacking and for having an activation.

    A label in lower case, or a name like `joined_guild`, completes "Has …". Any other is quoted as a title.
    """
    words = rule.label or _spaced(name)
    if not (words[0].islower() if rule.label else _PARTICIPLE.fullmatch(words)):
        words = f"{'reached' if rule.kind == 'milestone' else 'used'} “{words}”"
    return f"Has not {words}", f"Has {words}"


def _spaced(name: str) -> str:
    return name.replace("_", " ").strip() or name


def _size(effect: Contribution) -> float:
    return abs(effect[0])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
