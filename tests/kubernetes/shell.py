"""An operator's shell, in which `kubectl` and `helm` work on the stand-in cluster and can reach no other."""

import json
import os
import socketserver
import subprocess
import sys
import traceback

from services import PROGRAM, ROOT

from .charts import render

FORWARD = """#!{python} -IS
import json, os, socket, sys
with socket.create_connection({address!r}).makefile("rw") as cluster:
    print(json.dumps([os.path.basename(sys.argv[0]), *sys.argv[1:]]), file=cluster, flush=True)
    status, output = json.load(cluster)
print(output, end="", file=sys.stderr if status else sys.stdout)
sys.exit(status)
"""


class Shell:
    """Its exported variables and its `VALUES` last from one script to the next."""

    def __init__(self, cluster):
        self.folder, self._cluster = cluster.folder / "operator", cluster
        # The pods that `kubectl` has deleted, each with whether it led at the time.
        self.deleted = []
        (self.folder / "bin").mkdir(parents=True)
        for name in ("deploy", "examples"):
            (self.folder / name).symlink_to(ROOT / name)
        shell = self

        class Call(socketserver.StreamRequestHandler):
            def handle(self):
                try:
                    answer = shell._answer(json.loads(self.rfile.readline()))
                except Exception:
                    answer = 1, traceback.format_exc()
                self.wfile.write(json.dumps(answer).encode())

        address = cluster.network.serve(socketserver.TCPServer((cluster.network.new_address(), 0), Call))
        for name in ("kubectl", "helm"):
            self.write(f"bin/{name}", FORWARD.format(python=sys.executable, address=address))
            (self.folder / "bin" / name).chmod(0o755)
        self.write("variables", "")

    def run(self, script):
        """Runs `script`, every command of which must succeed, and gives what it prints."""
        whole = f"set -eo pipefail; VALUES=(); source variables\n{script}\n(export -p; declare -p VALUES) > variables"
        env = {"PATH": f"{self.folder}/bin:{PROGRAM.parent}:{os.defpath}", "HOME": self.folder}
        done = subprocess.run(["bash", "-c", whole], cwd=self.folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, f"{script}\n{done.stdout}{done.stderr}"
        return done.stdout

    def read(self, name):
        return (self.folder / name).read_text()

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def _answer(self, command):
        cluster, output = self._cluster, ""
        match command:
            case ["helm", "install" | "upgrade", *arguments]:
                cluster.apply(render(self.folder, *(argument for argument in arguments if argument != "--wait")))
            case ["kubectl", "create", "secret", "generic", name, "--from-file", file]:
                cluster.secrets[name] = {os.path.basename(file): self.read(file)}
            case ["kubectl", "create", "secret", "generic", name, "--from-env-file", file]:
                cluster.secrets[name] = dict(line.split("=", 1) for line in self.read(file).splitlines())
            case ["kubectl", "create", "secret", "tls", name, "--cert", certificate, "--key", key]:
                cluster.secrets[name] = {"tls.crt": self.read(certificate), "tls.key": self.read(key)}
            case ["kubectl", "delete", "secret", name]:
                del cluster.secrets[name]
            case ["kubectl", "delete", "pod", name]:
                self.deleted.append((name, cluster.pods[name].get("/readyz")[0] == 200))
                cluster.delete_pod(name)
            case ["kubectl", "wait", *_]:
                cluster.settle()
            case ["kubectl", "exec", name, "--", *arguments]:
                done = cluster.pods[name].execute(*arguments)
                return done.returncode, done.stderr if done.returncode else done.stdout
            case ["kubectl", "get", "pods", "--selector", selector, "--output", "jsonpath={.items[*].metadata.name}"]:
                pods = cluster.select(dict(label.split("=") for label in selector.split(",")))
                output = " ".join(pod.name for pod in pods)
            case _:
                return 1, f"the stand-in does not know {command}"
        return 0, output
