"""docs/kubernetes.md, followed with real ledgers, routers, a witness and a MinIO, as the rendered charts start them."""

import re
import shutil
import signal
import socket
import ssl

import pytest
from takeover import cluster as takeover

from services import LIMIT, ROOT, eventually

from . import dashboard
from .cluster import Cluster
from .shell import Shell

HOSTS = {"ledger": "ledger.example.com", "witness": "witness.example.org"}
BLOCK = re.compile(r"^#+ ([^\n]+)$|^<!-- not run: tests/kubernetes runs it -->\n```sh\n(.*?)^```", re.M | re.S)


class Minio(takeover.Cluster):
    def start(self):
        """Gives the variables with which a ledger finds it."""
        return self._start_minio()


class Guide:
    """The page's commands, with each service's address in place of its DNS name."""

    def __init__(self, cluster):
        self.cluster, self.shell, self.blocks = cluster, Shell(cluster), {}
        page = (ROOT / "docs/kubernetes.md").read_text()
        for role, host in HOSTS.items():
            page = page.replace(host, cluster.address(f"counterfoil-{role}"))
            self._issue_certificate(role)
        for title, block in BLOCK.findall(page):
            if title:
                heading = title
            else:
                self.blocks[heading] = block
        self.goals = 0

    def follow(self, words):
        (heading,) = (heading for heading in self.blocks if words in heading)
        return self.shell.run(self.blocks.pop(heading))

    def ledgers(self):
        return self.cluster.select({"app.kubernetes.io/component": "ledger"})

    def leader(self):
        running = [pod for pod in self.ledgers() if pod.is_ready]
        return eventually(lambda: next((pod for pod in running if pod.get("/readyz")[0] == 200), None))

    def record(self):
        """Has a new goal witnessed through the Service, and verifies it and the first one."""
        self.goals += 1
        goal = f"invoice-{self.goals}"
        self.shell.write("events.jsonl", self.shell.read("examples/invoice.jsonl").replace("invoice-1001", goal))
        self.wait_for_routers()
        self.shell.run("counterfoil append events.jsonl --witnessed --token-file agents.token")
        for name in (goal, "invoice-1001"):
            said = self.shell.run(f"counterfoil export {name} -o {goal}-{name}; counterfoil verify {goal}-{name}")
            assert f"Verified: 6 events of goal {name}" in said

    def wait_for_routers(self):
        """A router takes turns among the ledgers that it has not yet seen fail, so one answer is not enough."""
        for router in self.cluster.select({"app.kubernetes.io/component": "router"}):
            eventually(lambda router=router: all(router.get("/readyz")[0] == 200 for _ in self.ledgers()))

    def _issue_certificate(self, role):
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc"
        self.shell.run(f"""
            {request} -subj /CN=CA -addext keyUsage=critical,keyCertSign -keyout ca-key.pem -out {role}-ca.pem
            {request} -subj /CN={role} -addext subjectAltName=IP:{self.cluster.address(f"counterfoil-{role}")} \\
              -addext basicConstraints=CA:FALSE -CA {role}-ca.pem -CAkey ca-key.pem \\
              -keyout {role}-key.pem -out {role}-cert.pem""")


@pytest.fixture
def guide(tmp_path):
    with Cluster(tmp_path) as cluster:
        guide = Guide(cluster)
        bucket = cluster.enter_context(Minio(tmp_path)).start()
        guide.shell.write("bucket.env", "".join(f"{name}={value}\n" for name, value in bucket.items()))
        slack = cluster.enter_context(socket.create_server(("127.0.0.1", 0)))
        guide.shell.write("slack.url", f"http://127.0.0.1:{slack.getsockname()[1]}/")
        yield guide


def install(guide):
    guide.follow("make the key")
    guide.follow("install the witness")
    guide.follow("install the ledger")
    guide.wait_for_routers()
    # On loopback, where these pods listen, a ledger without authentication would start and let anyone in.
    assert [pod.get("/v1/goals")[0] for pod in guide.ledgers()] == [401] * 3
    said = guide.follow("first cosignature")
    assert "All is well" in said
    assert "Verified: 6 events of goal invoice-1001" in said
    password = guide.cluster.secrets["counterfoil-bucket"]["AWS_SECRET_ACCESS_KEY"]
    for secret in (guide.shell.read("keys").strip(), "PRIVATE KEY", password):
        assert secret not in repr(guide.cluster.objects)


def upgrade(guide):
    guide.follow("Changing options")
    assert [led for _, led in guide.shell.deleted] == [False, False, True]
    assert len({name for name, _ in guide.shell.deleted}) == 3
    guide.record()


