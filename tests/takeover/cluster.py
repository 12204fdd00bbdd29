"""Two ledgers and a witness on one MinIO, whose program the variable MINIO names."""

import contextlib
import os
import shutil
import socket
import subprocess
import urllib.request

from services import LIMIT, PROGRAM, Ledger, eventually

USER, PASSWORD = "counterfoil", "only-for-this-test"
LEDGER, WITNESS = (PROGRAM.with_name(f"counterfoil-{name}") for name in ("ledger", "witness"))

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def answers(url):
    try:
        with _http.open(url, timeout=LIMIT):
            return True
    except OSError:
        return False


class Member(Ledger):
    """A ledger that the cluster has started."""

    def __init__(self, process, url):
        self._process, self.url = process, url

    def leads(self):
        return answers(f"{self.url}/readyz")

    def kill(self):
        self._process.kill()
        self._process.wait(LIMIT)


class Cluster(contextlib.ExitStack):
    """Leaving it ends all its processes."""

    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self.members = []

    def start(self, config):
        """Both ledgers get the same `config`."""
        bucket = self._start_minio()
        (ledger_key,) = self._run(LEDGER, "init", "first", "--origin", "localhost/ledger").splitlines()
        _, witness_key = self._run(WITNESS, "init", "witness", "--name", "localhost/witness").splitlines()
        _, witness = self._serve(WITNESS, "witness", "--ledger", ledger_key)
        self.write("policy", f"log {ledger_key}\nwitness local {witness_key} {witness}\nquorum local\n")
        self.write("ledger.toml", config)
        (self._folder / "second").mkdir()
        shutil.copy(self._folder / "first/keys", self._folder / "second/keys")
        options = ["--config", "ledger.toml", "--policy", "policy", "--bucket", "s3://evidence/prod"]
        for name in ("first", "second"):
            self.members.append(Member(*self._serve(LEDGER, name, *options, env=bucket)))
            self.leader()

    @property
    def urls(self):
        return ",".join(member.url for member in self.members)

    def leader(self):
        return eventually(lambda: next(filter(Member.leads, self.members), None))

    def write(self, name, text):
        (self._folder / name).write_text(text)

    def cli(self, *arguments):
        """Runs `counterfoil`, which must succeed, and gives what it prints."""
        return self._run(PROGRAM, *arguments, env={"COUNTERFOIL_LEDGER": self.urls})

    def _run(self, *command, env=None):
        done = subprocess.run(command, cwd=self._folder, env=env or {}, capture_output=True, text=True, timeout=LIMIT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _spawn(self, *command, env):
        process = subprocess.Popen(command, cwd=self._folder, env=env, stdout=subprocess.PIPE, text=True)
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def _serve(self, program, name, *options, env=None):
        process = self._spawn(program, "serve", name, "--listen", "127.0.0.1:0", *options, env=env or {})
        line = process.stdout.readline()
        assert line.startswith("listening on "), f"{name} did not start"
        return process, line.split()[-1]

    def _start_minio(self):
        """Gives the variables with which a ledger finds it."""
        program = shutil.which(os.environ.get("MINIO", ""))
        assert program, "set MINIO, as `make test-bucket` does"
        (self._folder / "data/evidence").mkdir(parents=True)
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = f"127.0.0.1:{free.getsockname()[1]}"
        settings = {"MINIO_UPDATE": "off", "MINIO_BROWSER": "off", "MINIO_CI_CD": "on", "HOME": str(self._folder)}
        account = {"MINIO_ROOT_USER": USER, "MINIO_ROOT_PASSWORD": PASSWORD}
        command = [os.path.abspath(program), "server", "data", "--quiet", "--address", address]
        minio = self._spawn(*command, env=settings | account)
        eventually(lambda: minio.poll() is not None or answers(f"http://{address}/minio/health/cluster"))
        assert minio.poll() is None, "MinIO did not start"
        return {
            "AWS_ENDPOINT": f"http://{address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": USER,
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
        }
