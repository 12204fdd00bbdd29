"""The witness against the `cryptography` package. Every byte here is built from the C2SP specifications."""

import base64
import contextlib
import hashlib
import struct
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass

import pytest
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, mldsa, padding, rsa

from services import LIMIT, PROGRAM

WITNESS = PROGRAM.with_name("counterfoil-witness")
ORIGIN = "log.example/2026"
ROOT = hashlib.sha256(b"\0first").digest()
_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def b64(data):
    return base64.b64encode(data).decode()


def sha256(data):
    return hashlib.sha256(data).digest()


def checkpoint(origin=ORIGIN, size=1, root=ROOT):
    return f"{origin}\n{size}\n{b64(root)}\n"


def subtree_message(name, timestamp, text):
    origin, size, root = text.split("\n")[:3]
    name, origin = (bytes([len(field)]) + field for field in (name.encode(), origin.encode()))
    head = struct.pack(">QQ", 0, int(size)) + base64.b64decode(root)
    return b"subtree/v1\n\0" + name + struct.pack(">Q", timestamp) + origin + head


def usual_id(name, kind, material):
    return sha256(name.encode() + b"\n" + bytes([kind]) + material)[:4]


def spki(key):
    return key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)


@dataclass
class Key:
    name: str
    kind: int
    material: bytes
    id: bytes
    sign: Callable[[str], bytes]

    @property
    def vkey(self):
        return f"{self.name}+{self.id.hex()}+{b64(bytes([self.kind]) + self.material)}"

    def line(self, text):
        return f"— {self.name} {b64(self.id + self.sign(text))}\n"


def ed25519_key(name=ORIGIN):
    key = ed25519.Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    return Key(name, 1, public, usual_id(name, 1, public), lambda text: key.sign(text.encode()))


def ecdsa_key(curve, name=ORIGIN):
    key = ec.generate_private_key(curve)
    return Key(name, 2, spki(key), sha256(spki(key))[:4], lambda it: key.sign(it.encode(), ec.ECDSA(hashes.SHA256())))


def ct_key(key):
    def sign(text):
        _, size, root = text.split("\n")[:3]
        milliseconds = int(time.time() * 1000)
        head = struct.pack(">BBQQ", 0, 1, milliseconds, int(size)) + base64.b64decode(root)
        if isinstance(key, rsa.RSAPrivateKey):
            algorithm, signature = 1, key.sign(head, padding.PKCS1v15(), hashes.SHA256())
        else:
            algorithm, signature = 3, key.sign(head, ec.ECDSA(hashes.SHA256()))
        return struct.pack(">QBBH", milliseconds, 4, algorithm, len(signature)) + signature

    return Key(ORIGIN, 5, spki(key), usual_id(ORIGIN, 5, sha256(spki(key))), sign)


def ml_dsa_key(name=ORIGIN, timestamp=1_700_000_000):
    key = mldsa.MLDSA44PrivateKey.generate()
    public = key.public_key().public_bytes_raw()

    def sign(text):
        return struct.pack(">Q", timestamp) + key.sign(subtree_message(name, timestamp, text))

    return Key(name, 6, public, usual_id(name, 6, public), sign)


LOGS = {
    "Ed25519": ed25519_key,
    "ECDSA P-256": lambda: ecdsa_key(ec.SECP256R1()),
    "ECDSA P-384": lambda: ecdsa_key(ec.SECP384R1()),
    "ECDSA P-521": lambda: ecdsa_key(ec.SECP521R1()),
    "CT with ECDSA": lambda: ct_key(ec.generate_private_key(ec.SECP256R1())),
    "CT with RSA": lambda: ct_key(rsa.generate_private_key(65537, 2048)),
    "ML-DSA-44": ml_dsa_key,
    "ML-DSA-44 with no time": lambda: ml_dsa_key(timestamp=0),
}


def run(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=LIMIT, check=False)


@dataclass
class Witness:
    url: str
    vkey: str

    def ask(self, route, body=None):
        try:
            with _http.open(f"{self.url}/{route}", body and body.encode(), LIMIT) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def add(self, text, line, old=0, proof=""):
        return self.ask("add-checkpoint", f"old {old}\n{proof}\n{text}\n{line}")


