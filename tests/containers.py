"""Cluster managers on loopback, whose containers are plain processes.

Kubernetes has its real API server, and a stand-in for the scheduler and the kubelet. YARN is a mock, made from Hadoop's
pages "YARN Service API" and "ResourceManager REST APIs", and from the source of `ApiServer` where those are silent.
"""

import base64
import contextlib
import http.server
import itertools
import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path

from conftest import ROOT
from services import PASSWORD, Service, _program, _run, free_ports, site_file

from firesteel.engine import binary

IMAGE = "firesteel:latest"


class Node:
    """Has Firesteel installed, and gives a container nothing of the tests' own environment."""

    def __init__(self, folder):
        self.folder, self.numbers = folder, itertools.count()
        (folder / "bin").mkdir()
        (folder / "bin/firesteel").symlink_to(binary())
        self.environment = {"PATH": f"{folder}/bin:/usr/bin:/bin", "HOME": str(folder)}
        self.environment |= {"PYSPARK_PYTHON": sys.executable, "PYTHONPATH": str(ROOT / "python")}

    def new_folder(self):
        (folder := self.folder / f"c{next(self.numbers)}").mkdir()
        return folder

    def start(self, command, folder, environment):
        with (log := self.new_folder() / "log").open("w") as output:
            options = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output, "start_new_session": True}
            process = subprocess.Popen(command, cwd=folder, env=self.environment | environment, **options)
        process.log = log
        return process


def signal_all(process, how):
    if process.poll() is None:
        os.killpg(process.pid, how)


class Repeating(threading.Thread):
    def __init__(self, step):
        super().__init__(daemon=True)
        self.step, self.stopping = step, threading.Event()
        self.start()

    def run(self):
        while not self.stopping.wait(0.1):
            self.step()

    def stop(self):
        self.stopping.set()
        self.join()


