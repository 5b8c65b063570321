"""Certificates for tests of TLS."""

import subprocess


def _openssl(*args):
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "2"]
    subprocess.run(
        ["openssl", "req", "-x509", *key, *map(str, args)], check=True, capture_output=True
    )


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self.certificate, self._key = folder / "ca.pem", folder / "ca.key"
        _openssl("-subj", f"/CN={folder.name}", "-out", self.certificate, "-keyout", self._key)

    def issue(self, name, hosts="IP:127.0.0.1,DNS:localhost"):
        """Returns the paths of a certificate and its key."""
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        extensions = ["-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:false"]
        signer = ["-CA", self.certificate, "-CAkey", self._key]
        _openssl("-subj", f"/CN={name}", "-out", certificate, "-keyout", key, *extensions, *signer)
        return certificate, key

    def server_flags(self, mutual=False, **options):
        certificate, key = self.issue("server", **options)
        clients = ["--tls-client-ca", self.certificate] if mutual else []
        return ["--tls-cert", certificate, "--tls-key", key, *clients]

    def client_variables(self):
        certificate, key = self.issue("client")
        paths = {"CA": self.certificate, "CERT": certificate, "KEY": key}
        return {f"KERF_TLS_{name}": str(path) for name, path in paths.items()}
