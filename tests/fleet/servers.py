"""What stands around kerfd in a fleet, as real processes on loopback."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import uuid

import boto3
import botocore.config
import botocore.exceptions
import pytest

from harness import PATIENCE, ROOT, Kerfd, wait_until

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/kerf"
AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": "tester",
    "AWS_SECRET_ACCESS_KEY": "not-a-real-secret",
    "AWS_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
# Below those that the system hands out, so that a server can have its port again after a restart.
_PORTS = iter(random.SystemRandom().sample(range(12_000, 32_000), 20_000))


def free_port():
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(program):
    if shutil.which(program) is None:
        pytest.skip(f"apt could not supply {program}, and it is not installed")


def run(*command, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
    result = subprocess.run(list(map(str, command)), text=True, timeout=PATIENCE, **options)
    assert result.returncode == 0, f"{result.stdout}{result.stderr}"
    return result.stdout


class Server:
    """A process group, which has ended when the block has."""

    def __init__(self, folder, *command, ready):
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / "log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, cwd=folder, start_new_session=True
            )
        try:
            wait_until(lambda: self.process.poll() is not None or ready())
            assert self.process.poll() is None, self.log[-4000:]
        except BaseException:
            self.kill()
            raise

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()


class SeaweedFS(Server):
    """An S3 server with one bucket."""

    bucket = "kerf"

    def __init__(self, folder):
        self.port = free_port()
        key, secret = AWS_VARIABLES["AWS_ACCESS_KEY_ID"], AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"]
        identity = {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}]}
        (folder / "s3.json").write_text(
            json.dumps({"identities": [{**identity, "actions": ["Admin"]}]})
        )
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            region_name="us-east-1",
            config=botocore.config.Config(proxies={}, retries={"total_max_attempts": 1}),
        )
        ports = [f"{role}.port" for role in ("master", "volume", "filer")]
        ports += [f"{role}.port.grpc" for role in ("master", "volume", "filer", "s3")]
        flags = {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 1000,
            "volume.max": 30,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
            **{name: free_port() for name in ports},
        }
        flags = [f"-{name}={value}" for name, value in flags.items()]
        super().__init__(folder, "weed", "server", *flags, ready=self._takes_writes)

    def _takes_writes(self):
        with contextlib.suppress(botocore.exceptions.ClientError):
            if accepts(self.port):
                if not self.client.list_buckets().get("Buckets"):
                    self.client.create_bucket(Bucket=self.bucket)
                return self.client.put_object(Bucket=self.bucket, Key="ready", Body=bytes(9999))
        return False


class Link(Server):
    """A way to the port `target` that a test can cut, by killing it."""

    def __init__(self, folder, port, target, *tls):
        script = ROOT / "tests/fleet/link_process.py"
        super().__init__(
            folder, sys.executable, script, port, target, *tls, ready=lambda: accepts(port)
        )


class Nginx(Server):
    """The proxy, with the configuration that is shipped. `edit` may change its text."""

    # Started by root, it would change to a user that may not exist.
    USER_FLAGS = () if os.geteuid() else ("-g", "user root;")

    def __init__(self, folder, replicas, edit=str):
        folder.mkdir()
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self._folder = folder
        (folder / "nginx.conf").write_text(edit((CHART / "files/nginx.conf").read_text()))
        (folder / "listen.conf").write_text(
            f"listen {self.address}; set $replicas grpc://replicas;"
        )
        self.rest = f"127.0.0.1:{free_port()}"
        shutil.copy(CHART / "files/rest.conf", folder)
        (folder / "rest-listen.conf").write_text(
            f"listen {self.rest}; set $replicas http://rest_replicas;"
        )
        self._list(replicas)
        command = ["nginx", "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
        super().__init__(folder, *command, *self.USER_FLAGS, ready=lambda: accepts(port))

    def reload(self, replicas):
        self._list(replicas)
        self.process.send_signal(signal.SIGHUP)

    def _list(self, replicas):
        # By default it would shun one that has restarted for ten seconds.
        for file, kind in [("replicas.conf", "address"), ("rest-replicas.conf", "rest")]:
            lines = [f"server {getattr(replica, kind)} fail_timeout=1s;\n" for replica in replicas]
            (self._folder / file).write_text("".join(lines))


class Fleet:
    """Replicas over one prefix of the bucket."""

    def __init__(self, s3, folder, servers):
        self.prefix = f"{uuid.uuid4().hex}/a b/"
        self.url = f"s3://{s3.bucket}/{self.prefix}"
        self._s3, self._folder, self._servers = s3, folder, servers

    def flags(self, port=None):
        endpoint = f"http://127.0.0.1:{port or self._s3.port}"
        return ["--remote-store", self.url, "--remote-endpoint", endpoint]

    def replica(self, *flags, port=None, **config):
        """One with an empty disk. It reaches the bucket through `port`."""
        listen = free_port()
        folder = self._folder / f"replica-{listen}"
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps({"sync_seconds": 1, **config}))
        flags = [*self.flags(port), "--config", folder / "config.json", *flags]
        return self._servers.enter_context(Kerfd(folder, *flags, listen=f"127.0.0.1:{listen}"))

    def link(self, port, *tls):
        return self._servers.enter_context(Link(self._folder / "link", port, self._s3.port, *tls))

    def chunking_gateway(self, port, losing_one_in=None):
        command = [sys.executable, ROOT / "tests/fleet/gateway_process.py", port, self._s3.port]
        command += [losing_one_in] if losing_one_in else []
        gateway = Server(self._folder / "gateway", *command, ready=lambda: accepts(port))
        return self._servers.enter_context(gateway)

    def proxy(self, replicas, **options):
        return self._servers.enter_context(Nginx(self._folder / "nginx", replicas, **options))

    def objects(self, kind=""):
        """By their keys within the layout's folder."""
        root = f"{self.prefix}v1/"
        pages = self._s3.client.get_paginator("list_objects_v2").paginate(
            Bucket=self._s3.bucket, Prefix=root + kind
        )
        return {o["Key"][len(root) :]: o for page in pages for o in page.get("Contents", [])}

    def read(self, key):
        return self._s3.client.get_object(**self._place(key))["Body"].read()

    def write(self, key, data):
        self._s3.client.put_object(**self._place(key), Body=data)

    def remove(self, key):
        self._s3.client.delete_object(**self._place(key))

    def _place(self, key):
        return {"Bucket": self._s3.bucket, "Key": f"{self.prefix}v1/{key}"}
