"""A namespace with the operator in it, in the cluster that PUMPHOUSE_TEST_KUBECONFIG names."""

import json
import os
import secrets
import shlex
import socket
import socketserver
import subprocess
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.support import toolchain
from tests.support.processes import ROOT, environment

REQUIRED_VARIABLES = {
    "PUMPHOUSE_TEST_KUBECONFIG": "the kubeconfig of a cluster with a node",
    "PUMPHOUSE_TEST_IMAGE": "the image of this checkout, loaded into that cluster",
    "PUMPHOUSE_TEST_HOST_IP": "the address at which pods reach this machine",
}


class Cluster(ExitStack):
    def __init__(self):
        super().__init__()
        self.kubeconfig, self.image, self.host_ip = (
            os.environ[name] for name in REQUIRED_VARIABLES
        )
        self.namespace = f"pumphouse-test-{secrets.token_hex(3)}"

    def _run(self, tool, *arguments, stdin=None, check=True):
        where = ("--kubeconfig", self.kubeconfig, "--namespace", self.namespace)
        done = subprocess.run(
            [toolchain.kubernetes() / tool, *where, *map(str, arguments)],
            input=stdin,
            env=environment(),
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert done.returncode == 0 or not check, f"{tool} {arguments}: {done.stderr}"
        return done.stdout

    def kubectl(self, *arguments, **options):
        return self._run("kubectl", *arguments, **options)

    def get(self, *what):
        return json.loads(self.kubectl("get", *what, "--output=json"))

    def apply(self, manifest):
        self.kubectl("apply", "--filename=-", stdin=json.dumps(manifest))

    def install(self):
        self.kubectl("create", "namespace", self.namespace)
        self.callback(self.kubectl, "delete", "namespace", self.namespace, "--wait=false")
        self.kubectl(
            *("label", "namespace", self.namespace), "pod-security.kubernetes.io/enforce=restricted"
        )
        workload = Path(__file__).with_name("workload.py")
        self.kubectl("create", "configmap", "workload", f"--from-file={workload}")
        self.install_chart()

    def install_chart(self, **more):
        repository, _, tag = self.image.rpartition(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "namespaces": [self.namespace],
            # Without aggregated roles, deleting the namespace leaves only the CRD behind.
            "rbac": {"aggregate": False},
        }
        chart = ROOT / "charts/pumphouse"
        options = ("--values=-", "--wait", "--timeout=3m")
        upgrade = ("upgrade", "--install", "pumphouse", chart)
        self._run("helm", *upgrade, *options, stdin=json.dumps(values | more))

    def expose(self, port):
        """Let pods reach a port of this machine's loopback, at the same port of `host_ip`."""
        if command := os.environ.get("PUMPHOUSE_TEST_FORWARD"):
            subprocess.run(
                [*shlex.split(command), str(port)], check=True, stdout=subprocess.DEVNULL
            )
            return
        server = socketserver.ThreadingTCPServer((self.host_ip, port), _Relay)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)

    def url_for_pods(self, url):
        return url.replace("127.0.0.1", self.host_ip)


class _Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.server_address[1])) as inner:
            threading.Thread(target=_copy_bytes, args=(inner, self.request), daemon=True).start()
            _copy_bytes(self.request, inner)


def _copy_bytes(source, target):
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
