"""What the trainer's loops do when a query fails."""

import duckdb
import pytest

from schemas.errors import Unavailable
from service.bootstrap.roles import outlasting_failures


def test_a_query_that_finds_no_room_is_an_outage_and_is_not_tried_again_at_once():
    tries = []

    def step():
        tries.append(1)
        with duckdb.connect(config={"memory_limit": "1MB", "temp_directory": "", "threads": 1}) as db:
            db.execute("SELECT list(range) FROM range(10000000)")

    attempt = outlasting_failures(step)
    for _ in range(2):
        with pytest.raises(Unavailable, match="TMPDIR"):
            attempt()
    assert len(tries) == 1
