"""The Dockerfile without an engine, the Compose file, and the systemd unit."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from servers import AWS_VARIABLES, DEPLOY, Server, require, run

from harness import BUILD, PATIENCE, ROOT
from onnx_models import LIBRARY, assert_same, floats, mlp, plain_session, save

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def instruction(name):
    """Of the last stage."""
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.M)[-1]


class Container(Server):
    """The staged tree over a bare Debian, as the Dockerfile says to run it."""

    def __init__(self, folder, staged, *flags, **variables):
        self.user = instruction("USER")
        self._variables = {**dict(v.split("=") for v in instruction("ENV").split()), **variables}
        (volume,) = json.loads(instruction("VOLUME"))
        Path(f"{staged}/system{volume}").mkdir(parents=True, exist_ok=True)
        os.chown(staged / "volume", *map(int, self.user.split(":")))
        command = [
            *("unshare", "--mount", "--net", "--pid", "--fork"),
            *("env", "-i", *(f"{name}={value}" for name, value in self._variables.items())),
            *(sys.executable, ROOT / "tests/fleet/container_process.py"),
            *(os.environ["KERF_DEBIAN"], staged / "system", staged / "volume", volume, self.user),
            *json.loads(instruction("ENTRYPOINT")),
            *flags,
        ]
        super().__init__(folder, *command, ready=lambda: "event=listening" in self.log)
        self.pid = int(
            Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text()
        )

    def execute(self, *command):
        uid, gid = self.user.split(":")
        enter = [shutil.which("nsenter"), "-t", str(self.pid), "-m", "-n", "-p", "-r", "-w"]
        return subprocess.run(
            [*enter, "-S", uid, "-G", gid, *command],
            env=self._variables,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    if not os.path.isdir(os.environ.get("KERF_DEBIAN", "")):
        pytest.skip("there is no bare Debian: make test-fleet needs root and apt for that")
    folder = tmp_path_factory.mktemp("staged")
    run(DEPLOY / "container/stage", folder)
    return folder


def test_the_dockerfile_and_its_scripts_pass_their_linters():
    run("hadolint", "--failure-threshold=style", ROOT / "Dockerfile")
    run("shellcheck", *(DEPLOY / "container").iterdir())


def test_the_staged_tree_does_the_main_job_in_a_bare_debian(staged, tmp_path):
    assert not list((staged / "system").rglob("*.[ah]"))
    health_check = json.loads(instruction("HEALTHCHECK").split("CMD")[1])
    source, x = save(mlp(), staged / "volume/model.onnx"), floats(3, 40)
    worker = f"""import json, onnxruntime as ort
options = ort.SessionOptions(); options.register_custom_ops_library({str(LIBRARY)!r})
session = ort.InferenceSession({str(staged / "volume/thin.onnx")!r}, options)
print(json.dumps(session.run(None, {{"x": {x.tolist()}}})[0].tolist()))"""
    with Container(tmp_path, staged, "--insecure") as container:
        assert container.execute(*health_check).returncode == 0
        assert container.execute("id", "-u").stdout == "65532\n"
        assert "Read-only" in container.execute("touch", "/tmp/x").stderr
        files = ["/var/lib/kerf/model.onnx", "-o", "/var/lib/kerf/thin.onnx"]
        result = container.execute("kerf", "transform", *files, "--server", "127.0.0.1:7450")
        assert "3 of 3 ops offloaded" in result.stdout, result.stderr
        answer = run(
            *("nsenter", "-t", container.pid, "-n", sys.executable, "-c", worker),
            env={**os.environ, "KERF_SERVER": "127.0.0.1:7450"},
        )
        (expected,) = plain_session(source).run(None, {"x": x})
        assert abs(json.loads(answer) - expected).max() < 1e-3
        assert len(list((staged / "volume/kerf/artifacts").iterdir())) == 1
        # With no server in its network, the check must fail.
        assert (
            subprocess.run(["unshare", "--net", DEPLOY / "container/healthcheck"]).returncode == 1
        )
        os.kill(container.pid, signal.SIGTERM)
        assert container.process.wait(PATIENCE) == 0


def test_the_init_containers_link_a_model_by_its_name(staged, tmp_path):
    compose = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())
    (pod,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.S)
    commands = [
        [*compose["services"]["link"]["entrypoint"], "ranker"],
        yaml.safe_load(pod)["initContainers"][0]["command"],
    ]
    with Container(tmp_path, staged, "--insecure", KERF_SERVER="127.0.0.1:7450") as container:
        for seed, command in enumerate(commands, 1):
            save(mlp(seed), staged / "volume/model.onnx")
            files = ["/var/lib/kerf/model.onnx", "-o", "/var/lib/kerf/thin.onnx"]
            assert container.execute("kerf", "transform", *files, "--model-id", "ranker").stdout
            result = container.execute(*command)
            assert (result.returncode, result.stderr) == (0, "")
            linked, feeds = plain_session(staged / "volume/linked/model.onnx"), {"x": floats(3, 40)}
            assert_same(linked.run(None, feeds), plain_session(mlp(seed)).run(None, feeds))


def test_the_staged_tree_can_load_the_sdk_and_wants_tls(staged, tmp_path):
    with pytest.raises(AssertionError, match="give --tls-cert"):
        Container(tmp_path, staged)
    bucket = ["--remote-store", "s3://kerf", "--remote-endpoint", "http://127.0.0.1:9"]
    with pytest.raises(AssertionError, match=r"the bucket is unavailable.*connect"):
        Container(tmp_path, staged, "--insecure", *bucket, **AWS_VARIABLES)


def test_the_compose_file_is_valid_and_stays_on_this_machine():
    # This command only reads files.
    file = DEPLOY / "compose/compose.yaml"
    config = run("docker-compose", "-f", file, "--profile=link", "config", "--format=json")
    services = json.loads(config)["services"]
    mounts = [m for service in services.values() for m in service["volumes"] if m["type"] == "bind"]
    assert [Path(mount["source"]).is_file() for mount in mounts] == 5 * [True]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert services["kerfd"]["volumes"][0]["target"] == json.loads(instruction("VOLUME"))[0]


def test_the_systemd_unit_is_valid_and_its_command_serves(tmp_path):
    require("systemd-analyze")
    unit = (DEPLOY / "systemd/kerfd.service").read_text().replace("/usr/local", str(BUILD))
    (tmp_path / "kerfd.service").write_text(unit)
    shutil.copy(DEPLOY / "systemd/kerfd.socket", tmp_path)
    verify = ["systemd-analyze", "verify", tmp_path / "kerfd.service", tmp_path / "kerfd.socket"]
    assert "kerfd.s" not in run(*verify, stderr=subprocess.STDOUT)
    line = re.search(r"ExecStart=(.*)", unit).group(1).replace("$KERFD_FLAGS", "--http 127.0.0.1:0")
    command = shlex.split(re.sub("/run/kerf|/var/lib/kerf", str(tmp_path), line))
    with Server(tmp_path / "kerfd", *command, ready=(tmp_path / "kerfd.sock").exists):
        run(BUILD / "bin/kerf", "graphs", "--server", f"unix:{tmp_path}/kerfd.sock")
