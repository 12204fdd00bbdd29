"""Key and policy files, quorums, and the trees that witnesses show."""

import hashlib
import sys
import time
import traceback

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from audited import ORIGIN
from cast import goal, run_python
from counterfoil._safeguards.promises import Broken, Promise, Round
from counterfoil._tlog import merkle
from counterfoil._tlog.acknowledgement import SignedAck
from counterfoil._tlog.keys import VerifierKey
from counterfoil._tlog.note import Checkpoint, Note, Signature, to_base64
from counterfoil._tlog.policy import Policy
from counterfoil._tlog.proof import Position

UNKNOWN_KEY = f"new.example/goals+01020304+{to_base64(b'z' * 50)}"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
def test_files_work_as_windows_saves_them_and_with_keys_of_unknown_types(desk, encoding):
    policy = desk.folder / "policy"
    others = f"log {UNKNOWN_KEY}\nwitness new {UNKNOWN_KEY} {desk.ledger.url}\ngroup both all w new\nquorum both"
    policy.write_text("# Ours\n\n" + desk.ledger.policy.read_text().replace("quorum w", others))
    for file in (desk.key, policy):
        file.write_bytes(("\ufeff" + file.read_text().replace("\n", "\r\n")).encode(encoding))
    with desk.client(policy=policy) as client, goal(client=client) as top:
        pass
    assert desk.problems(top.goal) == []


def test_a_wrong_file_is_named_with_its_cause_and_no_private_key_is_quoted(desk):
    private, policy = desk.key.read_text().strip(), desk.ledger.policy.read_text()
    log, witness = desk.ledger.log_key, desk.ledger.witness_key
    cases = [
        ("key", desk.producers.read_text(), "that is the public key"),
        ("key", policy, "not a key as `counterfoil keygen` writes"),
        ("key", "", "not a key as"),
        ("key", private[:-4], "has 32 bytes, and this has 29"),
        ("key", private[:-1], "not base64"),
        ("key", private.replace("desk", "dusk"), "part of it was changed"),
        ("key", (desk.ledger.folder / "witness/keys").read_text().split()[0], "another sort of key"),
        ("key", private.encode("utf-16-le").decode(), "save the file as UTF-8"),
        ("key", " " * (5 << 20), "past the limit"),
        ("policy", private, "line 1: a line starts with log"),
        ("policy", f"log {private}", "line 1: this is a private key"),
        ("policy", f"quorum {private}", "no earlier line defines a private key"),
        ("policy", f"log {witness}", "a witness's key, not a log's"),
        ("policy", f"log {log}", "no quorum line"),
        ("policy", policy.replace("\n", "\r"), "CR alone"),
        ("policy", f"{policy}witness again {witness}", "line 4: this key is already listed"),
        ("policy", f"{policy}group g 2 w w", "already a member"),
        ("policy", f"{policy}group g 0 w", "the threshold is not"),
        ("policy", f"{policy}log {desk.producers.read_text()}", "several ledgers"),
        ("policy", f"witness w {witness}\nquorum w", "no key of a ledger"),
        ("policy", f"log {log}\nquorum none", "checks goals, and the policy has none"),
        ("policy", f"log {log}\nwitness w {UNKNOWN_KEY}\nquorum w", "none whose key can be used here"),
        ("policy", f"log {log}\nwitness w {witness}\nquorum w", "no URL for its witness"),
        ("policy", f"log {log}\nwitness w {witness} example.org\nquorum w", "not a witness's URL"),
        ("witness_ca", private, "certificates in PEM"),
        ("acks", private, "holds something else"),
    ]
    for option, text, why in cases:
        (file := desk.folder / "wrong").write_text(text)
        with pytest.raises(ValueError, match=why) as raised:
            desk.client(**{option: file})
        assert private[-30:-5] not in "".join(traceback.format_exception(raised.value))
        assert file.read_bytes() == text.encode()
    for options, why in [
        ({"key": private}, "^A private key was given in place of the path of the key. Give the name of a file.$"),
        ({"key": desk.folder / "missing"}, "No such file"),
        ({"acks": desk.folder}, "Is a directory"),
        ({"proofs": desk.key}, "Cannot keep proofs"),
        ({"policy": ""}, "set COUNTERFOIL_POLICY"),
        ({"origin": "other"}, "no key of other"),
    ]:
        with pytest.raises(ValueError, match=why):
            desk.client(**options)


def test_only_a_safeguard_needs_cryptography(desk):
    code = """
        import sys
        sys.modules["cryptography"] = None
        import counterfoil

        with counterfoil.goal("assistant", client=counterfoil.Client(key="", acks="")):
            print("recorded")
        counterfoil.Client()
    """
    done = run_python(code, env=desk.environ())
    assert done.stdout == "recorded\n"
    assert "ImportError: Signing, acknowledgements and proofs need the package `cryptography`" in done.stderr