@contextlib.contextmanager
def following(folder, log, key_type="ml-dsa-44"):
    keys = run(WITNESS, "init", folder / "witness", "--name", "witness.example", "--key-type", key_type).stdout
    command = [WITNESS, "serve", folder / "witness", "--listen", "127.0.0.1:0", "--log", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Witness(process.stdout.readline().split()[-1], keys.split()[0])
        finally:
            process.kill()


def verify_cosignature(vkey, text, line):
    name, key_id, encoded = vkey.split("+", 2)
    typed, signed = base64.b64decode(encoded), base64.b64decode(line.removeprefix(f"— {name} ").strip(), validate=True)
    assert typed[0] == 6 and signed[:4] == bytes.fromhex(key_id) == usual_id(name, 6, typed[1:])
    (timestamp,) = struct.unpack(">Q", signed[4:12])
    assert abs(timestamp - time.time()) < 300
    mldsa.MLDSA44PublicKey.from_public_bytes(typed[1:]).verify(signed[12:], subtree_message(name, timestamp, text))


@pytest.mark.parametrize("kind", LOGS)
def test_the_witness_follows_a_log_of_each_key_type_and_its_ml_dsa_cosignatures_verify(tmp_path, kind):
    log, first, leaf = LOGS[kind](), checkpoint(), sha256(b"\0second")
    second = checkpoint(size=2, root=sha256(b"\1" + ROOT + leaf))
    with following(tmp_path, log.vkey) as witness:
        assert witness.add(first, log.line(second))[0] == 403
        impostor = LOGS[kind]()
        impostor.id = log.id
        assert witness.add(first, impostor.line(first))[0] == 403
        for length in (1, 8, 11, 63):
            assert witness.add(first, f"— {ORIGIN} {b64(log.id + log.sign(first)[:length])}\n")[0] == 403

        status, line = witness.add(first, log.line(first))
        assert status == 200, line
        verify_cosignature(witness.vkey, first, line)
        with pytest.raises(InvalidSignature):
            verify_cosignature(witness.vkey, second, line)
        signed = log.line(second)
        status, line = witness.add(second, signed, old=1, proof=f"{b64(leaf)}\n")
        verify_cosignature(witness.vkey, second, line)
        assert witness.ask(f"{sha256(ORIGIN.encode()).hex()}/checkpoint") == (200, f"{second}\n{signed}{line}")


def test_an_origin_need_not_be_the_name_of_its_key(tmp_path):
    log, origin = ecdsa_key(ec.SECP256R1(), "log.example"), "log.example - 1193"
    with following(tmp_path, f"{log.vkey} {origin}") as witness:
        text, other = checkpoint(origin) + "Timestamp: 1\n", checkpoint("log.example")
        verify_cosignature(witness.vkey, text, witness.add(text, log.line(text))[1])
        assert witness.add(other, log.line(other))[0] == 404


def test_an_ecdsa_signature_with_the_length_of_a_cosignature_is_kept(tmp_path):
    log, text = ecdsa_key(ec.SECP256R1()), checkpoint()
    signature = next(it for it in iter(lambda: log.sign(text), None) if len(it) == 72)
    first = f"— {ORIGIN} {b64(log.id + signature)}\n"
    with following(tmp_path, log.vkey, "ed25519") as witness:
        assert (witness.add(text, first)[0], witness.add(text, log.line(text), old=1)[0]) == (200, 200)
        assert witness.ask(f"{sha256(ORIGIN.encode()).hex()}/checkpoint")[1].startswith(f"{text}\n{first}")


@pytest.mark.parametrize("kind", ["CT with ECDSA", "ML-DSA-44"])
def test_a_signature_does_not_pass_for_an_extension_line_that_it_does_not_cover(tmp_path, kind):
    log = LOGS[kind]()
    with following(tmp_path, log.vkey) as witness:
        assert witness.add(checkpoint() + "added\n", log.line(checkpoint()))[0] == 403


def test_a_weak_key_is_refused(tmp_path):
    for log in ct_key(rsa.generate_private_key(65537, 1024)), ecdsa_key(ec.SECP224R1()):
        refused = run(WITNESS, "serve", tmp_path, "--log", log.vkey)
        assert refused.returncode == 2 and "SPKI" in refused.stderr


@pytest.mark.parametrize(("timestamp", "status", "said"), [(1_700_000_000, 0, "2023-11-14"), (0, 1, "quorum")])
def test_verify_counts_an_ml_dsa_cosignature_if_it_has_a_time(tmp_path, timestamp, status, said):
    log, witness = ed25519_key(), ml_dsa_key("witness.example", timestamp)
    head = b"\1" + sha256(b"goal") + struct.pack(">Q", 1) + ROOT
    text, extra = checkpoint(root=sha256(b"\0" + head)), head + struct.pack(">Q", 0) + ROOT
    proof = f"c2sp.org/tlog-proof@v1\nextra {b64(extra)}\nindex 0\n\n{text}\n{log.line(text)}{witness.line(text)}"
    (tmp_path / "proof").write_text(proof, "utf-8")
    (tmp_path / "policy").write_text(f"log {log.vkey}\nwitness w {witness.vkey}\nquorum w\n")
    verified = run(PROGRAM, "verify", tmp_path / "proof", "--policy", tmp_path / "policy")
    assert verified.returncode == status and said in verified.stdout + verified.stderr, verified
