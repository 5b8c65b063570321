"""TLS, tokens and tenants."""

import base64
import hashlib
import json
import shutil
import subprocess

import pytest

from certificates import Authority
from harness import BUILD, PATIENCE, Kerfd, kerf, run_kerf, wait_until
from onnx_models import floats, mlp, thin_session, transform

ROWS = {"x": floats(3, 40)}


def setenv(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize("mutual", [False, True])
@pytest.mark.parametrize("listen", ["127.0.0.1:0", "localhost:0", "unix:"])
def test_tls_from_every_client(listen, mutual, tmp_path, monkeypatch):
    authority = Authority(tmp_path / "ca")
    variables = authority.client_variables()
    setenv(monkeypatch, variables if mutual else {"KERF_TLS_CA": variables["KERF_TLS_CA"]})
    listen += str(tmp_path / "socket") if listen == "unix:" else ""
    with Kerfd(tmp_path / "kerfd", *authority.server_flags(mutual), listen=listen) as server:
        transform(mlp(), tmp_path, server).check(ROWS, {"x": floats(100_000, 40)})


def test_no_program_tears_down_openssl_under_the_threads_of_grpc(tmp_path, monkeypatch):
    authority = Authority(tmp_path / "ca")
    setenv(monkeypatch, authority.client_variables())
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "tests/libopenssl_at_exit.so"))
    with Kerfd(tmp_path / "kerfd", *authority.server_flags(mutual=True)) as server:
        command = run_kerf("graphs", "--server", server.address)
        assert (command.returncode, server.stop()) == (0, 0)
    verdicts = [text.splitlines()[-1] for text in (command.stderr, server.log)]
    assert verdicts == ["OpenSSL outlives the program"] * 2


def test_each_side_refuses_a_peer_that_it_cannot_trust(tmp_path, monkeypatch):
    monkeypatch.setenv("KERF_TIMEOUT", "0.5")
    ours, theirs = Authority(tmp_path / "ours"), Authority(tmp_path / "theirs")
    good, foreign = ours.client_variables(), theirs.client_variables()
    setenv(monkeypatch, good)
    with Kerfd(tmp_path / "kerfd", *ours.server_flags(mutual=True)) as server:
        thin = transform(mlp(), tmp_path, server)
        for change, message in [
            ({"KERF_TLS_CA": foreign["KERF_TLS_CA"]}, "the server's certificate is not trusted"),
            ({**foreign, "KERF_TLS_CA": good["KERF_TLS_CA"]}, "cannot reach kerfd"),
            ({"KERF_TLS_CERT": "", "KERF_TLS_KEY": ""}, "cannot reach kerfd"),
            (dict.fromkeys(good, ""), "check KERF_SERVER and the KERF_TLS variables"),
            ({"KERF_TLS_KEY": ""}, "KERF_TLS_CERT and KERF_TLS_KEY need each other"),
            ({"KERF_TLS_CA": str(tmp_path / "missing")}, "KERF_TLS_CA, '.*missing'"),
        ]:
            setenv(monkeypatch, {**good, **change})
            with pytest.raises(Exception, match=message):
                thin.session()
            assert run_kerf("graphs", "--server", server.address).returncode == 1
    setenv(monkeypatch, good)
    with Kerfd(tmp_path / "misnamed", *ours.server_flags(hosts="DNS:other.test")) as server:
        with pytest.raises(Exception, match="IP address mismatch"):
            thin_session(thin.path, server)
        assert run_kerf("graphs", "--server", server.address).returncode == 1


def test_certificates_are_reloaded_when_they_change(tmp_path, monkeypatch):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    variables = old.client_variables()
    setenv(monkeypatch, variables)
    with Kerfd(tmp_path / "kerfd", *old.server_flags(mutual=True)) as server:
        thin = transform(mlp(), tmp_path, server)
        session = thin.session()
        renewed = new.client_variables()
        new.server_flags()
        shutil.copytree(tmp_path / "new", tmp_path / "old", dirs_exist_ok=True)
        setenv(monkeypatch, renewed)
        wait_until(lambda: run_kerf("graphs", "--server", server.address).returncode == 0)
        thin.check(ROWS)
        # The session that was open reads its files again when it has to connect again.
        server.kill()
        server.start()
        session.run(None, ROWS)


def token(tenant, rights):
    return f"secret-{tenant}-{rights}-0123456789"


def write_tokens(path, tenants):
    entries = [
        {"token": token(tenant, rights), "tenant": f"../{tenant}", "rights": rights}
        for tenant in tenants
        for rights in ("run", "transform", "admin")
    ]
    path.write_text(json.dumps({"tokens": entries}))
    return path


@pytest.fixture
def guarded(tmp_path):
    with Kerfd(
        tmp_path / "kerfd", "--tokens", write_tokens(tmp_path / "tokens.json", "ab")
    ) as server:
        yield server
        assert "secret" not in server.log + server.get("/metrics")