class Stub:
    """A witness that has the first `size` of `LEAVES`, or is away."""

    def __init__(self, name, size=None):
        self.url, self._size, self._key = name, size, Ed25519PrivateKey.generate()
        self.verifier = VerifierKey(f"{name}/goals", 4, self._key.public_key().public_bytes_raw())

    def checkpoint(self, goal):
        if self._size is None:
            raise ConnectionRefusedError
        text, now = f"{ORIGIN}/goal/{goal.hex()}\n{self._size}\n{to_base64(root(0, self._size))}\n", int(time.time())
        signed = now.to_bytes(8, "big") + self._key.sign(f"cosignature/v1\ntime {now}\n{text}".encode())
        return Checkpoint.parse(Note(text, [Signature(self.verifier.name, self.verifier.id, signed)]))

    def leaves(self, goal, start, end):
        return LEAVES[start:end], merkle.Tree(end, root(0, end))

    def consistency(self, goal, old, new):
        return consistency(old, 0, new)


@pytest.mark.parametrize(
    ("quorum", "sizes", "left"),
    [
        ("2 a b c", (3, 3, None), 0),
        ("2 a b c", (3, 2, None), 1),
        ("2 a b c", (3, None, None), 3),
        ("2 a b c", (3, 2, 1), "broken"),
        ("all a b c", (3, None, None), 0),
        ("any a b c", (2, 2, None), 1),
        ("any a b c", (2, 2, 2), "broken"),
        ("any a b c new", (2, 2, 2), 1),
        ("all a new", (2, None, None), "broken"),
    ],
)
def test_an_overdue_promise_is_kept_or_broken_only_by_enough_witnesses(quorum, sizes, left):
    witnesses = [Stub(*each) for each in zip("abc", sizes, strict=True)]
    lines = [f"witness {each.url} {each.verifier}" for each in witnesses]
    policy = Policy("\n".join([*lines, f"witness new {UNKNOWN_KEY}", f"group g {quorum}", "quorum g"]))
    ack = SignedAck("", [Position(bytes(32), at, LEAVES[at]) for at in range(3)], due=1)
    try:
        found = len(Round(ORIGIN, policy, witnesses).still_open(bytes(32), [Promise(ack, at) for at in (2, 0, 1)]))
    except Broken:
        found = "broken"
    assert found == left


def test_an_ml_dsa_cosignature_counts_where_cryptography_has_it(monkeypatch):
    mldsa = pytest.importorskip("cryptography.hazmat.primitives.asymmetric.mldsa")
    key, now = mldsa.MLDSA44PrivateKey.generate(), int(time.time())
    verifier = VerifierKey("pq/goals", 6, key.public_key().public_bytes_raw())
    at = now.to_bytes(8, "big")
    signed = key.sign(b"subtree/v1\n\0\x08pq/goals" + at + b"\x03log" + bytes(15) + b"\x05" + LEAVES[0])
    note = Note(f"log\n5\n{to_base64(LEAVES[0])}\n", [Signature("pq/goals", verifier.id, at + signed)])
    text = f"witness pq {verifier}\nquorum pq"
    assert Policy(text).cosigners(note, ["pq"]) == {"pq": now}
    with pytest.raises(ValueError, match="does not verify"):
        Policy(text).cosigners(note._replace(text=note.text.replace("\n5\n", "\n6\n")), ["pq"])
    monkeypatch.setitem(sys.modules, mldsa.__name__, None)
    assert Policy(text).checking_goals == set()


# The definitions of RFC 6962, section 2.1, over the leaves from `start` up to `end`.
LEAVES = [hashlib.sha256(bytes([number])).digest() for number in range(18)]


def middle(start, end):
    return start + (1 << (end - start - 1).bit_length() - 1)


def root(start, end):
    if end - start == 1:
        return LEAVES[start]
    return hashlib.sha256(b"\x01" + root(start, middle(start, end)) + root(middle(start, end), end)).digest()


def inclusion(index, start, end):
    if end - start == 1:
        return []
    if index < (split := middle(start, end)):
        return [*inclusion(index, start, split), root(split, end)]
    return [*inclusion(index, split, end), root(start, split)]


def consistency(old, start, end):
    if old == end:
        return [root(start, end)] if start else []
    if old <= (split := middle(start, end)):
        return [*consistency(old, start, split), root(split, end)]
    return [*consistency(old, split, end), root(start, split)]


def spoilt(path):
    yield [*path, LEAVES[0]]
    for at in range(len(path)):
        yield path[:at] + path[at + 1 :]
        yield [*path[:at], bytes(32), *path[at + 1 :]]


def test_each_proof_in_small_trees_holds_and_no_spoilt_one_does():
    for size in range(1, len(LEAVES)):
        tree = merkle.extend(0, [], LEAVES[:size])
        assert tree == (size, root(0, size))
        for index in range(size):
            old = merkle.Tree(index + 1, root(0, index + 1))
            for verify, arguments, path in [
                (merkle.verify_inclusion, (LEAVES[index], index, tree), inclusion(index, 0, size)),
                (merkle.verify_consistency, (old, tree), consistency(old.size, 0, size)),
            ]:
                verify(*arguments, path)
                for wrong in spoilt(path):
                    with pytest.raises(ValueError):
                        verify(*arguments, wrong)
            with pytest.raises(ValueError):
                merkle.verify_consistency(old._replace(root=bytes(32)), tree, consistency(old.size, 0, size))
