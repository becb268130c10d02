"""What the name of an event or a property says about it."""

import re

from schemas.game import Kind
from schemas.play import words

_OUTCOME = re.compile(
    r"churn|retain|retention|lifetime|\bltv\b|uninstall|\bapp remove|\bdelete[d]? account|\baccount delete|tenure"
    r"|\b(last|final) (seen|login|session|active)|\b(days|hours|time) (since|until)|\bdays (played|active)"
    r"|\bsession (number|count|num|index)|\b(total|num|n) (sessions|days|logins)|\bis active|^returned|^d(1|7|14|30)$"
)
_UI = re.compile(r"\b(open|view|click|menu|screen|tap|hover|setting|shop|store|tutorial|help|hint|notebook|replay)")
_MILESTONE = re.compile(r"\b(complet|finish|win|won|succe|unlock|achiev|level|solve|clear|reach|puzzle|score|purchas)")
_SPAN = re.compile(r"\b(time|seconds|secs|ms|msec|duration)\b")
_PLUMBING = re.compile(
    r"\b(agent|addr|address|ip|email|url|uuid|guid|token|hash|log|timestamp|date|offset|index|order|sequence|seq|debug"
    r"|firebase|session id|batch)\b"
)
_SEGMENT = re.compile(r"\b(platform|os|country|region|locale|language|channel|source|cohort|variant|group|version)\b")
_DATE = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{4}\b|\d{4}([-/.])\d\d?\2\d\d?(?!\d)|\d\d?([-/])\d\d?\3\d\d\b")


def names_the_outcome(name: str) -> bool:
    """Say whether it records how long a player stayed, as `days_active` does."""
    return _OUTCOME.search(words(name)) is not None


def names_plumbing(name: str) -> bool:
    """Say whether it belongs to the tracking and not to the game, as `user_agent` does."""
    return _PLUMBING.search(words(name)) is not None


def names_a_segment(name: str) -> bool:
    """Say whether it is one of the usual ways to divide players, such as `country`."""
    return _SEGMENT.search(words(name)) is not None


def names_a_span(name: str) -> bool:
    """Say whether it holds a length of time."""
    return _SPAN.search(words(name)) is not None


def is_a_date(text: str) -> bool:
    """Say whether a value begins with a date. A version such as 1.2.10 does not."""
    return _DATE.match(text) is not None


def kind_of(name: str, otherwise: Kind) -> Kind:
    """Guess the kind of an activation."""
    return "ui" if _UI.search(words(name)) else "milestone" if _MILESTONE.search(words(name)) else otherwise
