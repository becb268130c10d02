"""Notes for the operator on a state that is not what the archive implies, and on ids that split a player in two."""

from consumers.store.lease import is_rebuilding
from consumers.store.namespace import Store
from consumers.store.totals import Totals, read_letter_case
from schemas.times import HOUR, format_time


def upkeep_notes(store: Store, totals: Totals, now: int) -> list[str]:
    notes = []
    if (latest := max(totals.timeline.clock, totals.played)) > now + HOUR:
        notes.append(
            f"The watermark is at {format_time(latest)}, ahead of this machine's date. "
            "If the date is wrong now, correct it. "
            "If it was wrong earlier, run `onemore rebuild --force`, which removes what was dated in the future."
        )
    if totals.archived.imports > store.identity.imports and not is_rebuilding(store.server, store.keys):
        notes.append(
            "The archive holds an import that the players and models lack, because it was interrupted. A running "
            "trainer rebuilds them by itself. Otherwise, run `onemore rebuild`."
        )
    return notes


def letter_case_notes(store: Store) -> list[str]:
    """Report what `check_letter_case` last found in a sample of the latest players."""
    split, sampled = read_letter_case(store)
    if not split:
        return []
    return [
        f"{split} of {sampled} recent players' UUIDs are also stored in another letter case, as other players. "
        "Send each id in one letter case. To join their play so far, run `onemore rebuild FILE…` with a whole export."
    ]
