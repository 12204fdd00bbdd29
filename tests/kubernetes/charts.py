"""Running Helm, whose program the variable HELM names, on the charts. It never asks a cluster."""

import os
import shutil
import subprocess

import yaml

from services import LIMIT, ROOT

LEDGER, WITNESS = (ROOT / "deploy/helm" / f"counterfoil-{name}" for name in ("ledger", "witness"))
NAMESPACE = "evidence"
OLDEST, NEWEST = "1.30", "1.36"


def tool(variable):
    program = shutil.which(os.environ.get(variable, ""))
    assert program, f"set {variable}, as `make test-kubernetes` does"
    return os.path.abspath(program)


def helm(folder, *arguments):
    command = [tool("HELM"), *arguments, "--namespace", NAMESPACE, "--kube-version", OLDEST]
    return subprocess.run(command, cwd=folder, env={"HOME": folder}, capture_output=True, text=True, timeout=LIMIT)


def render(folder, *arguments):
    """The objects that `helm install` would create with these `arguments`."""
    done = helm(folder, "template", *arguments)
    assert done.returncode == 0, done.stderr
    return [found for found in yaml.safe_load_all(done.stdout) if found]


def selects(labels, metadata):
    return labels.items() <= metadata["labels"].items()
