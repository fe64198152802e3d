"""A real S3 server (SeaweedFS) on loopback."""

import json
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.serving import wait_until

WEED_EXECUTABLE = shutil.which("weed") or shutil.which(
    "weed", path=Path(__file__).parents[2] / ".seaweedfs/bin"
)
BUCKET = "sledge"
_ACCESS_KEY, _SECRET_KEY = "test-access-key", "test-secret-key"


@contextmanager
def run_s3_server(directory):
    """Run SeaweedFS in `directory`, and yield environment variables that point boto3 only at it."""
    ports = _find_free_ports(
        [
            f"{component}.port{suffix}"
            for component in ("master", "volume", "filer", "s3")
            for suffix in ("", ".grpc")
        ]
    )
    credentials = [{"accessKey": _ACCESS_KEY, "secretKey": _SECRET_KEY}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (directory / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = ports | {
        "dir": ".",
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "filer.localSocket": "filer.sock",
        "s3": "true",
        "s3.config": "s3.json",
        "s3.ip.bind": "127.0.0.1",
        "s3.localSocket": "s3.sock",
        "s3.port.iceberg": 0,
    }
    endpoint = f"http://127.0.0.1:{ports['s3.port']}"
    command = [WEED_EXECUTABLE, "server", *(f"-{name}={value}" for name, value in options.items())]
    with (
        (directory / "log").open("w") as log,
        subprocess.Popen(command, cwd=directory, stdout=log, stderr=log) as server,
    ):
        try:
            _create_bucket(endpoint)
            yield {
                "AWS_ENDPOINT_URL": endpoint,
                "AWS_ACCESS_KEY_ID": _ACCESS_KEY,
                "AWS_SECRET_ACCESS_KEY": _SECRET_KEY,
                "AWS_DEFAULT_REGION": "us-east-1",
                "AWS_EC2_METADATA_DISABLED": "true",
                "NO_PROXY": "127.0.0.1",
                "no_proxy": "127.0.0.1",
            }
        finally:
            server.kill()


def _find_free_ports(names):
    """Return a distinct free loopback port for each of `names`."""
    with ExitStack() as stack:
        sockets = {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for name in names}
        return {name: listener.getsockname()[1] for name, listener in sockets.items()}


def _create_bucket(endpoint):
    """Create the test bucket, retrying until the server at `endpoint` has started."""
    client = boto3.session.Session(_ACCESS_KEY, _SECRET_KEY, region_name="us-east-1").client(
        "s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}, proxies={})
    )

    def try_create_bucket():
        with suppress(BotoCoreError, ClientError):
            return client.create_bucket(Bucket=BUCKET)

    wait_until(try_create_bucket)
