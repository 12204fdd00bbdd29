"""Signed acknowledgements and proofs, as the client keeps them and the command line judges them."""

import hashlib
import json
import ssl
import struct
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import counterfoil
from audited import ORIGIN, Desk, WitnessedLedger
from cast import eur, goal, guarded
from counterfoil import Disputed, Undelivered
from counterfoil._safeguards import promises
from counterfoil._safeguards.witness import Witness
from counterfoil._tlog.note import Note, Signature, to_base64
from http_relay import Relay
from secured import Authority
from services import LIMIT, eventually


def note(key, acks, goal, due):
    """The note over these `acks`, which `key` signs."""
    places = (hashlib.sha256(goal.encode()).digest() + struct.pack(">I", it.index) + it.leaf_hash for it in acks)
    digest = to_base64(hashlib.sha256(b"".join(places)).digest())
    text = f"counterfoil-acknowledgement 1\norigin {ORIGIN}\ndue {int(due)}\nevents {digest}\n"
    return str(Note(text, [key.sign(text)]))


def one_step(client, goal):
    with counterfoil.resume({"baggage": f"counterfoil.goal={goal}"}, client=client), counterfoil.step("think"):
        pass


def close_on_failure(client, why):
    """Closes it once asking a witness has failed so, and spares the test the client's pauses and patience."""
    acks = client._link.guard.acks
    acks._is_closing.set()
    eventually(lambda: why in acks._failure)
    acks.close = lambda _, close=acks.close: close(0)
    client.close()


def test_the_command_line_shares_the_file_and_finds_each_promise_kept(desk, caplog, monkeypatch):
    monkeypatch.setattr(promises, "MAX_LEAVES", 3)
    desk.acks.write_text('{"format":"counterfoil/acknowledgement/v1","note":"cut sh')
    with desk.client() as client, guarded(client=client) as top:
        event = {"goal": top.goal, "id": "by-hand", "time": "2026-01-01T00:00:00Z", "step": {}}
        with counterfoil.tool_call("find", cost=eur(0)):
            assert desk.command("append", "-", "--acks", desk.acks, input=json.dumps(event)).returncode == 0
        with counterfoil.tool_call("find", cost=eur(0)):
            pass
    status, report = desk.verify(desk.acks, "--online")
    assert (status, report["torn_lines"], report["online"]["open"]) == (0, 1, 0)
    assert report["online"]["kept"] == len(desk.ledger.events(top.goal))
    for line in desk.acks.read_text().splitlines()[1:]:
        assert line == json.dumps(json.loads(line), ensure_ascii=False, separators=(",", ":"))
        assert line.startswith('{"format":"counterfoil/acknowledgement/v1"')
    assert not caplog.text


def test_a_ledger_that_is_restored_from_a_backup_breaks_its_promise(own_desk, caplog):
    ledger = own_desk.ledger
    ledger.halt_witness()
    ledger.back_up()
    with own_desk.client(key="") as client:
        one_step(client, "restored")
        ledger.restore()
        ledger.start_witness()
        ledger.start()
        with counterfoil.Client(ledger.url, patience=LIMIT) as other:
            one_step(other, "restored")
        eventually(lambda: "BROKEN A PROMISE: event 0" in caplog.text)
        with pytest.raises(Disputed, match="has another event in its place") as raised:
            client.flush()
    (proof,) = raised.value.proofs
    ours = proof.read_bytes()
    status, report = own_desk.verify(proof)
    assert (status, report["kind"], report["broken"]) == (0, "broken-promise", "replaced")
    status, report = own_desk.verify(own_desk.acks, "--online")
    assert (status, report["online"]["proofs"], proof.read_bytes()) == (1, [str(proof)], ours)


@pytest.mark.parametrize("is_due", [True, False])
def test_an_event_that_no_witness_has_breaks_its_promise_only_once_it_is_due(desk, is_due):
    name = f"dropped-{is_due}"

    def drop(request):
        for event in request.events:
            event.goal = f"not-{name}"

    def promise(response):
        due = time.time() + (-5 if is_due else 600)
        response.signed_ack = note(desk.ledger.private_key(), [ack.stored for ack in response.acks], name, due)

    with Relay(desk.ledger) as relay:
        relay.on_request, relay.on_response = drop, promise
        client = desk.client(relay.url, key="")
        one_step(client, name)
        client._link.patience = LIMIT if is_due else 0.3
        with pytest.raises(Disputed) as raised:
            client.close()
    assert raised.value.waiting == (0 if is_due else 2)
    assert [desk.verify(proof)[1]["broken"] for proof in raised.value.proofs] == ["missing"] * is_due


def _weakly(key, text):
    """A signature whose point is the neutral one. It holds by RFC 8032, and not for the command line."""
    order, point = 2**252 + 27742317777372353535851937790883648493, (1).to_bytes(32, "little")
    scalar = int.from_bytes(hashlib.sha512(key._key.private_bytes_raw()).digest()[:32], "little")
    challenge = int.from_bytes(hashlib.sha512(point + key.verifier.material + text.encode()).digest(), "little")
    signature = point + (challenge * (scalar & 2**254 - 8 | 2**254) % order).to_bytes(32, "little")
    return str(Note(text, [Signature(ORIGIN, key.verifier.id, signature)]))


