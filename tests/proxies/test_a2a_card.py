"""The agent's card, and its signature."""

import json

import pytest
from jwt import api_jws

from . import keys
from .goals import run
from .mock_agent import CARD_PATH, Raw

FORMATS = {
    "pem": lambda algorithm: keys.pem("EdDSA", "other") + keys.pem(algorithm),
    "jwk": lambda algorithm: json.dumps(keys.jwk(algorithm)),
    "jwks": lambda algorithm: json.dumps({"keys": [keys.jwk("ES256", "other"), keys.jwk(algorithm)]}),
}
FOR_BOTH_VERSIONS = {
    "description": "Prüft Lieferanten. \u2028\U0001f50e",
    "capabilities": {"streaming": False, "extensions": [{"uri": "urn:x", "params": {"n": 1, "x": 1e-7, "e": ""}}]},
    "securitySchemes": {"token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
    "securityRequirements": [{"schemes": {"token": {"list": []}}}],
}


def why_it_does_not_start(agent, *options):
    result = run("proxy", "a2a", "--to", agent.url, "--listen", "127.0.0.1:0", *options)
    assert (result.returncode, result.stdout) == (2, "")
    return result.stderr


def assert_verified(goal, proxy):
    proxy.submit(goal.carrier())
    assert goal.await_tasks("working")[0]["findings"] == []
    assert goal.events("handover")[0]["handover"]["to"]["card"]["verified"]


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("algorithm", keys.ALGORITHMS)
def test_a_card_that_a_trusted_key_has_signed_is_verified(goal, agent, a2a_proxy, tmp_path, algorithm, form):
    agent.pages[CARD_PATH] = keys.signed(keys.signed(agent.card, "ES256", "stranger"), algorithm)
    (tmp_path / "keys").write_text(FORMATS[form](algorithm))
    assert_verified(goal, a2a_proxy(agent.url, "--keys", tmp_path / "keys"))


def test_what_the_sdk_adds_for_older_clients_after_signing_is_left_out(goal, agent, a2a_proxy, trusting):
    card = agent.card | FOR_BOTH_VERSIONS
    card["supportedInterfaces"].append({"url": agent.url, "protocolBinding": "JSONRPC", "protocolVersion": "0.3"})
    card["skills"][0]["securityRequirements"] = card["securityRequirements"]
    agent.pages[CARD_PATH] = keys.signed(card)
    assert agent.pages[CARD_PATH]["securitySchemes"] != card["securitySchemes"]
    proxy = a2a_proxy(agent.url, *trusting)
    assert_verified(goal, proxy)
    served = proxy.card()
    assert (served["securitySchemes"], "security" in served["skills"][0]) == (card["securitySchemes"], False)


def signatures_over(card):
    payload = json.dumps(card, sort_keys=True, separators=(",", ":")).encode()
    protected, _, signature = api_jws.encode(payload, keys.private_key("ES256", "agent"), "ES256").split(".")
    return {"signatures": [{"protected": protected, "signature": signature}]}


def test_a_card_signed_with_its_empty_fields_is_verified(goal, agent, a2a_proxy, trusting):
    agent.card |= {"description": "", "capabilities": {"extensions": []}}
    agent.card |= signatures_over(agent.card)
    assert_verified(goal, a2a_proxy(agent.url, *trusting))


SCHEMES = {"tls": {"mtlsSecurityScheme": {}}, "token": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}}
SKILL = {"id": "a", "name": "A", "description": "", "tags": []}


@pytest.mark.parametrize(
    ("served", "signed"),
    [
        ({"capabilities": {"streaming": False, "extensions": []}}, {"capabilities": {"streaming": False}}),
        ({"skills": [SKILL | {"examples": [], "inputModes": []}]}, {"skills": [SKILL]}),
        ({"skills": [{"id": "a", "name": "A"}]}, {"skills": [SKILL]}),
        (
            {"capabilities": {"extensions": [{"uri": "u", "description": "", "params": {"list": [], "uri": ""}}]}},
            {"capabilities": {"extensions": [{"uri": "u", "params": {"list": [], "uri": ""}}]}},
        ),
        (
            {"iconUrl": "", "securitySchemes": SCHEMES, "securityRequirements": [{"schemes": {"tls": {"list": []}}}]},
            {"iconUrl": "", "securitySchemes": SCHEMES, "securityRequirements": [{"schemes": {"tls": {}}}]},
        ),
    ],
)
def test_a_card_signed_as_the_specification_says_is_verified(goal, agent, a2a_proxy, trusting, served, signed):
    agent.card["description"] = ""
    agent.card |= served | signatures_over(agent.card | signed)
    assert_verified(goal, a2a_proxy(agent.url, *trusting))


