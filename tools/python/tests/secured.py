"""A ledger that authenticates its callers, and a trust domain whose files are as SPIRE's helper writes them."""

import ipaddress
import ssl
import subprocess
import urllib.request
from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from counterfoil import Credentials
from services import LIMIT, PROGRAM, Ledger

PEM = serialization.Encoding.PEM
SERVICE = PROGRAM.with_name("counterfoil-ledger")
WORKLOADS = """
[[workload]]
id = "spiffe://example.org/outsider"
roles = ["writer"]

[[workload]]
id = "spiffe://example.org/*"
roles = ["writer"]
group = "billing"
"""


class Authority:
    def __init__(self, name="authority"):
        self._name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
        self._key = ec.generate_private_key(ec.SECP256R1())
        self.pem = self._sign(self._name, self._key, 3600, x509.BasicConstraints(ca=True, path_length=None))

    def issue(self, folder, name, seconds=3600):
        """Writes a new key and certificate for spiffe://example.org/NAME, over any that are there."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.UniformResourceIdentifier(f"spiffe://example.org/{name}")]
        if name == "ledger":
            names.append(x509.IPAddress(ipaddress.ip_address("127.0.0.1")))
        subject = x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, "SPIRE")])
        folder.mkdir(exist_ok=True)
        bundle, certificate, private = (folder / f"svid{part}.pem" for part in ("_bundle", "", "_key"))
        certificate.write_bytes(self._sign(subject, key, seconds, x509.SubjectAlternativeName(names)))
        private.write_bytes(key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        bundle.write_bytes(self.pem)
        return Credentials(tls_ca=bundle, tls_cert=certificate, tls_key=private)

    def _sign(self, subject, key, seconds, extension):
        now = datetime.now(timezone.utc)
        span = (now - timedelta(hours=1), now + timedelta(seconds=seconds))
        builder = x509.CertificateBuilder(self._name, subject, key.public_key(), x509.random_serial_number(), *span)
        return builder.add_extension(extension, critical=False).sign(self._key, hashes.SHA256()).public_bytes(PEM)


class SecuredLedger(Ledger):
    """It has no witness, and closes idle connections within two seconds. Reads and orders are those of an admin."""

    def __init__(self, folder, *, tls=True):
        self._folder, self._data = folder, folder / "data"
        self._run("init", self._data, "--origin", "example.org/ledger")
        self._admin = self.token("user-17", "--role", "admin", "--person", "user-17")
        (folder / "policy").write_text("quorum none\n")
        self._options = ["--policy", folder / "policy", "--stall-timeout", "1s"]
        self.authority = Authority()
        self.own = self.authority.issue(folder / "ledger", "ledger")
        if tls:
            (folder / "ledger.toml").write_text(WORKLOADS)
            self._options += ["--config", folder / "ledger.toml", "--tls-client-ca", self.own.tls_ca]
            self._options += ["--tls-cert", self.own.tls_cert, "--tls-key", self.own.tls_key]
        self.url = "http://127.0.0.1:0"
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.halt()

    def start(self):
        command = [SERVICE, "serve", self._data, "--listen", self.url.partition("://")[2], *self._options]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        line = self._process.stdout.readline()
        assert line.startswith("listening on "), "the ledger did not start"
        self.url = line.split()[-1]

    def token(self, name, *options):
        """By default, a writer's for every agent."""
        options = options or ("--role", "writer", "--agent", "*", "--group", "billing")
        return self._run("token", "create", self._data, "--name", name, *options)

    def revoke(self, name):
        self._run("token", "revoke", self._data, name)

    def workload(self, name, seconds=3600):
        return self.authority.issue(self._folder / name, name, seconds)

    def submitters(self, goal):
        entries = self.get(f"goals/{goal}/events", page_size=1000)["entries"]
        return {entry["submitter"] for entry in entries}

    def _run(self, *arguments):
        done = subprocess.run([SERVICE, *arguments], stdout=subprocess.PIPE, text=True, timeout=LIMIT, check=True)
        return done.stdout.strip()

    def _opener(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(self.own.tls_ca)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls))
        opener.addheaders = [("authorization", f"Bearer {self._admin}")]
        return opener
