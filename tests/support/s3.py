"""A real S3 server for the tests: SeaweedFS on loopback, which .ci/run installs from conda-forge."""

import json
import os
import shutil
import subprocess
import uuid
from pathlib import Path

import httpx
import pytest

from tests.support.broker import CACHE, free_port
from tests.support.needs import eventually, need

WRITER, READER = "writer", "reader"
"""Access keys. The second may only read and list."""
SECRET = "correct-horse-battery"
BUCKET = "studio"


class S3Server:
    """`start` after `stop` brings it back with the same ports and data."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.process = None
        self._weed = shutil.which("weed", path=os.pathsep.join([str(CACHE / "seaweedfs/bin"), os.environ["PATH"]]))
        need(self._weed, f"needs SeaweedFS: micromamba create -p {CACHE / 'seaweedfs'} -c conda-forge seaweedfs")
        self._ports = {}
        for name in (
            f"{part}.port{suffix}" for part in ("master", "volume", "filer", "s3") for suffix in ("", ".grpc")
        ):
            while (port := free_port()) in self._ports.values():
                pass
            self._ports[name] = port
        self.port = self._ports["s3.port"]
        self.endpoint = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        rights = {WRITER: ["Admin", "Read", "List", "Write"], READER: ["Read", "List"]}
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
            for key, actions in rights.items()
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": identities}))
        options = self._ports | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",  # It elects a leader much sooner than the default.
            "master.volumeSizeLimitMB": 256,
            "volume.max": 32,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.config": "s3.json",
            "s3.localSocket": "s3.sock",
            "s3.port.iceberg": 0,
        }
        with (self.folder / "output.log").open("ab") as output:
            self.process = subprocess.Popen(
                [self._weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self.folder,
                env={"PATH": os.environ["PATH"], "HOME": str(self.folder), "AWS_EC2_METADATA_DISABLED": "true"},
                stdout=output,
                stderr=output,
            )
        try:
            eventually(self._is_ready, "SeaweedFS to start")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.kill()
        self.process.wait()

    def environment(self, key=WRITER):
        """The variables that lead a process to this server, and nowhere else."""
        return {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            # Should a library ask for a machine's role all the same, it asks this server.
            "AWS_METADATA_ENDPOINT": self.endpoint,
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": self.endpoint,
        }

    def new_location(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:12]}"

    def _is_ready(self):
        assert self.process.poll() is None, (self.folder / "output.log").read_text()
        # Writing a file through the filer makes the bucket, and shows that a volume takes data.
        probe = f"http://127.0.0.1:{self._ports['filer.port']}/buckets/{BUCKET}/probe"
        try:
            with httpx.Client(trust_env=False) as client:
                return client.get(f"{self.endpoint}/status").is_success and client.put(probe, content=b"x").is_success
        except httpx.TransportError:
            return False


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An unused s3:// location. This process and those that it starts have the variables to reach it."""
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return s3_server.new_location()