@pytest.mark.parametrize("algorithm", keys.ALGORITHMS)
def test_a_card_that_changed_after_signing_is_refused(ledger, agent, tmp_path, algorithm):
    (tmp_path / "key").write_text(keys.pem(algorithm))
    agent.pages[CARD_PATH] = keys.signed(agent.card, algorithm)
    agent.pages[CARD_PATH]["skills"][0]["description"] = "Pays a vendor."
    assert "no trusted key has signed it" in why_it_does_not_start(agent, "--keys", tmp_path / "key")


def test_an_unsigned_card_is_refused(ledger, agent, trusting):
    assert "it is not signed" in why_it_does_not_start(agent, *trusting)


def test_a_strangers_signature_is_refused_and_its_keys_are_not_fetched(ledger, agent, mock_agent, trusting):
    other = mock_agent()
    other.pages["/keys"] = {"keys": [keys.jwk("ES256", "stranger")]}
    agent.pages[CARD_PATH] = keys.signed(agent.card, "ES256", "stranger", jku=f"{other.url}/keys")
    assert "no trusted key has signed it" in why_it_does_not_start(agent, *trusting)
    assert other.requests == []


def test_a_signature_of_no_algorithm_is_refused(ledger, agent, trusting):
    agent.card["signatures"] = [{"protected": api_jws.encode(b"", None, "none").split(".")[0], "signature": ""}]
    assert "no trusted key has signed it" in why_it_does_not_start(agent, *trusting)


def test_enforcing_needs_keys(ledger, agent):
    assert "give --keys" in why_it_does_not_start(agent, "--enforce")


def test_a_file_with_no_public_key_is_named(ledger, agent, tmp_path):
    for content, why in [
        (keys.private_pem(), "private key"),
        ('{"kty": "oct", "k": "c2VjcmV0"}', "shared secret"),
        ('{"keys": []}', "no key"),
        ("ssh-ed25519 AAAA", "neither PEM nor JSON"),
    ]:
        (tmp_path / "keys").write_text(content)
        said = why_it_does_not_start(agent, "--keys", tmp_path / "keys")
        assert (why in said, str(tmp_path / "keys") in said) == (True, True), said


@pytest.mark.parametrize(
    ("page", "why"),
    [
        (Raw(404), "404"),
        (Raw(200, b"<html>"), "not JSON"),
        (Raw(200, b" " * (1 << 20) + b"{}"), "past the limit"),
        ({"name": "old", "url": "/", "protocolVersion": "0.3"}, "no JSONRPC interface"),
    ],
)
def test_a_card_that_cannot_be_used_keeps_the_proxy_from_starting(ledger, agent, page, why):
    agent.pages[CARD_PATH] = page
    assert why in why_it_does_not_start(agent)


def test_the_served_cards_name_only_the_proxy(ledger, agent, a2a_proxy):
    agent.card["supportedInterfaces"].insert(0, {"url": agent.url, "protocolBinding": "GRPC", "protocolVersion": "1.0"})
    agent.pages[CARD_PATH] = agent.methods["GetExtendedAgentCard"] = keys.signed(agent.card) | {"url": agent.url}
    proxy = a2a_proxy(agent.url)
    only = {"url": f"{proxy.url}/", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    assert proxy.card() == agent.card | {"supportedInterfaces": [only]}
    assert proxy.call("GetExtendedAgentCard") == {"jsonrpc": "2.0", "id": 1, "result": proxy.card()}
    public = a2a_proxy(agent.url, "--public-url", "https://front.example/a2a")
    assert public.card()["supportedInterfaces"][0]["url"] == "https://front.example/a2a"


def test_the_extended_card_is_checked_like_the_public_one(ledger, agent, a2a_proxy, trusting):
    agent.pages[CARD_PATH] = keys.signed(agent.card)
    extended, proxy = agent.card | {"description": "More."}, a2a_proxy(agent.url, *trusting)
    for card in (extended, keys.signed(extended, "ES256", "stranger"), keys.signed(agent.card) | extended):
        agent.methods["GetExtendedAgentCard"] = card
        answer = proxy.call("GetExtendedAgentCard")
        assert ("result" in answer, "does not trust" in answer["error"]["message"]) == (False, True)
    agent.methods["GetExtendedAgentCard"] = keys.signed(extended)
    assert proxy.call("GetExtendedAgentCard")["result"]["description"] == "More."
