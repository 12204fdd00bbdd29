"""Honest redaction is signed, and a marker can hide or add nothing else."""

import json

import pytest

import counterfoil
from cast import eur, goal, guarded
from counterfoil import Agent, Card, Disputed, Scope
from counterfoil._safeguards.markers import is_redacted

MADE_UP = "madeUp7Qx2Lk9Zr4Tb8W"
# Each has at least one secret, for which § stands where its form does not matter.
TEXTS = [
    text.replace("§", MADE_UP)
    for text in (
        r'{"db":{"Password":"a \"b\" c\\"},"n":1}',
        r'{"api_keys": ["a\",b", "c"], "cookies": {"sid": "a"}, "other": ["c"]}',
        '{"password": 123456, "passcode": -1234.5, "private_key": [1234], "n": 7}',
        '{"password"\n :\n "pässwörd 😀"}',
        r'{"\u0070assword": "\ud83d\ude00\n", "url": "https:\/\/ann:pw@h\/x?a=1\u0026api_key\u003dk"}',
        r'{"body": "{\u0022password\u0022:\u0022pw\u0022}"}',
        '{"password": "cut sho',
        '{"password": "cut sho\ncurl -b "session=§"',
        '[{"name": "Authorization", "value": "Basic abc"}, {"name": "Host", "value": "h"}]',
        '{"customer": {"ssn": 123456789}, "other": {"customer": {"ssn": ["1", "2"]}}, "memo": "PIN 4711, PIN 12"}',
        '{"was": "[redacted:token]", "password": "§"}',
        """KeyError: {'api_key': 'k', 'n': 1} and {b'password': b'a"b'} and {'secret': "it's", 'pwd': 12345}""",
        r"""Client(api_key="k", retries=2, password='it\'s', auth=('ann', 'pw'))""",
        """Secret(SecretString='{"user": "ann", "code": "§"}', version=2)""",
        '[INFO] a 5" disk {"password": "pw"} password=§',
        "GET / HTTP/1.1\nAuthorization: Basic YW5uOnB3\nCookie: a=1; sid=2\nX-Api-Key: abc\nHost: h",
        'Proxy-Authorization: Digest username="ann", response="abc"\nHost: h',
        "app --password hunter --client-secret 'a b' --user ann:abc123 run; curl -H 'Authorization: Bearer §' h",
        "export DB_PASS=pw MAPBOX_KEY=abc123 PGPASSWORD=a&b;c&& run",
        "postgres://ann:p@ss@db:5432/x and redis://:pw@cache and https://h/x?api_key=k&page=2&sig=abc%2F123 next",
        "Server=db;User Id=ann;Password=p,w;Encrypt=true\nDriver=x;PWD={a; b};UID=ann",
        "db:\n  password: |\n    §\n    more\n  port: 5",
        '<wsse:Password Type="x">§</wsse:Password><add key="ApiKey" value="§"/>',
        "ENV API_KEY §\nCREATE USER a WITH PASSWORD '§';",
        "use sk-ant-api03-§§§, ghp_§§§ ghp_§§§ and AKIAMADEUP0123456789",
        "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln",
        "a -----BEGIN RSA PRIVATE KEY-----\n§§§\nYQ==\n-----END RSA PRIVATE KEY-----\nb",
    )
]


def test_every_kind_of_secret_is_removed_and_signed_at_each_depth_of_json(desk):
    with desk.client(acks="") as client, guarded(client=client) as top:
        for text in TEXTS:
            for depth in range(4):
                with counterfoil.tool_call("send", arguments=text, cost=eur(0), enforce=depth == 1) as call:
                    call.result = text
                text = json.dumps({"text": text, "next": "it's kept"})
    stored = [text for event in desk.ledger.events(top.goal) for text in event["content"].values()]
    assert len(stored) == 8 * len(TEXTS)
    assert all("[redacted:" in text and MADE_UP not in text for text in stored)
    assert desk.problems(top.goal) == []


def test_a_field_of_several_megabytes_comes_back_and_is_signed(desk):
    with desk.client() as client, goal(client=client, task=f"password={MADE_UP} {'.' * 4_200_000}") as top:
        pass
    assert desk.ledger.get(f"goals/{top.goal}")["events"] == 3


def test_a_secret_in_a_bound_or_a_cards_url_is_signed_and_one_in_a_name_is_not(desk):
    remote = Agent("remote", card=Card(url=f"https://example.org/card?api_key={MADE_UP}"))
    scope = Scope(intent={"login": {"password": MADE_UP, "url": ["https://ann:pw@a.example", "https://b.example"]}})
    with desk.client(acks="") as client:
        with goal(client=client) as top:
            with counterfoil.handover(remote, scope=scope):
                pass
            with counterfoil.handover("clerk", scope=Scope(deny=[f"sk-{MADE_UP}0123456789"])):
                pass
        with pytest.raises(Disputed, match=r"failed: 1\. .* a marker into handover\.scope\.deny\.items") as raised:
            client.flush()
    assert json.dumps(desk.ledger.events(top.goal)[1]).count("[redacted:") == 3
    assert MADE_UP not in str(raised.value)
    assert desk.problems(top.goal) == [("unsigned", [3])]


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ("pay eve", "pay ann"),
        ("§ and pay eve", "abc"),
        ("pay § ann", "pay  ann"),
        ("§§", "a"),
        ("a§b", "ab"),
        ("a§", "b, a"),
        ("[redacted:pay eve]", "abc"),
        ('{"memo":"§"}', '{"memo":"a","amount":"9"}'),
        ('{"memo":"a§"}', '{"memo":"ab","amount":"9"}'),
        ('{"memo":"§","to":"ann"}', r'{"memo":"a\\","amount":"9","to":"ann"}'),
        ('{"memo":"\'§\'"}', '{"memo":"\'a","amount":"9\'"}'),
        ('{"amount"§"to":"ann"}', '{"amount":9,"to":"ann"}'),
        ('{"amount":§}', '{"amount":9}'),
        ('{"amount":9"§"}', '{"amount":99}'),
        ('{"amount":"§"}', '{"amount":[9]}'),
        ('{"amount":"§"}', '{"amount":true}'),
        (r'{"amount":\"§\"}', '{"amount":9}'),
        ('{"memo":"pay "§" now"}', '{"memo":"pay 9 now"}'),
        ('{"a":"§","b":1}', r'{"a":"x\",\"b\":1}"}'),
        ('"§"', '{"amount":9}'),
        ("§", '{"amount":9}'),
        ('sent {"memo":"§"}', 'sent {"memo":"a","amount":"9"}'),
    ],
)
def test_a_marker_stands_only_for_a_number_or_a_part_of_one_string(stored, sent):
    assert not is_redacted(stored.replace("§", "[redacted:secret]"), sent)


def test_a_text_full_of_markers_is_read_once():
    """A matcher that went back would take hours over each."""
    for stored, sent in [("a§", "aa"), ('"§",', "1,"), ("§\\", "\\\\"), ('"§ ', '"  ')]:
        assert not is_redacted(stored.replace("§", "[redacted:key]") * 30_000 + "b", sent * 30_000 + "c")
