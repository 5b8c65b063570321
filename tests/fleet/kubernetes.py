"""A real API server, and a stand-in for the nodes that it lacks."""

import json
import os
import random
import re
import socket
import ssl
import sys
import urllib.error
import urllib.request
import uuid

from servers import Nginx, Server, accepts, free_port, run

from certificates import Authority
from harness import BUILD, PATIENCE, ROOT, http_get

OPERATOR = "monitoring.coreos.com"


class ApiServer(Server):
    def __init__(self, folder, etcd):
        folder.mkdir()
        authority, self._token = Authority(folder / "ca"), uuid.uuid4().hex
        certificate, key = authority.issue("api")
        (folder / "tokens").write_text(f"{self._token},admin,1,system:masters\n")
        port = free_port()
        self._url = f"https://127.0.0.1:{port}"
        trust = urllib.request.HTTPSHandler(
            context=ssl.create_default_context(cafile=authority.certificate)
        )
        self._opener = urllib.request.build_opener(trust, urllib.request.ProxyHandler({}))
        self._helm_flags = [
            *("--kubeconfig", os.devnull, "--kube-apiserver", self._url),
            *("--kube-token", self._token, "--kube-ca-file", authority.certificate),
        ]
        flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": port,
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": "tokens",
            "service-account-issuer": self._url,
            "service-account-key-file": certificate,
            "service-account-signing-key-file": key,
            "service-cluster-ip-range": "10.0.0.0/24",
            # No controller is there to give a namespace its default account.
            "disable-admission-plugins": "ServiceAccount",
        }
        super().__init__(
            folder,
            "kube-apiserver",
            *(f"--{name}={value}" for name, value in flags.items()),
            ready=lambda: accepts(port) and self.send("/readyz")[0] == 200,
        )

    def send(self, path, body=None):
        """Returns the status and the text."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        data = body and json.dumps(body).encode()
        try:
            request = urllib.request.Request(self._url + path, data, headers)
            with self._opener.open(request, timeout=PATIENCE) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def create(self, path, body, dry=False):
        status, text = self.send(f"{path}?fieldValidation=Strict{dry * '&dryRun=All'}", body)
        assert status == 201, text

    def define(self, kind):
        """One of the Prometheus Operator's kinds, without its schema."""
        plural = f"{kind.lower()}s"
        schema = {
            "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        }
        spec = {
            "group": OPERATOR,
            "names": {"kind": kind, "plural": plural},
            "scope": "Namespaced",
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        }
        self.create(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
            {"metadata": {"name": f"{plural}.{OPERATOR}"}, "spec": spec},
        )

    def helm(self, *args):
        return run("helm", *args, *self._helm_flags)


class Etcd(Server):
    def __init__(self, folder):
        port, peers = free_port(), f"http://127.0.0.1:{free_port()}"
        self.url = f"http://127.0.0.1:{port}"
        super().__init__(
            folder,
            *("etcd", "--listen-client-urls", self.url, "--advertise-client-urls", self.url),
            *("--listen-peer-urls", peers, "--initial-advertise-peer-urls", peers),
            *("--initial-cluster", f"default={peers}"),
            ready=lambda: accepts(port),
        )


class Dns(Server):
    def __init__(self, folder):
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        self._folder = folder
        script = ROOT / "tests/fleet/dns_process.py"
        super().__init__(folder, sys.executable, script, port, ready=lambda: "ready" in self.log)

    def point(self, name, address):
        (self._folder / "new").write_text(address)
        (self._folder / "new").replace(self._folder / name)


class Pod(Server):
    """A pod's first container as a process, with its volumes in `folder` and a loopback address.

    `files` has the contents of the config maps and the secrets, by their names.
    """

    def __init__(self, folder, spec, files, ip=None):
        self.ip = ip or self.new_ip()
        self.address = f"{self.ip}:7450"
        self._container = spec["containers"][0]
        command = self.prepare(folder, spec, files, self.ip)
        super().__init__(folder, *command, ready=lambda: self.passes("readinessProbe"))

    @staticmethod
    def new_ip():
        return "127." + ".".join(str(random.SystemRandom().randint(1, 254)) for _ in range(3))

    @staticmethod
    def prepare(folder, spec, files, ip):
        """Writes the volumes, and returns the command."""
        container = spec["containers"][0]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        paths = re.compile("|".join(mounts.values()))

        def localize(text):
            return paths.sub(lambda path: f"{folder}{path.group()}", text).replace("0.0.0.0", ip)

        for volume in spec["volumes"]:
            source = volume.get("configMap", {}).get("name") or volume.get("secret", {}).get(
                "secretName"
            )
            (place := folder / mounts[volume["name"]][1:]).mkdir(parents=True, exist_ok=True)
            for name, text in files[source].items() if source else []:
                (place / name).write_text(localize(text))
        variables = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
        for source in container.get("envFrom", []):
            variables.update(files[source["secretRef"]["name"]])
        variables.update({v["name"]: localize(v["value"]) for v in container.get("env", [])})
        command = [localize(word) for word in container["command"] + container.get("args", [])]
        if command[0] == "nginx":
            command += Nginx.USER_FLAGS
        return ["env", "-i", *(f"{name}={value}" for name, value in variables.items()), *command]

    def passes(self, name):
        probe = self._container[name]
        action = probe.get("httpGet") or probe["tcpSocket"]
        (port,) = (
            p["containerPort"] for p in self._container["ports"] if p["name"] == action["port"]
        )
        try:
            if "path" in action:
                http_get(f"http://{self.ip}:{port}{action['path']}")
            socket.create_connection((self.ip, port)).close()
        except OSError:
            return False
        return True

    def metric(self, name):
        text = http_get(f"http://{self.ip}:7451/metrics")
        return float(re.search(rf"^{re.escape(name)} (\S+)$", text, re.M).group(1))