def test_an_acknowledgement_that_would_prove_nothing_is_told_of_and_not_kept(desk):
    key = desk.ledger.private_key()
    forgeries = [
        (lambda real: "", "has not signed it"),
        (lambda real: real.replace("\n", "\r\n"), "control character"),
        (lambda real: real + "— stranger AA\n", "not base64"),
        (lambda real: real.replace("due 1", "due 2"), "does not verify"),
        (lambda real: _weakly(key, Note.parse(real).text), "does not verify"),
        (lambda real: real.replace(f"— {ORIGIN}", "— other"), "no key of"),
        (lambda real: real.replace(f"origin {ORIGIN}", "origin other"), "comes from 'other'"),
        (lambda real: note(key, [], "", time.time()), "for other events"),
    ]
    with Relay(desk.ledger) as relay, desk.client(relay.url, key="") as client:
        relay.on_response = lambda response: setattr(response, "signed_ack", forgery(response.signed_ack))
        for forgery, why in forgeries:  # noqa: B007
            one_step(client, "forged-notes")
            with pytest.raises(Disputed, match=f"cannot be held to an acknowledgement: .*{why}"):
                client.flush()
    assert desk.acks.read_text() == ""


def _wrong_leaves(path, body):
    return (200, body[:-45] + to_base64(bytes(32)).encode() + b"\n") if "/leaves/" in path else (200, body)


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (lambda path, body: (302, b""), "it answers 302"),
        (lambda path, body: (200, body * 10_000), "longer than"),
        (lambda path, body: (200, body.replace(b"/goal/", b"/goal/0")), "another goal"),
        (lambda path, body: (200, body.replace(b"/goals ", b"/other ")), "not in the policy"),
        (_wrong_leaves, "does not begin with"),
    ],
)
def test_a_witness_that_answers_wrongly_confirms_nothing_and_accuses_nobody(desk, answer, why):
    class Between(BaseHTTPRequestHandler):
        def do_GET(self):
            with desk.ledger._opener().open(desk.ledger.witness_url + self.path) as real:
                status, body = answer(self.path, real.read())
            self.send_response(status)
            self.send_header("location", desk.ledger.witness_url + self.path)
            self.end_headers()
            self.wfile.write(body)

    (policy := desk.folder / "no-url").write_text(desk.ledger.policy.read_text().replace(desk.ledger.witness_url, ""))
    with HTTPServer(("127.0.0.1", 0), Between) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        client = desk.client(key="", policy=policy, witness=f"http://127.0.0.1:{server.server_port}")
        with goal(client=client):
            pass
        with pytest.raises(Undelivered, match=f"have not confirmed: 2, .*{why}.* --online") as raised:
            close_on_failure(client, why)
        server.shutdown()
    assert (type(raised.value), raised.value.waiting, raised.value.lost) == (Undelivered, 2, 0)


def test_a_witness_on_another_machine_is_asked_through_the_environments_proxy(monkeypatch):
    class Proxy(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403, f"{self.path} {self.headers['proxy-authorization']}")

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        monkeypatch.setenv("https_proxy", f"http://ann:p%40ss@127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "")
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(OSError, match=f"403 witness.invalid:443 Basic {to_base64(b'ann:p@ss')}"):
            Witness("https://witness.invalid", ORIGIN, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)).checkpoint(bytes(32))


def test_a_witness_on_loopback_is_asked_directly_and_trusted_by_its_own_authority(tmp_path, monkeypatch):
    tls = Authority().issue(tmp_path / "tls", "ledger")
    serving = ("--tls-cert", tls.tls_cert, "--tls-key", tls.tls_key)
    with WitnessedLedger(tmp_path, "--witness-ca", tls.tls_ca, witness_options=serving) as ledger:
        desk = Desk(ledger, tmp_path)
        monkeypatch.setenv("https_proxy", ledger.url)
        monkeypatch.setenv("no_proxy", "")
        with desk.client(witness_ca=tls.tls_ca) as client:
            one_step(client, "trusted")
        one_step(client := desk.client(), "untrusted")
        with pytest.raises(Undelivered, match="CERTIFICATE_VERIFY_FAILED"):
            close_on_failure(client, "cannot be asked")


def test_each_event_comes_with_a_proof_that_the_command_line_accepts(desk):
    folder, sizes = desk.folder / "new/proofs", []
    with Relay(desk.ledger) as relay, desk.client(relay.url, key="", acks="", proofs=folder) as client:
        relay.on_request, relay.lost_acks = lambda request: sizes.append(len(request.events)), 1_000_000
        with goal(client=client) as top:
            assert relay.has_lost.wait(LIMIT)
            for _ in range(130):
                with counterfoil.step("think"):
                    pass
            relay.lost_acks = 0
        key = hashlib.sha256(top.goal.encode()).hexdigest()
        assert set(folder.iterdir()) == {folder / f"{key}-{at}.tlog-proof" for at in range(262)}
    status, report = desk.verify(folder / f"{key}-261.tlog-proof", "--goal", top.goal)
    assert (status, report["index"], max(sizes)) == (0, 261, 256)


def test_a_proof_that_is_not_of_the_acknowledged_event_or_not_witnessed_is_not_saved(desk):
    folder = desk.folder / "proofs"
    with Relay(desk.ledger) as relay, desk.client(relay.url, key="", acks="", proofs=folder) as client:
        one_step(client, "proven")
        good = {path: path.read_text() for path in folder.iterdir()}
        forgeries = [
            (lambda real: next(iter(good.values())), "that of another event"),
            (lambda real: real[: real.index("— witness")], "quorum has not cosigned"),
            (lambda real: real.replace("\nindex ", "\nindex 1"), "has no leaf"),
            (lambda real: real[1:], "not an event's tlog-proof"),
            (lambda real: "", "may be too old"),
        ]
        relay.on_response = lambda it: [setattr(ack.stored, "proof", forgery(ack.stored.proof)) for ack in it.acks]
        for forgery, why in forgeries:  # noqa: B007
            one_step(client, "proven")
            with pytest.raises(Disputed, match=f"is not saved: .*{why}"):
                client.flush()
    assert sorted(folder.iterdir()) == sorted(good)
