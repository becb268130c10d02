"""A store of release 1.1 is upgraded on the servers that a large studio runs."""

from types import SimpleNamespace

from redis import RedisCluster

from tests.formats.old_stores import RECOMPUTED, OldKafkaStore, assert_holds_as_corrected


def test_a_store_on_redis_cluster_is_upgraded_into_an_archive_on_s3(nodes, s3, serve, game_name, tmp_path):
    with RedisCluster.from_url(nodes[0].url, protocol=2) as client:
        cluster = SimpleNamespace(url=nodes[0].url, client=client)
        store = OldKafkaStore(tmp_path / "store", game_name, cluster).lose_start()
    assert sum(bool(node.client.dbsize()) for node in nodes) > 1

    service = serve("--role", "api", "--redis", cluster.url, "--archive", s3, cwd=store.folder)
    for path, frozen in store.answers.items():
        but = RECOMPUTED | {"name"} if path == "/v1/status" else RECOMPUTED
        assert_holds_as_corrected(service.read(path), frozen, path, but)
    assert not [key for node in nodes for key in node.client.keys(f"om:{game_name}:{{s}}:*")]
    assert not list(store.folder.rglob("*.parquet"))
