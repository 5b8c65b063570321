"""Help, mistakes, progress and Ctrl-C."""

import contextlib
import os
import pty
import re
import select
import shlex
import signal
import socket
import subprocess
import threading

import pytest

from harness import BUILD, PATIENCE, kerf, run_kerf, wait_until
from nets import FAULTY, RANKER
from onnx_models import mlp, parse, save

COMMANDS = [
    "link",
    "prune",
    "explain",
    "transform",
    "verify",
    "tune",
    "shapes",
    "convert",
    "models",
    "promote",
    "rollback",
    "graphs",
    "delete",
    "gc",
]
ERASE = "\r\x1b[K"


def test_help_lists_the_commands_and_version_is_the_projects():
    assert re.findall(r"^  ([a-z]+)  ", kerf("--help"), re.M) == COMMANDS
    assert re.fullmatch(r"kerf \d+\.\d+\.\d+\n", kerf("--version"))
    bare = run_kerf()
    assert (bare.returncode, bare.stdout, bare.stderr) == (2, "", kerf("--help"))


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_an_example_that_parses(command, tmp_path):
    example = re.search(r"Example:\n  kerf (.*)", kerf(command, "--help"))[1]
    words = shlex.split(example.replace("127.0.0.1:7450", f"unix:{tmp_path}/none"))
    assert words[0] == command
    assert run_kerf(*words, cwd=tmp_path).returncode == 1  # Its files and server are not there.


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("explian x.onnx", "unknown command 'explian'; did you mean 'explain'?"),
        ("frobnicate", "unknown command 'frobnicate'\n"),
        ("transform x.onnx --output y.onnx", "unknown flag '--output'; did you mean '--out'?"),
        ("explain x.onnx --max_batch=4", "did you mean '--max-batch'?"),
        ("explain x.onnx --max-batch-size 4", "did you mean '--max-batch'?"),
        ("explain x.onnx --jsno", "did you mean '--json'?"),
        ("explain x.onnx --offload wortwhile", "did you mean 'worthwhile'?"),
        ("explain x.onnx --input x=1:flaot32", "did you mean 'float32'?"),
        ("--server x graphs", "'--server' must come after the command"),
        ("explain x.onnx --\x1b[2J", r"unknown flag '--\x1B[2J'"),
    ],
)
def test_a_mistyped_word(words, message):
    result = run_kerf(*words.split())
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_mistyped_name(tmp_path, kerfd):
    model = save(mlp(), tmp_path / "model.onnx")
    kerf(
        "transform",
        model,
        "-o",
        tmp_path / "t.onnx",
        "--model-id",
        "ranker",
        "--server",
        kerfd.address,
    )
    for arguments, meant in [
        (["explain", *RANKER, "--input", "usr=32,64"], "user"),
        (["explain", *RANKER, "--block-op", "relu"], "Relu"),
        (["explain", model, "--input", "X=4,40"], "x"),
        (["delete", "rankr", "--server", kerfd.address], "ranker"),
    ]:
        assert f"did you mean '{meant}'?" in run_kerf(*arguments).stderr


def test_graphs_shows_what_sharing_saves(tmp_path, kerfd):
    model, where = save(mlp(), tmp_path / "model.onnx"), ["--server", kerfd.address]
    kerf("transform", model, "-o", tmp_path / "t.onnx", "--model-id", "a", *where)
    assert "Sharing" not in kerf("graphs", *where)
    kerf("transform", model, "-o", tmp_path / "t.onnx", "--model-id", "b", *where)
    assert re.search(r"\nSharing saves [\d.]+ KiB of memory\n$", kerf("graphs", *where))
    assert int(re.search(r'"shared_bytes": (\d+)', kerf("graphs", "--json", *where))[1]) >= 14000


@contextlib.contextmanager
def on_a_terminal(*args):
    """Yields the process, and a function that reads the screen until it has the given text."""
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm"}
    screen = bytearray()

    def read(text=None):
        with contextlib.suppress(OSError):  # The other end has closed.
            while text is None or text.encode() not in screen:
                assert select.select([ours], [], [], PATIENCE)[0]
                screen.extend(os.read(ours, 4096))
        return screen.decode()

    with subprocess.Popen([BUILD / "bin/kerf", *args], stderr=theirs, env=environment) as process:
        os.close(theirs)
        try:
            yield process, read
        finally:
            process.kill()
            os.close(ours)


