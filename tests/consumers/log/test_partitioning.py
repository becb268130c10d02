import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner.default import murmur2

from consumers.log import partitioning
from consumers.log.partitioning import digest, owning_shard
from tests.support.needs import ROOT


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(max_size=70), st.integers(1, 1000))
def test_home_is_where_kafka_python_puts_the_key(player_id, shards):
    assert owning_shard(player_id, shards) == (murmur2(player_id.encode()) & 0x7FFFFFFF) % shards


def test_digests_never_change():
    # From `printf 'pé1' | b2sum -l 96`.
    assert digest("pé1").hex() == "692d00a10b72ad8f0abc902f"


def test_the_embedded_log_does_not_load_kafka():
    code = "import sys, consumers.log.embedded; sys.exit('kafka' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@given(st.lists(st.text(st.characters(codec="utf-8"), max_size=40)))
def test_many_addresses_at_once_equal_each_by_itself(player_ids):
    assert partitioning.addresses(player_ids) == [partitioning.address(each) for each in player_ids]
