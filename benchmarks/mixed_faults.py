"""The long form of tests/faults/test_mixed.py: many seeds, each fault several times, and a killed broker too."""

import argparse
import tempfile
from pathlib import Path

from tests.faults.mixed import FAULTS, CalmRun, FaultyRun, assert_same_outcome
from tests.faults.story import Story
from tests.support.broker import Broker
from tests.support.processes import Redis


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(2, 12))
    parser.add_argument("--times", type=int, default=3, help="how often each run meets each fault, but the broker's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Broker((folder := Path(scratch)) / "kafka") as broker:
        with Redis(folder / "calm") as redis:
            story = Story(redis.url, folder)
            with CalmRun("calm", broker, redis, folder, story) as calm:
                wanted = list(calm.outcomes())
        faults = [*FAULTS * options.times, "restart_the_broker"]
        for seed in options.seeds:
            with (
                Redis(folder / f"redis{seed}", "--appendonly", "yes", "--auto-aof-rewrite-percentage", "0") as redis,
                FaultyRun(f"seed{seed}", broker, redis, folder, story, seed, faults) as run,
            ):
                try:
                    for found, outcome in zip(run.outcomes(), wanted, strict=True):
                        assert_same_outcome(found, outcome)
                except BaseException:
                    print(f"Seed {seed} failed after:", *run.injected, run.service.output, sep="\n")
                    raise
            print(f"Seed {seed}: the same state after each act, through {len(run.injected)} faults.", flush=True)


if __name__ == "__main__":
    main()
