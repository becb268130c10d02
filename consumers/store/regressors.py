"""What the online regressors publish: their record, and the sessions that they expect of each active player."""

from collections import defaultdict

import numpy as np
from pydantic import TypeAdapter

from consumers.log.partitioning import key_of_digest
from consumers.store.fence import run, split
from consumers.store.namespace import Store
from schemas.impact import OnlineReport
from schemas.responses import Missing

NO_ROWS = Missing(
    unavailable="The online regressors have not learned from any player yet. They learn from one whose early sessions "
    "are followed by a whole impact.outcome_window."
)

_KEY_BYTES = 8
_REPORT = TypeAdapter[OnlineReport | Missing](OnlineReport | Missing)


def publish_predictions(store: Store, report: OnlineReport | Missing, expected: dict[int, float]) -> None:
    """Replace all predictions. `expected` is by player key."""
    keys, buckets = store.ranking_keys, defaultdict(list)
    for player, sessions in expected.items():
        buckets[_bucket(player)].append(player.to_bytes(_KEY_BYTES) + np.float32(sessions).astype("<f4").tobytes())
    fields = [part for bucket, values in buckets.items() for part in (bucket, b"".join(values))]
    commands = [("UNLINK", keys.expected), *split(["HSET", keys.expected], fields)]
    run(store.server, keys.expected, [*commands, ("SET", keys.regressors, report.model_dump_json())])


def read_online_report(store: Store) -> OnlineReport | Missing:
    stored = store.server.call("GET", store.ranking_keys.regressors)
    return _REPORT.validate_json(stored) if stored else NO_ROWS


def read_expected(store: Store, digest: bytes) -> float | None:
    player = key_of_digest(digest)
    bucket = store.server.call("HGET", store.ranking_keys.expected, _bucket(player)) or b""
    at = bucket.find(player.to_bytes(_KEY_BYTES))
    return None if at < 0 else round(float(np.frombuffer(bucket, "<f4", 1, at + _KEY_BYTES)[0]), 2)


def _bucket(player: int) -> int:
    """Return the first 12 of the key's 63 bits."""
    return player >> 51
