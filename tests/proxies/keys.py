"""Keys, and agent cards that a2a-sdk signs with them."""

import functools
import ssl
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from google.protobuf.json_format import ParseDict
from jwt import get_algorithm_by_name

_MAKERS = {
    "ES256": lambda: ec.generate_private_key(ec.SECP256R1()),
    "RS256": lambda: rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate,
}
ALGORITHMS = list(_MAKERS)


@functools.cache
def private_key(algorithm, owner):
    return _MAKERS[algorithm]()


def pem(algorithm="ES256", owner="agent"):
    public = private_key(algorithm, owner).public_key()
    return public.public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo).decode()


def private_pem(algorithm="ES256", owner="agent"):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private_key(algorithm, owner).private_bytes(*form).decode()


def tls_for_loopback(certificate_file):
    """A server's context, whose self-signed certificate is written to that file."""
    key, now, day = private_key("ES256", "tls"), datetime.now(timezone.utc), timedelta(days=1)
    name = x509.Name.from_rfc4514_string("CN=agent")
    draft = x509.CertificateBuilder().subject_name(name).issuer_name(name).public_key(key.public_key()).serial_number(1)
    draft = draft.not_valid_before(now - day).not_valid_after(now + day)
    draft = draft.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), critical=False)
    certificate_file.write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    key_file = certificate_file.with_suffix(".key")
    key_file.write_text(private_pem("ES256", "tls"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_file, key_file)
    return context


def jwk(algorithm="ES256", owner="agent"):
    return get_algorithm_by_name(algorithm).to_jwk(private_key(algorithm, owner).public_key(), as_dict=True)


def sign(card, algorithm="ES256", owner="agent", **header):
    """Takes the card's JSON, and gives an `AgentCard` with one more signature."""
    signer = create_agent_card_signer(private_key(algorithm, owner), {"alg": algorithm, "kid": owner, **header})
    return signer(ParseDict(card, AgentCard()))


def signed(card, *key, **header):
    """The same, as a2a-sdk serves it."""
    return agent_card_to_dict(sign(card, *key, **header))