def check_dashboard(guide):
    token = guide.shell.read("operator.token").strip()
    witness = guide.cluster.pods["counterfoil-witness-0"]
    texts = {"ledger": guide.leader().get("/metrics", token=token)[1], "witness": witness.get("/metrics")[1]}
    queries = list(dashboard.queries())
    assert len(queries) > 30
    for query, labels in queries:
        dashboard.check_query(query, labels, **texts)
    for wrong in (
        "counterfoil_ledger_events",
        'counterfoil_in_flight{limit="x"}',
        "sum by (x) (counterfoil_in_flight)",
    ):
        with pytest.raises(AssertionError):
            dashboard.check_query(wrong, [], **texts)


def lose_the_leader(guide):
    """It hangs first, so that only a router can end a client's connection to it. Then it dies with its volume."""
    leader, address = guide.leader(), guide.cluster.address("counterfoil-ledger")
    tls = ssl.create_default_context(cafile=guide.shell.folder / "ledger-ca.pem")
    with tls.wrap_socket(socket.create_connection((address, 7420), LIMIT), server_hostname=address) as connection:
        leader.process.send_signal(signal.SIGSTOP)
        assert connection.recv(1) == b""
    leader.kill()
    guide.record()
    guide.cluster.delete_pod(leader.name)
    shutil.rmtree(guide.cluster.claim(f"data-{leader.name}"))
    guide.cluster.settle()
    token = guide.shell.read("operator.token").strip()
    assert guide.cluster.pods[leader.name].get("/v1/goals/invoice-1001", token=token)[0] == 200


def restore_the_witness(guide):
    claim, snapshot = guide.cluster.claim("data-counterfoil-witness-0"), guide.cluster.folder / "snapshot"
    scale = "helm upgrade counterfoil-witness deploy/helm/counterfoil-witness -f witness.yaml --set replicas="
    guide.shell.run(f"{scale}0")
    shutil.copytree(claim, snapshot, ignore=shutil.ignore_patterns("socket"))
    guide.shell.run(f"{scale}1")
    guide.record()
    guide.shell.run(f"counterfoil prove invoice-{guide.goals} 5 -o last; {scale}0")
    shutil.rmtree(claim)
    snapshot.rename(claim)
    guide.follow("Restoring a witness")
    assert list(claim.glob("data/resume-*")), "the witness does not know that it was restored"
    guide.record()


def mistype_the_credential(guide):
    """A standby that has its volume is Ready without its bucket, so the restart must not take that for health."""
    secret, leader = guide.cluster.secrets["counterfoil-bucket"], guide.leader()
    password, secret["AWS_SECRET_ACCESS_KEY"] = secret["AWS_SECRET_ACCESS_KEY"], "mistyped"
    restart = "FOLLOW_SECONDS=1 bash deploy/helm/restart-ledger.sh counterfoil-ledger 2>&1 || echo status $?"
    # The restart comes to this one last among the standbys, unless it sees that it is broken already.
    *_, name = (pod.name for pod in guide.ledgers() if pod is not leader)
    guide.cluster.delete_pod(name)
    guide.cluster.settle()
    guide.shell.deleted.clear()
    said = guide.shell.run(restart)
    assert guide.shell.deleted == [(name, False)]
    assert guide.cluster.pods[name].is_ready
    for words in (name, "cannot reach its bucket", f"{leader.name} has not been restarted", "status 1"):
        assert words in said
    assert guide.leader() is leader
    guide.record()
    # The next restart, which changing the key makes, must mend that standby.
    secret["AWS_SECRET_ACCESS_KEY"] = password


def change_the_key(guide):
    guide.follow("Changing the ledger's key")
    both = guide.shell.read("ledger.vkey") + guide.shell.read("new.vkey")
    assert [pod.execute("counterfoil-ledger", "keys", "data").stdout for pod in guide.ledgers()] == [both] * 3
    guide.record()


def mistype_the_bucket(guide):
    """A new pod on an empty prefix must fail, and not start a second log with the ledger's key."""
    upgrade = 'helm upgrade counterfoil-ledger deploy/helm/counterfoil-ledger "${VALUES[@]}"'
    guide.shell.run(f"{upgrade} --set bucket.url=s3://evidence/typo")
    guide.cluster.delete_pod("counterfoil-ledger-0")
    shutil.rmtree(guide.cluster.claim("data-counterfoil-ledger-0"))
    guide.cluster.reconcile()
    pod = guide.cluster.pods["counterfoil-ledger-0"]
    assert pod.process.wait(LIMIT) == 2
    assert "holds no ledger yet" in pod.log()


@pytest.mark.timeout(600)
def test_the_guide_works_and_what_it_installs_survives_failures(guide):
    install(guide)
    upgrade(guide)
    check_dashboard(guide)
    lose_the_leader(guide)
    restore_the_witness(guide)
    mistype_the_credential(guide)
    change_the_key(guide)
    mistype_the_bucket(guide)
    assert not guide.blocks
