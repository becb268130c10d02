"""What the comparison of a test's arms, or of versions, says in words."""

import math
from collections.abc import Sequence

from consumers.models.experiments.arms import Split
from schemas.analytics import Verdict
from schemas.comparisons import GroupComparison
from schemas.experiment import BUILT_IN_MEASURES, RETENTION_MEASURES, ExperimentPlan

FEWEST_PLAYERS = 30
"""The players that each of two groups needs before a measure gets an interval."""


def judge(rows: Sequence[GroupComparison], plan: ExperimentPlan) -> tuple[Verdict, str]:
    """Return one group's verdict and its sentences, from its rows.

    More of an activation is not always better, so one decides the verdict only if it is the primary measure.
    """
    rows = sorted(rows, key=lambda row: row.measure != plan.primary)
    name, baseline = f"{rows[0].by} {rows[0].value}", rows[0].baseline
    clear = [row for row in rows if row.verdict != "unclear"]
    deciding = [row for row in clear if row.measure in (*BUILT_IN_MEASURES, plan.primary)]
    if not clear:
        return "unclear", _about_unclear(name, rows, plan)

    verdict: Verdict = "unclear"
    if not deciding:
        finding = f"{name} differs from {baseline} only in activations: {_listed(clear[:2])}."
    elif opposed := [row for row in deciding if row.verdict != deciding[0].verdict]:
        figures = f"{_figures(deciding[0])}, but {_figures(opposed[0])}"
        finding = f"{name} is better than {baseline} in one way and worse in another: {figures}."
    else:
        verdict = deciding[0].verdict
        finding = f"{name} is {verdict} than {baseline}: {_listed(deciding[:2])}."
    if plan.primary and rows[0].verdict == "unclear":
        finding += f" The primary measure, {_label(rows[0])}, is {'unclear' if rows[0].final else 'not clear yet'}."
    elif (deciding or clear)[0].final:
        finding += " This is the final result."
    return verdict, finding


def about_baseline(by: str, value: str, *, is_alone: bool) -> str:
    """Name the baseline, and say so if there is nothing to compare it with."""
    alone = f" No player has another first {by} yet, so there is nothing to compare." if is_alone else ""
    return f"{by} {value} is the baseline.{alone}"


def about_split(by: str, value: str, baseline: str, split: Split, *, is_planned: bool) -> str:
    """Explain a sample ratio mismatch, and what to do about it."""
    sizes = ", ".join(f"{players:,} in {arm}" for arm, players in split.players.items())
    if is_planned:
        expected = "the planned " + ":".join(f"{weight:g}" for weight in split.weights)
        remedy = "Find the cause before you read the test."
    else:
        expected = "an even split, 80:20, 90:10 or 95:5"
        remedy = f"If the split is intended, give its `weights` under `[experiments.{by}]` in game.toml."
    return (
        f"{by} {value} cannot be compared with {baseline}, because of a sample ratio mismatch: the players are "
        f"{sizes}, which is too far from {expected} to be chance. An arm has probably lost players in assignment or "
        f"logging, and those who are left are not typical. {remedy}"
    )


def about_assumed_split(by: str, split: Split) -> str:
    """Say which uneven split the arms' sizes were taken to be, since an arm that lost players can look the same."""
    shares = ":".join(f"{100 * share:.3g}" for share in split.weights)
    return (
        f"The split was taken to be {shares}. If it was meant to be even, an arm has lost players, and the results do "
        f"not hold. Give `weights` under `[experiments.{by}]` to have that checked."
    )


def about_other_players(by: str, value: str, baseline: str, share: float, baseline_share: float) -> str:
    """Explain that two groups got their values at different points in their play."""
    return (
        f"{by} {value} cannot be compared with {baseline}: {share:.0%} and {baseline_share:.0%} of their players got "
        f"it only after their first day, so had come back already. Send {by} at the same point for every player."
    )


def about_gap(by: str, value: str, baseline: str) -> str:
    """Explain that gaps in the feed leave too few players to compare."""
    return (
        f"{by} {value} cannot be compared with {baseline}, because too few of its players are clear of gaps in the "
        "feed. Import the missing events if you have them."
    )


def about_lost_visits(arm: str) -> str:
    """Explain that one arm seems to lose its players' first visits."""
    return (
        f"Clearly more players of {arm} were never seen, so it may fail to start or to log first visits. Retention "
        "still holds, but other measures get no verdict against it."
    )


def about_players(by: str, never_seen: int, switched: int, left_out: int) -> list[str]:
    """Return the notes on one group's players."""
    notes = []
    if never_seen:
        notes.append(
            f"{_players(never_seen)} {'was' if never_seen == 1 else 'were'} assigned and never seen to play, which "
            "counts as not returning."
        )
    if switched:
        notes.append(
            f"{_players(switched)} met more than one {by}, as can happen to a guest who logs in to an account. Each "
            "counts in the first, so a true difference looks smaller."
        )
    if left_out:
        notes.append(f"A gap in the feed left {_players(left_out)} out of the measures whose days it touches.")
    return notes