class Kubernetes(Service):
    """`pods` has every pod that ever ran, by its name, as it was specified and with its process."""

    def prepare(self):
        self.url, self.pods, self.kubelet = f"https://127.0.0.1:{self.port}", {}, None
        self.node, self.kubectl = Node(self.folder), _program("kubectl", "kubernetes-client")
        _run("openssl", "genrsa", "-out", "accounts.key", "2048", cwd=self.folder)
        (self.folder / "tokens.csv").write_text(f'{PASSWORD},tester,tester,"system:masters"\n')

    def commands(self):
        clients, peers = (f"http://127.0.0.1:{port}" for port in free_ports(2))
        etcd = f"""--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients}
            --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"""
        server = f"""--etcd-servers={clients} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --cert-dir=.
            --secure-port={self.port} --endpoint-reconciler-type=none --token-auth-file=tokens.csv
            --authorization-mode=RBAC --disable-admission-plugins=ServiceAccount --service-account-issuer={self.url}
            --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
            --service-cluster-ip-range=10.0.0.0/24 --enable-priority-and-fairness=false"""
        return [
            [_program("etcd", "etcd"), *etcd.split()],
            [_program("kube-apiserver", "kubernetes-server"), *server.split()],
        ]

    def probe(self):
        super().probe()
        self.trust = ssl.create_default_context(cafile=self.folder / "apiserver.crt")
        self.trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        assert self.call("GET", "namespaces/default")
        self.kubelet = Repeating(self.tend_pods)

    def stop(self):
        if self.kubelet:
            self.kubelet.stop()
        for _, process in self.pods.values():
            signal_all(process, signal.SIGKILL)
            process.wait()
        super().stop()

    def call(self, method, path, body=None):
        """None for what is not there."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {PASSWORD}", "Content-Type": kind}
        url = self.url + (path if path.startswith("/") else f"/api/v1/{path}")
        request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
        handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self.trust)
        try:
            with urllib.request.build_opener(*handlers).open(request) as response:
                return json.load(response)
        except urllib.error.HTTPError as error:
            with error:
                assert error.code == 404, error.read()

    def kubeconfig(self, namespace, token=PASSWORD):
        cluster = {"server": self.url, "certificate-authority": str(self.folder / "apiserver.crt")}
        parts = {"cluster": cluster, "user": {"token": token}}
        parts["context"] = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {f"{kind}s": [{"name": "test", kind: part}] for kind, part in parts.items()}
        (file := self.node.new_folder() / "kubeconfig").write_text(json.dumps(config | {"current-context": "test"}))
        return str(file)

    def tend_pods(self):
        pods = {pod["metadata"]["name"]: pod for pod in self.call("GET", "pods")["items"]}
        for name, pod in pods.items():
            path = f"namespaces/{pod['metadata']['namespace']}/pods/{name}"
            process, is_doomed = self.pods.get(name, [None] * 2)[1], "deletionTimestamp" in pod["metadata"]
            if is_doomed and process and process.poll() is None:
                if not vars(process).setdefault("was_told", False):
                    process.terminate()
                    process.was_told = True
            elif is_doomed:
                self.call("DELETE", f"{path}?gracePeriodSeconds=0")
            elif "nodeName" not in pod["spec"]:
                self.call("POST", f"{path}/binding", {"metadata": {"name": name}, "target": {"name": "node"}})
            elif pod["spec"]["containers"][0]["image"] != IMAGE:
                self.report(pod, "Pending", waiting={"reason": "ImagePullBackOff", "message": "no such image"})
            elif process is None:
                self.run_pod(pod)
            elif process.poll() is not None and pod["status"]["phase"] == "Running":
                code = process.returncode if process.returncode >= 0 else 128 - process.returncode
                ended = {"exitCode": code, "reason": "Error", "message": process.log.read_text()[-2048:]}
                self.report(pod, "Failed" if code else "Succeeded", terminated=ended)

    def report(self, pod, phase, **state):
        container = {"name": pod["spec"]["containers"][0]["name"], "state": state}
        path = "namespaces/{namespace}/pods/{name}/status".format_map(pod["metadata"])
        self.call("PATCH", path, {"status": {"phase": phase, "containerStatuses": [container]}})

    def secret(self, namespace, name):
        found = self.call("GET", f"namespaces/{namespace}/secrets/{name}")
        return found and {key: base64.b64decode(value).decode() for key, value in found["data"].items()}

    def run_pod(self, pod):
        """A volume is a new folder, whose path takes the place of the mount's. It waits for missing secrets."""
        name, namespace, container = pod["metadata"]["name"], pod["metadata"]["namespace"], pod["spec"]["containers"][0]
        volumes, mounts = {it["name"]: it for it in pod["spec"].get("volumes", [])}, {}
        for mount in container.get("volumeMounts", []):
            source = volumes[mount["name"]].get("secret")
            if (files := self.secret(namespace, source["secretName"]) if source else {}) is None:
                return
            mounts[mount["mountPath"]] = folder = self.node.new_folder()
            for key, text in files.items():
                (folder / key).write_text(text)
        environment = {}

        def expand(text):
            text = re.sub(r"\$\$|\$\((\w+)\)", lambda it: environment.get(it[1], it[0]) if it[1] else "$", text)
            return next((text.replace(path, str(it), 1) for path, it in mounts.items() if text.startswith(path)), text)

        for variable in container.get("env", []):
            match variable:
                case {"valueFrom": {"fieldRef": {"fieldPath": field}}}:
                    value = {"status.podIP": "127.0.0.1", "metadata.name": name}[field]
                case {"valueFrom": {"secretKeyRef": source}}:
                    value = self.secret(namespace, source["name"])[source["key"]]
                case _:
                    value = expand(variable["value"])
            environment[variable["name"]] = value
        # A process cannot be given the account's usual mount, so its real token comes in a kubeconfig.
        account = f"namespaces/{namespace}/serviceaccounts/{pod['spec'].get('serviceAccountName', 'default')}"
        token = self.call("POST", f"{account}/token", {"spec": {}})
        environment["KUBECONFIG"] = self.kubeconfig(namespace, token["status"]["token"] if token else "none")
        folder = mounts.get(container.get("workingDir")) or self.node.new_folder()
        self.pods[name] = pod, self.node.start(list(map(expand, container["args"])), folder, environment)
        self.report(pod, "Running", running={})


class YarnService:
    MOST_FAILURES = 2

    def __init__(self, yarn, spec):
        self.yarn, self.spec, (self.component,) = yarn, spec, spec["components"]
        self.id, self.numbers = f"application_1_{len(yarn.history):04}", itertools.count()
        self.state, self.final, self.diagnostics = "ACCEPTED", "UNDEFINED", ""
        self.instances, self.processes, self.failures = {}, [], 0
        self.flex(self.component["number_of_containers"])

    def flex(self, count):
        assert count >= len(self.instances), "flexing down would end the newest, whatever they hold"
        while len(self.instances) < count:
            self.instances[f"{self.component['name']}-{next(self.numbers)}"] = None

    def end_instance(self, name):
        if process := self.instances.pop(name):
            signal_all(process, signal.SIGTERM)

    def finish(self, final, diagnostics=""):
        self.state, self.final, self.diagnostics = "FINISHED", final, diagnostics
        for name in list(self.instances):
            self.end_instance(name)

    def launch(self, name):
        folder, configuration = self.yarn.node.new_folder(), self.component["configuration"]
        (place := folder / self.yarn.resources).mkdir(exist_ok=True)
        for file in configuration["files"]:
            localize = {"STATIC": shutil.copy, "ARCHIVE": shutil.unpack_archive}[file["type"]]
            localize(self.yarn.fetch(file["src_file"]), place / file["dest_file"])
        exports = "".join(f'export {key}="{value}"\n' for key, value in configuration["env"].items())
        script = f'{exports}exec /bin/bash -c "{self.component["launch_command"]}"'
        command = ["bash", "-c", script.replace("${COMPONENT_INSTANCE_NAME}", name)]
        self.processes.append(self.yarn.node.start(command, folder, {"HADOOP_CONF_DIR": str(self.yarn.conf)}))
        return self.processes[-1]

    def tend(self):
        self.state = "RUNNING" if self.state == "ACCEPTED" else self.state
        for name, process in list(self.instances.items()):
            if process and process.poll() is None:
                continue
            if process and self.component["restart_policy"] == "NEVER":
                return self.finish("FAILED" if process.returncode else "SUCCEEDED")
            self.failures += bool(process)
            if self.failures > self.MOST_FAILURES:
                return self.finish("FAILED", f"[COMPONENT {self.component['name']}]: Failed {self.failures} times")
            self.instances[name] = self.launch(name)
        return None


class YarnHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url, length = urllib.parse.urlsplit(self.path), int(self.headers.get("Content-Length", 0))
        body = json.loads(self.rfile.read(length) or "null")
        with self.server.lock:
            if urllib.parse.parse_qs(url.query).get("user.name") != ["tester"]:
                status, answer = 403, {"diagnostics": "Not authorized"}
            elif body and self.headers["Content-Type"] != "application/json":
                status, answer = 415, {}
            else:
                status, answer = self.server.answer(self.command, url.path.split("/")[1:], body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    do_POST = do_PUT = do_DELETE = do_GET

    def log_message(self, *_):
        pass


class Yarn(http.server.ThreadingHTTPServer):
    """The second of two resource managers, of which the first is down. `history` has every service there ever was."""

    resources = "resources"

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), YarnHandler)
        self.node, self.lock, self.services, self.history = Node(folder), threading.Lock(), {}, []
        self.conf, self.staging = self.node.new_folder(), self.node.new_folder()
        settings = {"ha.enabled": "true", "ha.rm-ids": "a,b", "hostname.b": "127.0.0.1"}
        settings["webapp.address.a"] = f"127.0.0.1:{free_ports(1)[0]}"
        settings["webapp.address.b"] = f"${{yarn.resourcemanager.hostname.b}}:{self.server_port}"
        site_file(self.conf / "yarn-site.xml", {f"yarn.resourcemanager.{key}": it for key, it in settings.items()})
        (self.conf / "spark-defaults.conf").write_text(f"spark.yarn.stagingDir file://{self.staging}")
        self.environment = dict.fromkeys(["HADOOP_CONF_DIR", "SPARK_CONF_DIR"], str(self.conf))
        self.environment["HADOOP_USER_NAME"] = "tester"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        self.masters = Repeating(self.tend)

    def fetch(self, url):
        return Path(url.removeprefix("file:"))

    def tend(self):
        with self.lock:
            for service in self.services.values():
                service.tend()

    def server_close(self):
        self.shutdown()
        self.masters.stop()
        for process in [process for service in self.history for process in service.processes]:
            with contextlib.suppress(ProcessLookupError):
                signal_all(process, signal.SIGKILL)
            process.wait()
        super().server_close()

    def answer(self, method, path, body):
        match method, path:
            case "GET", ["app", "v1", "services", "version"]:
                return 200, {"hadoop_version": "3.3.6"}
            case "POST", ["app", "v1", "services"]:
                return self.create(body)
            case _, ["app", "v1", "services", name, *rest] if name in self.services:
                return self.act_on(self.services[name], method, rest, body)
            case "GET", ["ws", "v1", "cluster", "apps", wanted]:
                for it in (service for service in self.history if service.id == wanted):
                    report = {"id": it.id, "state": it.state, "finalStatus": it.final, "diagnostics": it.diagnostics}
                    return 200, {"app": report}
        return 404, {"diagnostics": "Not found"}

    def create(self, spec):
        resource = spec["components"][0]["resource"]
        if not re.fullmatch("[a-z][a-z0-9-]{0,62}", spec["name"]) or not spec["version"]:
            return 400, {"diagnostics": "Invalid name or version"}
        if not isinstance(resource["cpus"], int) or not resource["memory"].isdigit():
            return 400, {"diagnostics": "Invalid resource"}
        if spec.get("queue", "default") not in ("default", "reports"):
            return 500, {"diagnostics": f"Submitted to unknown queue: {spec['queue']}"}
        self.history.append(self.services.setdefault(spec["name"], YarnService(self, spec)))
        return 202, {"state": "ACCEPTED", "diagnostics": f"Application ID: {self.history[-1].id}"}

    def act_on(self, service, method, rest, body):
        match method, rest, body:
            case "GET", [], _:
                return 200, {"name": service.spec["name"], "id": service.id}
            case "DELETE", [], _:
                self.services.pop(service.spec["name"]).finish(service.final.replace("UNDEFINED", "ENDED"))
            case "PUT", _, _ if service.state != "RUNNING":
                return 400, {"diagnostics": "This can only be invoked when the service is running"}
            case "PUT", ["components", _], {"number_of_containers": count}:
                service.flex(count)
            case "PUT", [], {"components": [{"decommissioned_instances": [name]}]}:
                service.end_instance(name)
            case "PUT", [], {"lifetime": int()}:
                pass
            case _:
                return 400, {}
        return 200, {}
