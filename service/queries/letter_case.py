"""The operator's note about UUIDs that are sent in two letter cases."""

from consumers.store.namespace import Store


def letter_case_notes(store: Store) -> list[str]:
    """Report what `consumers.jobs.letter_case` last found in a sample of the latest players."""
    split, sampled = (int(each or 0) for each in store.server.call("HMGET", store.keys.letter_case, "split", "sampled"))
    if not split:
        return []
    return [
        f"{split} of {sampled} recent players' UUIDs are also stored in another letter case, as other players. "
        "Send each id in one letter case. To join their play so far, run `onemore rebuild FILE…` with a whole export."
    ]