@pytest.fixture
def slow(tmp_path, configured, monkeypatch):
    """A server, and a transform that it compiles for as long as the file `hold` exists."""
    (tmp_path / "hold").touch()
    monkeypatch.setenv("KERF_FAULT_HOLD", str(tmp_path / "hold"))
    server = configured(backends=[FAULTY])
    text = "g (float[1, 99] x) => (float[1, 99] y) { a = Add(x, w)  y = Tan(a) }"
    model = save(parse(text, weights={"w": (1, 99)}), tmp_path / "out/model.onnx")
    return server, [
        "transform",
        model,
        "-o",
        tmp_path / "out/thin.onnx",
        "--server",
        server.address,
    ]


def test_a_compile_shows_progress_and_then_erases_it(slow, tmp_path):
    with on_a_terminal(*slow[1]) as (process, read):
        assert "kerf: compiling (0 s)" in read("compiling (0 s)")
        (tmp_path / "hold").unlink()
        assert read().rpartition(ERASE)[2].startswith("kerf: kerfd at")
        assert process.wait(PATIENCE) == 0


def relay(listener, address, released):
    """Passes one connection on to `address`, but its second MiB only once `released` is set."""
    client, _ = listener.accept()
    server = socket.create_connection(address.split(":"))
    with client, server, contextlib.suppress(ConnectionError):
        sent = 0
        while True:
            source = select.select([client, server], [], [])[0][-1]
            if not (data := source.recv(1 << 16)):
                return
            (server if source is client else client).sendall(data)
            sent += len(data)
            if sent > 1 << 20:
                released.wait(PATIENCE)


def test_an_upload_shows_its_bytes(tmp_path, kerfd):
    text = "g (int64[1] x) => (float[1, 1024] y) { y = Gather(w, x) }"
    model = save(parse(text, weights={"w": (1024, 1024)}), tmp_path / "model.onnx")
    released = threading.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(
            target=relay, args=(listener, kerfd.address, released), daemon=True
        ).start()
        where = ["--server", f"127.0.0.1:{listener.getsockname()[1]}"]
        with on_a_terminal("transform", model, "-o", tmp_path / "t.onnx", *where) as (
            process,
            read,
        ):
            assert re.search(r"kerf: uploading, [\d.]+ MiB of 4.0 MiB", read("of 4.0 MiB"))
            released.set()
            assert "4.0 MiB new" in read()
            assert process.wait(PATIENCE) == 0


@pytest.fixture
def _in_the_foreground():
    """A shell's background job ignores SIGINT. Its children inherit that, but not a handler."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.usefixtures("_in_the_foreground")
def test_ctrl_c_during_a_compile(slow, tmp_path):
    server, arguments = slow
    (tmp_path / "out/thin.onnx").write_text("the last good model")
    with on_a_terminal(*arguments) as (process, read):
        read("compiling")
        process.send_signal(signal.SIGINT)
        assert process.wait(PATIENCE) == -signal.SIGINT
        assert read().endswith(ERASE)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["model.onnx", "thin.onnx"]
    assert (tmp_path / "out/thin.onnx").read_text() == "the last good model"
    wait_until(lambda: "CANCELLED" in server.log)


@pytest.mark.usefixtures("_in_the_foreground")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_verify_leaves_no_file_and_no_process(
    number, tmp_path, tmp_path_factory, monkeypatch
):
    scratch = tmp_path_factory.mktemp("t")
    monkeypatch.setenv("TMPDIR", str(scratch))
    stuck = tmp_path / "python"
    stuck.write_text(
        f"#!/bin/sh\nexec 9>{tmp_path}/lock\nflock 9\ntouch {tmp_path}/started\nsleep 100\n"
    )
    stuck.chmod(0o755)
    command = [BUILD / "bin/kerf", "verify", *RANKER, "--caffe2-python", stuck]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until((tmp_path / "started").exists)
        process.send_signal(number)
        assert (process.stderr.read(), process.wait(PATIENCE)) == ("", -number)
    assert list(scratch.iterdir()) == []
    assert subprocess.run(["flock", "--wait", "20", tmp_path / "lock", "true"]).returncode == 0


def test_a_transform_outlasts_a_restart_of_its_server(slow, tmp_path):
    server, arguments = slow
    with on_a_terminal(*arguments) as (process, read):
        read("compiling")
        server.kill()
        (tmp_path / "hold").unlink()
        server.start()
        assert process.wait(PATIENCE) == 0
    assert (tmp_path / "out/thin.onnx").exists()


def test_it_gives_up_on_a_server_that_stays_away(slow, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "0.3")
    server, arguments = slow
    with on_a_terminal(*arguments) as (process, read):
        read("compiling")
        server.kill()
        assert f"cannot reach kerfd at {server.address}" in read()
        assert process.wait(PATIENCE) == 1
