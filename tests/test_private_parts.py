"""Two libraries are used beyond what they promise, each in one module.

When an upgrade changes a digest, read that change against the module, run its tests, and then update the digest.
"""

import ast
import hashlib
import inspect
import pkgutil

import pytest

from tests.support.needs import ROOT

KAFKA, UVICORN = "consumers/log/kafka/clients.py", "service/server/protocol.py"
DIGESTS = {
    KAFKA: {
        "kafka:KafkaAdminClient.__init__": "a6d584dd9f5f",
        "kafka:KafkaAdminClient._async_list_partition_offsets": "4f056f266f6c",
        "kafka:KafkaConsumer": "ae3ba9f47d58",
        "kafka:KafkaProducer": "bdf3720363f1",
        "kafka.consumer.fetcher:Fetcher": "902de6212b7e",
        "kafka.coordinator.base:BaseCoordinator": "c352b801f5e7",
        "kafka.coordinator.consumer:ConsumerCoordinator": "2f2e7442551b",
        "kafka.net.compat:KafkaNetClient": "0d4ff338c27c",
        "kafka.net.connection:KafkaConnection": "99ab0210d3da",
        "kafka.net.manager:KafkaConnectionManager": "9166ab87aeaa",
        "kafka.net.transport": "5ba9defd418f",
        "kafka.producer.sender:Sender": "b08a1aba3bb7",
        "kafka.record.memory_records:MemoryRecords": "7d13ee2c9469",
    },
    UVICORN: {
        "uvicorn.protocols.http.httptools_impl:HttpToolsProtocol": "94a148c66b4a",
        "uvicorn:Server.main_loop": "afccb353a119",
        "uvicorn:Server.shutdown": "287fcc765b4f",
        "uvicorn:Server.startup": "2aa1d70a244b",
        "uvicorn:Server.on_tick": "d9e7ab302991",
    },
}
PUBLIC = {"kafka", "kafka.admin", "kafka.errors", "kafka.record.util", "uvicorn"}


@pytest.mark.parametrize(("user", "part"), [(user, part) for user, parts in DIGESTS.items() for part in parts])
def test_the_private_parts_are_those_that_we_read(user, part):
    digest = hashlib.sha256(inspect.getsource(pkgutil.resolve_name(part)).encode()).hexdigest()[:12]
    assert digest == DIGESTS[user][part], f"{part} has changed, and {user} relies on its insides"


def reaches_inside(source):
    nodes = list(ast.walk(ast.parse(source)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {each.name for node in nodes if isinstance(node, ast.Import) for each in node.names}
    theirs = {module for module in modules if module.partition(".")[0] in ("kafka", "uvicorn")}
    private = [
        node
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr[0] == "_" != node.attr[1] and ast.unparse(node.value) != "self"
    ]
    return bool(theirs - PUBLIC or (theirs and private))


def test_no_other_module_reaches_inside_them():
    paths = [path for package in ("schemas", "consumers", "service") for path in (ROOT / package).rglob("*.py")]
    assert {path.relative_to(ROOT).as_posix() for path in paths if reaches_inside(path.read_text())} == set(DIGESTS)
