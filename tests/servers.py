"""Object stores on loopback, for tests and benchmarks.

with start_minio(folder) as server:
    bucket = server.new_bucket()
    tql.create(bucket.url, storage_options=bucket.options)
"""

import base64
import contextlib
import http.client
import importlib.util
import os
import shutil
import socket
import subprocess
import sys
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

# Where `make servers` puts them. Programs on the PATH serve as well.
INSTALLED = Path(__file__).resolve().parent.parent / ".venv" / "servers"

BUCKET = "tql-tests"
USER, PASSWORD = "dummy-user", "dummy-password"
ACCOUNT, ACCOUNT_KEY = "dummyaccount", base64.b64encode(b"dummy-account-key").decode()

# With these, an SDK that lacks credentials does not ask a cloud's metadata service for them.
OFFLINE = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}


class NotInstalled(Exception):
    """The server's program is not on this machine."""


@dataclass
class Server:
    scheme: str
    options: dict
    client: object = None  # the store's own SDK, to look behind the provider

    def new_bucket(self):
        return Bucket(f"{self.scheme}://{BUCKET}/{uuid.uuid4().hex}", dict(self.options), self)


@dataclass
class Bucket:
    """An empty place for one dataset."""

    url: str
    options: dict
    server: Server = field(repr=False)


def start_s3(folder):
    """MinIO, or moto where there is no MinIO."""
    return start_minio(folder) if _find("minio", "minio/bin") else start_moto(folder)


@contextlib.contextmanager
def start_minio(folder):
    program = _find("minio", "minio/bin") or _absent("MinIO")
    settings = {"ROOT_USER": USER, "ROOT_PASSWORD": PASSWORD, "BROWSER": "off", "UPDATE": "off"}
    environment = {f"MINIO_{name}": value for name, value in settings.items()}
    command = [program, "server", "data", "--certs-dir", "certs", "--address", "127.0.0.1:{port}"]
    with _running(command, folder, environment, "/minio/health/cluster") as endpoint:
        yield _s3_server(endpoint)


@contextlib.contextmanager
def start_moto(folder):
    if not importlib.util.find_spec("moto"):
        _absent("MinIO or moto")
    with _running([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", "{port}"], folder) as endpoint:
        yield _s3_server(endpoint)


@contextlib.contextmanager
def start_azurite(folder):
    program = _find("azurite-blob", "azurite/node_modules/.bin") or _absent("Azurite")
    from azure.storage.blob import ContainerClient

    command = [program, "--blobHost", "127.0.0.1", "--blobPort", "{port}", "--silent"]
    command += ["--inMemoryPersistence", "--skipApiVersionCheck", "--disableTelemetry"]
    with _running(command, folder, {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}) as endpoint:
        credential = {"account_name": ACCOUNT, "account_key": ACCOUNT_KEY}
        client = ContainerClient(f"{endpoint}/{ACCOUNT}", BUCKET, credential)
        client.create_container()
        yield Server("az", {"endpoint_url": f"{endpoint}/{ACCOUNT}", **credential}, client)


@contextlib.contextmanager
def start_gcs_emulator(folder):
    if not importlib.util.find_spec("gcp_storage_emulator"):
        _absent("The GCS emulator")
    command = [sys.executable, "-m", "gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", "{port}"]
    with _running([*command, "--in-memory", "--default-bucket", BUCKET, "--quiet"], folder) as endpoint:
        # The emulator ignores preconditions.
        yield Server("gs", {"endpoint_url": endpoint, "access_token": "dummy-token", "single_writer": True})


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def _s3_server(endpoint):
    import boto3

    keys = {"aws_access_key_id": USER, "aws_secret_access_key": PASSWORD}
    client = boto3.Session(**keys, region_name="us-east-1").client("s3", endpoint_url=endpoint)
    client.create_bucket(Bucket=BUCKET)
    return Server("s3", {"endpoint_url": endpoint, "region": "us-east-1", **keys}, client)


def _find(name, folder):
    return shutil.which(name, path=INSTALLED / folder) or shutil.which(name)


def _absent(name):
    raise NotInstalled(f"{name} is not installed; `make servers` installs it")


@contextlib.contextmanager
def _running(command, folder, environment=None, health_path="/"):
    """Runs a server on a free port, and yields its URL once it answers."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    environment = os.environ | OFFLINE | (environment or {})
    for _ in range(3):  # another process may take the port before the server does
        port = free_port()
        arguments = [each.replace("{port}", str(port)) for each in command]
        with open(folder / "server.log", "wb") as log:
            process = subprocess.Popen(arguments, cwd=folder, env=environment, stdout=log, stderr=log)
        try:
            if _answers(process, port, health_path):
                yield f"http://127.0.0.1:{port}"
                return
        finally:
            process.kill()
            process.wait()
    raise RuntimeError(f"{command[0]} did not start:\n{(folder / 'server.log').read_text()}")


def _answers(process, port, path):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(connection):
            connection.request("GET", path)
            if connection.getresponse().status != 503:
                return True
        time.sleep(0.05)
    return False
