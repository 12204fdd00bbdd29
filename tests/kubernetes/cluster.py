"""A stand-in for a cluster's controllers. It keeps a local pod for each replica that the rendered objects ask for."""

import contextlib

from services import eventually

from .charts import NAMESPACE, selects
from .network import Network
from .pod import Pod


class Cluster(contextlib.ExitStack):
    """Leaving it ends all its processes."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.objects, self.secrets, self.pods = folder, {}, {}, {}
        self.network = self.enter_context(Network())
        self.nameserver = self.network.serve_names(self._resolve)
        self._addresses = {}
        self.callback(lambda: [pod.kill() for pod in self.pods.values()])

    def address(self, service):
        """The address of the Service with this name, which need not exist yet."""
        if service not in self._addresses:
            self._addresses[service] = self.network.new_address()
        return self._addresses[service]

    def apply(self, objects):
        for new in objects:
            key = new["kind"], new["metadata"]["name"]
            if new["kind"] == "Service" and "clusterIP" not in new["spec"] and key not in self.objects:
                self._expose(new)
            self.objects[key] = new
        self.settle()

    def settle(self):
        """Returns once every pod that is asked for runs and is ready."""
        self.reconcile()
        for pod in self.pods.values():
            eventually(pod.tend)

    def reconcile(self):
        """Deletes the pods that are no longer asked for or are out of date, and starts those that are missing."""
        wanted = dict(self._replicas())
        for name, pod in list(self.pods.items()):
            spec = wanted.get(name)
            is_kept = spec and (spec["template"] == pod.template or spec.get("updateStrategy") == {"type": "OnDelete"})
            if not is_kept:
                self.delete_pod(name)
        for name, spec in wanted.items():
            if name not in self.pods:
                volumes = [claim["metadata"]["name"] for claim in spec.get("volumeClaimTemplates", [])]
                claims = {volume: self.claim(f"{volume}-{name}") for volume in volumes}
                self.pods[name] = Pod(self, name, spec["template"], claims)
                self.pods[name].start()

    def claim(self, name):
        return self.folder / "claims" / name

    def delete_pod(self, name):
        self.pods[name].stop()
        del self.pods[name]

    def select(self, labels):
        return [pod for _, pod in sorted(self.pods.items()) if selects(labels, pod.template["metadata"])]

    def _replicas(self):
        for (kind, name), found in self.objects.items():
            if kind in ("StatefulSet", "Deployment"):
                yield from ((f"{name}-{ordinal}", found["spec"]) for ordinal in range(found["spec"]["replicas"]))

    def _expose(self, service):
        (port,), labels = service["spec"]["ports"], service["spec"]["selector"]
        self.network.relay(
            (self.address(service["metadata"]["name"]), port["port"]),
            lambda: [(pod.address, pod.port(port["targetPort"])) for pod in self.select(labels) if pod.is_ready],
        )

    def _resolve(self, name):
        """Only a StatefulSet's pod has a name, under the headless Service that the set names."""
        host, _, domain = name.partition(".")
        owner = self.objects.get(("StatefulSet", host.rpartition("-")[0]))
        if not owner or domain != f"{owner['spec']['serviceName']}.{NAMESPACE}.svc.cluster.local":
            return None
        service = self.objects["Service", owner["spec"]["serviceName"]]["spec"]
        pods = self.select(service["selector"]) if service.get("clusterIP") == "None" else []
        return next((pod.address for pod in pods if pod.name == host), None)
