"""The OpenAPI description, held against what each route takes and gives."""

import json
import re
import subprocess
import urllib.parse
from http.client import HTTPConnection

from jsonschema import Draft202012Validator

from services import LIMIT, PROGRAM, ROOT

JSON = "application/json"


def closed(schema):
    """The same, but a field that is not described is an error."""
    if not isinstance(schema, dict):
        return schema
    own = {"additionalProperties": False} if schema.get("type") == "object" else {}
    return own | {name: closed(part) for name, part in schema.items()}


def examples(name):
    return [json.loads(line) for line in (ROOT / "examples" / name).read_text().splitlines()]


class Walk:
    """Makes calls as the description has them."""

    def __init__(self, ledger):
        self._address = ledger.url.removeprefix("http://")
        self._description = closed(ledger.get("openapi.json"))
        paths = self._description["paths"].items()
        self._operations = {it["operationId"]: (verb, path, it) for path, verbs in paths for verb, it in verbs.items()}
        self.left = set(self._operations)
        assert len(self.left) == sum(len(verbs) for _, verbs in paths)

    def _check(self, value, schema):
        schema = schema | {"components": self._description["components"]}
        Draft202012Validator(schema).validate(value)

    def __call__(self, name, status=200, **fields):
        verb, path, operation = self._operations[name]
        query, body = {}, None
        for parameter in (it for it in operation["parameters"] if it["required"] or it["name"] in fields):
            value = fields.pop(parameter["name"])
            self._check(value, parameter["schema"])
            text = value if isinstance(value, str) else json.dumps(value)
            if parameter["in"] == "path":
                path = path.replace(f"{{{parameter['name']}}}", text)
            else:
                query[parameter["name"]] = text
        if "requestBody" in operation:
            self._check(fields, operation["requestBody"]["content"][JSON]["schema"])
            body, fields = json.dumps(fields), {}
        assert not fields
        connection = HTTPConnection(self._address, timeout=LIMIT)
        headers = {"content-type": JSON, "connection": "close"}
        connection.request(verb.upper(), f"{path}?{urllib.parse.urlencode(query)}", body, headers)
        with connection.getresponse() as response:
            assert response.status == status, response.read()
            failure = self._description["components"]["responses"]["Failure"]
            content = operation["responses"].get(str(status), failure)["content"][response.headers["content-type"]]
            answer = None
            if "x-data" in content:
                answer = next(json.loads(line[5:]) for line in response if line.startswith(b"data:"))
            elif "schema" in content:
                answer = json.load(response)
            if content:
                self._check(answer, content.get("x-data") or content["schema"])
        self.left.discard(name)
        return answer


def with_text_for_large_numbers(event):
    return json.loads(re.sub(r'"micros": (\d+)', r'"micros": "\1"', json.dumps(event)))


def test_every_route_takes_and_gives_what_is_described(own_ledger, tmp_path):
    walk, refund, why = Walk(own_ledger), {"goal": "refund-1"}, {"by": "user-17", "reason": "a test"}
    money = {"micros": "1000000", "currency": "EUR"}
    events = examples("overstep/events.jsonl") + examples("pipeline/open.jsonl") + examples("invoice.jsonl")
    events = [with_text_for_large_numbers(event) for event in events]
    events[0]["subjects"] = ["customer-88"]
    events[0]["opened"]["scope"]["budget"] = {"money": money}
    events[0]["opened"]["mandate"] = "payroll"
    acks = walk("Append", events=[*events, {}], wait="witnessed", with_records=True, with_proofs=True)["acks"]
    assert ["stored" in ack for ack in acks] == [True] * len(events) + [False]
    [handover] = examples("pipeline/handover.jsonl")
    assert walk("Authorize", event=with_text_for_large_numbers(handover))["decided"]["decision"] == "held"
    assert walk("ListHeldRequests", approver="user-17")["requests"]
    walk("Answer", goal="pipeline-1", request="pipeline", decision="allowed", **why)

    environment = own_ledger.env
    for command in (["keygen", "ann", "-o", "key"], ["append", ROOT / "examples/invoice.jsonl", "--key", "key"]):
        subprocess.run([PROGRAM, *command], cwd=tmp_path, env=environment, capture_output=True, check=True)
    signature = walk("ListEvents", goal="invoice-1001", page_size=1000)["entries"][-1]["event"]
    walk("Sign", event=signature)

    walk("Stop", **refund, branch="look", grace="0s", **why)
    assert walk("Watch", **refund, after="0")["stop"]["branch"] == "look"
    assert walk("GetInFlight", **refund)["work"]
    walk("Settle", **refund, work="sweep", cost=money, **why)
    walk("SetCeilings", items=[{"agent": "nobody"}], **why)
    walk("SetPrices", items=[{"model": "small", "input": money, "output": money}], **why)
    ban = walk("Ban", agent="clerk", **why)["ban"]
    assert walk("GetLimits")["bans"]
    walk("LiftBan", id=ban["id"], **why)
    hold = walk("PlaceHold", goals=["invoice-1001"], **why)["hold"]
    walk("Erase", 422, goal="invoice-1001", **why)
    walk("LiftHold", id=hold["id"], **why)
    walk("Erase", goal="invoice-1001", **why)
    incident = {"goals": ["refund-1"], "incident_file": (ROOT / "examples/overstep/incident.toml").read_text()}
    walk("OpenIncident", by="user-17", **incident)
    walk("PreviewExtract", **incident)
    walk("IssueExtract", by="user-17", **incident)
    assert walk("ListHolds")["holds"]

    assert walk("ListGoals", with_summary=True, with_count=True, order="newest", since="2020-01-01T00:00:00Z")["goals"]
    for goal in ("refund-1", "pipeline-1", "invoice-1001"):
        for name in ("GetGoal", "ListEvents", "GetTree", "GetReceipt", "GetUndoPlan", "GetEvidence"):
            walk(name, goal=goal)
    assert walk("Retire", goals=["invoice-1001"], early=True, **why)["goals"][0]["retirement"]
    walk("GetGoal", 404, goal="absent")
    assert walk("ExportSubject", **refund, subject="customer-88")["events"]
    assert walk("ReadFeed", wait="30s")["alerts"]
    walk("GetMandate", mandate="payroll")
    walk("GetInclusionProof", **refund, index=1)
    walk("GetConsistencyProof", **refund, old_size="1", new_size="2")
    walk("GetConsistencyProofOfRootLog", old_size="1", new_size="2")
    for name in ("GetOverview", "GetCheckpoint", "ListWitnesses", "GetStatus"):
        walk(name)
    assert walk.left == set()
