"""What the charts render, and which values they refuse."""

import re

import kubernetes_validate
import pytest
import yaml

from services import ROOT

from .charts import LEDGER, NEWEST, OLDEST, WITNESS, helm, render, selects

COMMON = {"image": {"repository": "counterfoil"}, "tls": {"secretName": "tls"}}
REQUIRED = {
    LEDGER: COMMON
    | {"origin": "a.example", "keys": {"secretName": "keys"}, "bucket": {"url": "s3://a/b"}, "policy": "quorum none"},
    WITNESS: COMMON | {"name": "w.example", "ledgers": ["a.example+0123abcd+AQ=="]},
}
MONITOR = {"enabled": True, "labels": {"release": "prometheus"}, "tlsConfig": {"serverName": "a.example"}}
OPTIONAL = {
    "imagePullSecrets": [{"name": "pull"}],
    "env": [{"name": "AWS_SECRET_ACCESS_KEY", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}}],
    "service": {"type": "LoadBalancer", "annotations": {"a": "b"}, "loadBalancerSourceRanges": ["192.0.2.0/24"]},
    "persistence": {"storageClass": "fast"},
    "listenAddress": "[::]",
    "nodeSelector": {"a": "b"},
    "tolerations": [{"key": "a", "operator": "Exists"}],
    "priorityClassName": "high",
    "podLabels": {"a": "b"},
    "podAnnotations": {"a": "b"},
    "podSecurityContext": {"runAsUser": None, "runAsGroup": None, "fsGroup": None},
}
EVERYTHING = {
    LEDGER: OPTIONAL
    | {
        "bootstrap": True,
        "antiAffinity": "preferred",
        "updateStrategy": "RollingUpdate",
        "files": {"secretName": "files"},
        "podMonitor": MONITOR | {"tokenSecretName": "token"},
        "serviceAccount": {"annotations": {"a": "b"}},
        "extraVolumes": [{"name": "extra", "emptyDir": {}}],
        "extraVolumeMounts": [{"name": "extra", "mountPath": "/extra"}],
    },
    WITNESS: OPTIONAL
    | {"podMonitor": MONITOR, "restore": {"restored": True, "resumeFrom": ["a\nb"], "neverSigned": ["b.example"]}},
}
charts = pytest.mark.parametrize("chart", [LEDGER, WITNESS], ids=["ledger", "witness"])


def values(folder, chart, more):
    """Helm's options for the values that `chart` requires, and `more`."""
    (folder / "required.yaml").write_text(yaml.safe_dump(REQUIRED[chart]))
    (folder / "more.yaml").write_text(yaml.safe_dump(more))
    return "-f", "required.yaml", "-f", "more.yaml"


@charts
@pytest.mark.parametrize("is_full", [False, True], ids=["defaults", "everything"])
def test_a_chart_lints_and_renders_valid_confined_pods(tmp_path, chart, is_full):
    options = values(tmp_path, chart, EVERYTHING[chart] if is_full else {})
    linted = helm(tmp_path, "lint", "--strict", chart, *options)
    assert linted.returncode == 0, linted.stdout
    objects = render(tmp_path, "r" * 53, chart, *options)
    pods = [found["spec"]["template"] for found in objects if "template" in found.get("spec", {})]
    assert len(pods) == (2 if chart == LEDGER else 1)
    for found in objects:
        assert len(found["metadata"]["name"]) <= 52
        if found["kind"] != "PodMonitor":
            kubernetes_validate.validate(found, NEWEST if is_full else OLDEST, strict=True)
        if selector := found.get("spec", {}).get("selector"):
            assert sum(selects(selector.get("matchLabels", selector), pod["metadata"]) for pod in pods) == 1
    for pod in (pod["spec"] for pod in pods):
        assert pod["securityContext"]["runAsNonRoot"]
        assert not pod["automountServiceAccountToken"]
        for container in pod["containers"] + pod.get("initContainers", []):
            confined = {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True}
            assert container["securityContext"] == confined | {"capabilities": {"drop": ["ALL"]}}


@pytest.mark.parametrize(
    ("chart", "missing"),
    [(LEDGER, "repository origin policy url /keys /tls"), (WITNESS, "repository name /tls")],
    ids=["ledger", "witness"],
)
def test_a_chart_names_every_value_that_is_missing(tmp_path, chart, missing):
    done = helm(tmp_path, "template", chart)
    assert done.returncode == 1
    assert [name for name in missing.split() if name not in done.stderr] == []


@pytest.mark.parametrize(
    ("chart", "wrong", "named"),
    [
        (LEDGER, {"config": {"behind-tls-proxy": True}}, "behind-tls-proxy"),
        (LEDGER, {"env": [{"name": "AWS_SECRET_ACCESS_KEY", "value": "a"}]}, "valueFrom"),
        (LEDGER, {"config": {"webhook": [{"name": "a", "form": "slack", "url": "https://a.example"}]}}, "url-file"),
        (LEDGER, {"podMonitor": MONITOR}, "tokenSecretName"),
        (LEDGER, {"replica": 2}, "replica"),
        (WITNESS, {"replicas": 2}, "replicas"),
        (WITNESS, {"persistence": {"accessMode": "ReadWriteMany"}}, "accessMode"),
        (WITNESS, {"ledgers": []}, "would cosign nothing"),
    ],
)
def test_an_unsafe_or_mistyped_value_is_refused(tmp_path, chart, wrong, named):
    done = helm(tmp_path, "template", chart, *values(tmp_path, chart, wrong))
    assert done.returncode == 1
    assert named in done.stderr


@charts
def test_a_chart_fits_the_image_of_this_version(chart):
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "Cargo.toml").read_text(), re.MULTILINE)
    assert yaml.safe_load((chart / "Chart.yaml").read_text())["appVersion"] == version
    user = yaml.safe_load((chart / "values.yaml").read_text())["podSecurityContext"]
    assert f"USER {user['runAsUser']}:{user['runAsGroup']}" in (ROOT / "Dockerfile").read_text()
