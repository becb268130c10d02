"""The members and the results of a campaign or a trigger, as replies."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Annotated, Any

from fastapi import Query, Response

from consumers.messaging.enrolment import members
from consumers.models.selection import CHUNK
from consumers.players.player import Player
from consumers.store.experiments import Entrant, Experiment
from consumers.store.namespace import Store
from schemas.campaign import Campaign, Group, GroupResult, Lift, Results, VariantResult
from schemas.errors import BadInput
from schemas.trigger import PlayerExperiments, Trigger, TriggerGroup
from service.api.replies import Format, PlayersFormat, csv_reply, json_reply, lines_reply
from service.reports.tables import CsvRows, reasons_cell

if TYPE_CHECKING:
    from consumers.archive import Archive

MoreColumns = Callable[[list[Entrant]], Mapping[str, Sequence[object]]]
GroupChoice = Annotated[Group, Query(description="The group to list.")]
VariantChoice = Annotated[str | None, Query(max_length=64, description="Only the treated who have this variant.")]
ResultsFormat = Annotated[Format, Query(description="CSV gives the results, a row for each group and each variant.")]

_COLUMNS = ("player_id", "risk", "value", "value_at_risk", "sessions")


def members_reply(
    store: Store,
    archive: "Archive",
    experiment: Experiment,
    group: Group,
    variant: str | None,
    form: PlayersFormat,
    extra: MoreColumns = lambda _: {},
) -> Response:
    """List one group, or those of the treated group who have one variant."""
    offered = experiment.plan.variants or {}
    if variant is not None and variant not in offered:
        raise BadInput(
            f"variant: {variant!r} is not one of the plan's variants ({', '.join(offered) or 'it has none'})."
        )
    if variant is not None and group == "holdout":
        raise BadInput("variant: the holdout gets no offer, so it has no variants. Ask for group=treated.")
    everyone = members(store, archive, experiment.name, group)
    found = _described((each for each in everyone if variant in (None, each[0].variant)), extra)
    if form == "json":
        return json_reply({"players": list(found)})
    file = f"{experiment.plan.id}-{variant or group}"
    if form == "jsonl":
        return lines_reply(found, file)
    latest = [*(["variant"] if offered else []), *(["pay_probability", "expected_value"] if store.game.value else [])]
    return csv_reply(_rows(found, store.game.segments, list(extra([])), latest), file)


def results_reply(found: Campaign | Trigger) -> Response:
    """Give the results as a table, with a row for each group and each variant."""
    lifts = [f"{name}{end}" for name in ("lift", "value_lift") for end in ("", "_low", "_high")]

    def row(group: Group, counts: GroupResult, compared: Results | VariantResult | None) -> list[object]:
        variant = compared.variant if isinstance(compared, VariantResult) else None
        measured = (
            counts.measured if isinstance(counts, TriggerGroup) else counts.players * (counts.returned is not None)
        )
        cells: list[object] = [group, variant, counts.players, measured]
        cells += counts.returned, counts.return_rate, counts.value_per_player
        for lift in (compared and compared.lift, compared and compared.value_lift):
            cells += (lift.value, lift.low, lift.high) if isinstance(lift, Lift) else (None, None, None)
        cells += (compared.verdict, compared.value_verdict) if compared else (None, None)
        return [*cells, variant and variant == found.best_variant]

    counted = ["group", "variant", "players", "measured", "returned", "return_rate", "value_per_player"]
    rows: list[Sequence[object]] = [
        [*counted, *lifts, "verdict", "value_verdict", "best"],
        row("holdout", found.holdout, None),
        row("treated", found.treated, found),
        *(row("treated", each, each) for each in found.variants),
    ]
    return csv_reply(rows, f"{found.id}-results")


def entry_rows(found: PlayerExperiments) -> CsvRows:
    columns = "kind", "id", "group", "variant", "entered_at", "window_ends"
    yield "player_id", *columns, "message_id", "message"
    for entry in found.entries:
        message = (entry.message.id, entry.message.status) if entry.message else (None, None)
        yield found.player_id, *(getattr(entry, name) for name in columns), *message


def _described(found: Iterator[tuple[Entrant, Player]], extra: MoreColumns) -> Iterator[dict[str, Any]]:
    while chunk := list(islice(found, CHUNK)):
        more = extra([entrant for entrant, _ in chunk])
        for at, (entrant, player) in enumerate(chunk):
            yield {
                "player_id": player.id,
                "risk": entrant.risk,
                "young": entrant.young,
                "value": entrant.value,
                "value_at_risk": entrant.value_at_risk,
                "sessions": entrant.sessions or None,
                "segments": entrant.segments,
                "reasons": entrant.reasons,
                "variant": entrant.variant,
                "pay_probability": entrant.pay_probability,
                "expected_value": entrant.expected_value,
                **{column: cells[at] for column, cells in more.items()},
            }


def _rows(found: Iterator[dict[str, Any]], segments: Sequence[str], more: list[str], latest: list[str]) -> CsvRows:
    """Yield the members as CSV rows.

    The `latest` columns come last, so that programs which read the others by position keep working.
    """
    taken = {*_COLUMNS, "reasons", *more, *latest}
    # A segment that is named "young" had its column before the flag did, and keeps it.
    flag = "risk_young" if "young" in segments else "young"
    yield (
        *_COLUMNS,
        *(f"segment_{name}" if name in taken else name for name in segments),
        "reasons",
        *more,
        flag,
        *latest,
    )
    for each in found:
        values = (each["segments"].get(name) for name in segments)
        yield (
            *map(each.get, _COLUMNS),
            *values,
            reasons_cell(each["reasons"]),
            *map(each.get, (*more, "young", *latest)),
        )
