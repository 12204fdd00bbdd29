"""What a kubelet does for one pod, with local processes in place of containers."""

import http.client
import ssl
import subprocess
import time

from services import LIMIT, PROGRAM

from .charts import tool

# A kubelet's probes do not verify certificates either.
UNVERIFIED = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
UNVERIFIED.check_hostname, UNVERIFIED.verify_mode = False, ssl.CERT_NONE


class Pod:
    """A pod with one container, which starts once the init containers have succeeded."""

    def __init__(self, cluster, name, template, claims):
        """`claims` gives the folder of each persistent volume."""
        self.name, self.template, self.address = name, template, cluster.network.new_address()
        self.is_ready, self.restarts, self.process = False, 0, None
        self._cluster, self._claims, self._folder = cluster, claims, cluster.folder / "pods" / self.address
        self._folder.mkdir(parents=True)
        self._log = self._folder / "log"
        (self._container,) = template["spec"]["containers"]

    def start(self):
        for container in self.template["spec"].get("initContainers", []):
            self._mount(container)
            done = self._run(container, container["command"])
            assert done.returncode == 0, f"{self.name}: {done.stderr}"
        self._start_container()

    def stop(self):
        self.is_ready = False
        if self.process.poll() is None:
            self.process.terminate()
            status = self.process.wait(self.template["spec"]["terminationGracePeriodSeconds"])
            assert status == 0 or self._container["name"] == "router", self.log()

    def kill(self):
        self.is_ready = False
        if self.process:
            self.process.kill()
            self.process.wait(LIMIT)

    def tend(self):
        """Starts the container again if it has ended, and says whether it has passed its probes since it started."""
        if self.process.poll() is not None:
            self.is_ready, self.restarts = False, self.restarts + 1
            assert self.restarts < 6, f"{self.name} keeps failing:\n{self.log()}"
            # A kubelet backs off too.
            time.sleep(0.2 * 2**self.restarts)
            self._start_container()
        probes = [probe["httpGet"] for key, probe in self._container.items() if key.endswith("Probe")]
        answers = (self.get(probe["path"], probe["port"], probe.get("scheme", "HTTP")) for probe in probes)
        self.is_ready = self.is_ready or all(status == 200 for status, _ in answers)
        return self.is_ready

    def port(self, name):
        (port,) = (port["containerPort"] for port in self._container["ports"] if port["name"] == name)
        return port

    def get(self, path, port="https", scheme="HTTPS", token=None):
        """The status and the body, or the status 0 if nothing answers."""
        if scheme == "HTTPS":
            connection = http.client.HTTPSConnection(self.address, self.port(port), timeout=LIMIT, context=UNVERIFIED)
        else:
            connection = http.client.HTTPConnection(self.address, self.port(port), timeout=LIMIT)
        try:
            connection.request("GET", path, headers={"authorization": f"Bearer {token}"} if token else {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        except OSError:
            return 0, ""
        finally:
            connection.close()

    def execute(self, *command):
        return self._run(self._container, command)

    def log(self):
        return self._log.read_text()

    def _start_container(self):
        self._mount(self._container)
        with self._log.open("a") as log:
            launch = self._launch(self._container, self._container["command"])
            self.process = subprocess.Popen(**launch, stdout=log, stderr=log)

    def _run(self, container, command):
        return subprocess.run(**self._launch(container, command), capture_output=True, text=True, timeout=LIMIT)

    def _launch(self, container, command):
        env = {}
        for source in container.get("envFrom", []):
            env |= self._cluster.secrets[source["secretRef"]["name"]]
        env |= {variable["name"]: variable["value"] for variable in container.get("env", [])}
        program = {"haproxy": tool("HAPROXY"), "sh": "/bin/sh"}.get(command[0], PROGRAM.with_name(command[0]))
        arguments = [self._localize(container, argument) for argument in command[1:]]
        folder = self._localize(container, container["workingDir"]) if "workingDir" in container else self._folder
        return {"args": [program, *arguments], "env": env, "cwd": folder}

    def _volume(self, name):
        return self._claims.get(name, self._folder / name)

    def _localize(self, container, text):
        """`text`, with this machine's folders and addresses in place of the container's."""
        for mount in container["volumeMounts"]:
            text = text.replace(mount["mountPath"], str(self._volume(mount["name"])))
        nameserver = "nameserver cluster {}:{}".format(*self._cluster.nameserver)
        for host in ("0.0.0.0", "localhost"):
            text = text.replace(f"{host}:", f"{self.address}:")
        return text.replace("parse-resolv-conf", nameserver)

    def _mount(self, container):
        volumes = {volume["name"]: volume for volume in self.template["spec"]["volumes"]}
        for name in (mount["name"] for mount in container["volumeMounts"]):
            self._volume(name).mkdir(parents=True, exist_ok=True)
            if name in self._claims:
                continue
            if secret := volumes[name].get("secret"):
                files, mode = self._cluster.secrets[secret["secretName"]], secret["defaultMode"]
            else:
                data = self._cluster.objects["ConfigMap", volumes[name]["configMap"]["name"]]["data"]
                files, mode = {key: self._localize(container, text) for key, text in data.items()}, 0o644
            for key, text in files.items():
                path = self._volume(name) / key
                path.unlink(missing_ok=True)
                path.write_text(text)
                path.chmod(mode)