def about_plan(
    by: str, plan: ExperimentPlan, values: Sequence[str], too_late: int, undated: int, *, is_unchecked: bool
) -> list[str]:
    """Return the notes on where the data and `[experiments]` do not meet."""
    notes, table = [], f"`[experiments.{by}]`"
    if absent := [arm for arm in dict.fromkeys([plan.control, *plan.weights]) if arm and arm not in values]:
        notes.append(f"No player has {' or '.join(absent[:5])}, which {table} names. Check its spelling and case.")
    if plan.weights and (unplanned := [value for value in values if value not in plan.weights]):
        notes.append(f"The check of the split leaves out {', '.join(unplanned[:5])}, for which it has no `weights`.")
    if is_unchecked:
        notes.append(f"The split is not checked. To check it, give `weights` under {table}.")
    if too_late:
        notes.append(f"The test ended on {plan.ends}, which leaves out {_players(too_late)} exposed later.")
    if undated:
        notes.append(
            f"A table gave the {by} of {_players(undated)} with no time, so they are measured from their first day. "
            f"If a test began later, give `starts` under {table}."
        )
    return notes


def rounded_up(players: float) -> int:
    """Round a number of players up to two digits, since it is only an estimate."""
    if players <= 0:
        return 0
    unit: int = 10 ** max(len(str(math.ceil(players))) - 2, 0)
    return math.ceil(players / unit) * unit


def _about_unclear(name: str, rows: Sequence[GroupComparison], plan: ExperimentPlan) -> str:
    """Describe the primary measure, or else the first one that has an interval."""
    baseline = rows[0].baseline
    bounded = [(row, row.low, row.high) for row in rows if row.low is not None and row.high is not None]
    if not bounded:
        if rows[0].final:
            return f"{name} cannot be compared with {baseline}: the test ended with too few players to measure."
        return (
            f"It is too early to compare {name} with {baseline}: each needs {FEWEST_PLAYERS} players whose second day "
            "is over, and some must have come back."
        )
    row, low, high = bounded[0]
    is_amount = row.measure in ("value", "sessions")
    ends = [f"{abs(end):,.2f}" if is_amount else f"{100 * abs(end):.1f}" for end in (low, high)]
    sides = ["lower" if end < 0 else "higher" for end in (low, high)]
    span = f"from {ends[0]}{'' if is_amount else ' points'} {sides[0]} to {ends[1]} {sides[1]}"
    opening = f"{name} is not clearly different from {baseline}: its {_label(row)} may be anywhere {span}."
    if low > 0 or high < 0:
        opening += " That is not enough for a verdict, because one of several measures can lean so far by chance."
    if plan.primary and row.measure != plan.primary:
        opening += f" The primary measure, {_label(rows[0])}, has too little data{'' if rows[0].final else ' yet'}."
    return f"{opening} {_about_size(row)}"


def _about_size(row: GroupComparison) -> str:
    if row.more_players is None:
        ending = "This is the final result. " if row.final else ""
        return f"{ending}Even a hundred times as many players would not show a difference of the size that was seen."
    if row.final:
        players = rounded_up(row.players + row.baseline_players + row.more_players)
        return (
            f"This is the final result. If the true difference is the one that was seen, a new test needs about "
            f"{players:,} players to show it."
        )
    if not row.more_players:
        return "If the true difference is the one that was seen, the players who are in the test will be enough."
    return f"If the true difference is the one that was seen, about {row.more_players:,} more players would show it."


def _label(row: GroupComparison) -> str:
    if row.measure in RETENTION_MEASURES:
        return row.measure.upper()
    names = {"value": "revenue per player", "conversion": "conversion", "sessions": "number of sessions per player"}
    return names.get(row.measure, f"share who reach {row.measure.removeprefix('activation:')}")


def _listed(rows: Sequence[GroupComparison]) -> str:
    return ", and ".join(map(_figures, rows))


def _figures(row: GroupComparison) -> str:
    """Give both means. Where adjustment has moved the difference far from theirs, give that too."""
    assert row.mean is not None
    assert row.baseline_mean is not None
    assert row.difference is not None
    if row.measure in ("value", "sessions"):
        subject = "revenue per player is" if row.measure == "value" else "sessions per player are"
        figures = f"{subject} {row.mean:,.2f} against {row.baseline_mean:,.2f} in {_counted(row.days or 0, 'day')}"
        adjusted = f"{row.difference:+z,.2f}"
    else:
        digits = 1 if max(row.mean, row.baseline_mean) >= 0.1 else 2
        subject = _label(row) if row.measure in BUILT_IN_MEASURES else f"the {_label(row)}"
        figures = f"{subject} is {row.mean:.{digits}%} against {row.baseline_mean:.{digits}%}"
        figures += " so far" if row.unfinished else ""
        adjusted = f"{100 * row.difference:+z.{digits}f} points"
    is_moved = abs(row.mean - row.baseline_mean - row.difference) > abs(row.difference) / 4
    return f"{figures} ({adjusted} after allowing for earlier play)" if is_moved else figures


def _players(count: int) -> str:
    return _counted(count, "player")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