@pytest.fixture
def become(monkeypatch):
    return lambda *who: monkeypatch.setenv("KERF_TOKEN", token(*who) + "\n" if who else "")


def call(server, who, method, request):
    header = ["-H", f"authorization: Bearer {token(*who)}"]
    result = server.grpcurl(method, request=request, flags=header)
    return result.stdout + result.stderr


def test_each_call_needs_its_right(guarded, become, tmp_path):
    become("a", "transform")
    thin = transform(mlp(), tmp_path, guarded, "--model-id", "m")
    again = ("transform", thin.source, "-o", tmp_path / "again.onnx")
    for who, command, message in [
        ((), ("graphs",), "needs a bearer token"),
        (("c", "admin"), ("graphs",), "does not know this token"),
        (("a", "run"), again, "needs the transform right"),
        (("a", "transform"), ("delete", "m"), "needs the admin right"),
        (("a", "transform"), ("gc",), "needs the admin right"),
    ]:
        become(*who)
        assert message in run_kerf(*command, "--server", guarded.address).stderr
    become()
    with pytest.raises(Exception, match="needs a bearer token"):
        thin.session()
    assert "SERVING" in guarded.grpcurl("grpc.health.v1.Health/Check").stdout
    become("a", "run")
    thin.check(ROWS)
    become("a", "admin")
    kerf("delete", "m", "--server", guarded.address)


def test_a_tenant_gets_nothing_of_anothers(guarded, become, tmp_path):
    become("a", "transform")
    thin = transform(mlp(), tmp_path, guarded, "--model-id", "m")
    digests = thin.report["held_sha256"]
    become("b", "admin")
    assert guarded.graphs() == []
    assert "is not known" in run_kerf("delete", "m", "--server", guarded.address).stderr
    with pytest.raises(Exception, match="the store lacks weight"):
        thin.session()
    who = ("b", "admin")
    missing = call(guarded, who, "kerf.v1.CompilerService/FindMissingWeights", {"sha256": digests})
    assert json.loads(missing)["sha256"] == digests
    assert "NotFound" in call(
        guarded, who, "inference.GRPCInferenceService/ModelMetadata", {"name": "m:0"}
    )
    transform(mlp(), tmp_path, guarded, "--model-id", "m").check(ROWS)
    assert guarded.compiles == 2
    kerf("delete", "m", "--server", guarded.address)
    guarded.kill()
    guarded.start()
    become("a", "run")
    thin.check(ROWS)
    assert sorted(path.name for path in guarded.store.parent.iterdir()) == ["log", "store"]


def test_the_run_right_adds_no_partition_and_no_stray_weight(guarded, become, transform):
    unregistered = transform(mlp())
    become("a", "run")
    with pytest.raises(Exception, match="is not registered, and the token has only the run right"):
        thin_session(unregistered.path, guarded)
    piece = {
        "sha256": hashlib.sha256(b"x").hexdigest(),
        "size": 1,
        "data": base64.b64encode(b"x").decode(),
    }
    assert "PermissionDenied" in call(
        guarded, ("a", "run"), "kerf.v1.CompilerService/UploadWeights", piece
    )


def test_tokens_are_reloaded_and_a_broken_file_changes_nothing(guarded, become, tmp_path):
    def admitted(tenant):
        become(tenant, "run")
        return run_kerf("graphs", "--server", guarded.address).returncode == 0

    write_tokens(tmp_path / "tokens.json", "bc")
    wait_until(lambda: admitted("c"))
    assert not admitted("a")
    (tmp_path / "tokens.json").write_text('{"tokens": [{"token": "secret-and-cut-sh')
    wait_until(lambda: "must be valid JSON" in guarded.log)
    assert admitted("c")


def test_kerfd_does_not_start_unprotected_or_with_broken_secrets(tmp_path):
    (tmp_path / "bad").write_text(
        '{"tokens": [{"token": "secret", "tenant": "a", "rights": "run"}]}'
    )
    certificate, _ = Authority(tmp_path / "ca").issue("server")
    for flags, message in [
        (["--http", "0.0.0.0:0"], "give --tls-cert and --tls-key, or --insecure"),
        (["--tokens", tmp_path / "bad"], "entry 0: its token must be 16 or more"),
        (["--tls-cert", certificate, "--tls-key", tmp_path / "bad"], "TLS files are not usable"),
        (["--tls-cert", certificate, "--tls-key", tmp_path / "missing"], "No such file"),
    ]:
        http = [] if "--http" in flags else ["--http", "127.0.0.1:0"]
        command = [BUILD / "bin/kerfd", "--listen", "127.0.0.1:0", *http, *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr
        assert '"secret"' not in result.stderr
