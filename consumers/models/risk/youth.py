"""When a model has seen too little for its risks to be taken at their word, and how it says so."""

from schemas.times import describe_span

ENOUGH_SESSIONS = 1_000
_ADVICE = "Trust the order of players more than the figure. `onemore import` can load older history."


def youth(sessions: int, watched: int, churn_after: int, horizon: int) -> str | None:
    """Return a warning if a model is young at this horizon, and otherwise None.

    A model is grown once it has enough sessions, and has followed 2 · `churn_after` of them all the way to the horizon.
    """
    needed = max(horizon, churn_after) + 2 * churn_after
    if watched < horizon:
        return (
            f"The model is young: it has followed no player for more than {describe_span(watched)}, so the risk of a "
            f"silence of {describe_span(horizon)} is extrapolated, and may be far off. {_ADVICE}"
        )
    if watched < needed:
        return (
            f"The model is young: it has watched {describe_span(watched)} of play, and needs about "
            f"{describe_span(needed)} for this horizon. {_ADVICE}"
        )
    return few_sessions(sessions)


def few_sessions(sessions: int) -> str | None:
    """Return a warning if a model has learned from too few sessions, and otherwise None."""
    if sessions >= ENOUGH_SESSIONS:
        return None
    return (
        f"The model is young: it has learned from {sessions:,} sessions, and needs about {ENOUGH_SESSIONS:,}. {_ADVICE}"
    )
