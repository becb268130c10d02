"""What changed between two impact studies, such as those from before and after a patch."""

import math

from schemas.impact import FeatureChange, ImpactStudy, Standing, StudyComparison
from schemas.responses import Missing


def compare_studies(before: ImpactStudy | Missing, after: ImpactStudy | Missing) -> StudyComparison | Missing:
    """Compare the impacts of the features that two studies name. Their noise floors add in squares."""
    if isinstance(before, Missing):
        return Missing(unavailable=f"The first snapshot lacks this study. {before.unavailable}")
    if isinstance(after, Missing):
        return Missing(unavailable=f"The second snapshot lacks this study. {after.unavailable}")
    if before.study != after.study:
        return Missing(unavailable="Early and lifetime impacts are in different units. Compare two of one kind.")
    old, new, floor = _standings(before), _standings(after), math.hypot(before.noise_floor, after.noise_floor)
    changes = [_change(name, old.get(name), new.get(name), floor) for name in new | old]
    return StudyComparison(
        study=after.study,
        unit=after.unit,
        players_before=before.players,
        players_after=after.players,
        mean_sessions_before=before.mean_sessions,
        mean_sessions_after=after.mean_sessions,
        noise_floor=round(floor, 5),
        features=sorted(changes, key=lambda change: (not change.above_noise, -abs(change.change or 0))),
    )


def _standings(study: ImpactStudy) -> dict[str, Standing]:
    return {
        feature.name: Standing(
            rank=rank,
            impact=feature.impact,
            standard_error=feature.standard_error,
            direction=feature.direction,
            above_noise=feature.above_noise,
        )
        for rank, feature in enumerate(study.features, 1)
    }


def _change(name: str, old: Standing | None, new: Standing | None, floor: float) -> FeatureChange:
    if old is None or new is None:
        return FeatureChange(name=name, before=old, after=new, change=None, above_noise=False)
    turned = {old.direction, new.direction} == {"+", "-"}
    distance = new.impact + old.impact if turned else abs(new.impact - old.impact)
    noise = floor + 3 * math.hypot(old.standard_error, new.standard_error)
    above_noise = distance > noise and (old.above_noise or new.above_noise)
    return FeatureChange(
        name=name,
        before=old,
        after=new,
        change=round(new.impact - old.impact, 5),
        above_noise=above_noise,
        # An effect that has gone may just clear its own study's floor, with either sign.
        turned=turned and above_noise and all(each.impact - each.standard_error > floor for each in (old, new)),
    )
