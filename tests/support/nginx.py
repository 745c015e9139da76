"""nginx, as a reverse proxy on loopback."""

import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import toolchain
from tests.support.processes import Process, free_port, hand_over, unprivileged

_BUFFERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def nginx(locations, files=None):
    """Yields the address of a server with these locations. `files` are put beside its settings."""
    port = free_port()
    buffers = "".join(f"{name}_temp_path {name};" for name in _BUFFERS)
    settings = f"""
        daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {buffers} server {{ listen 127.0.0.1:{port}; {locations} }} }}
    """

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with tempfile.TemporaryDirectory(prefix="pumphouse-nginx-") as folder:
        for name, text in {"nginx.conf": settings, **(files or {})}.items():
            Path(folder, name).write_text(text)
        hand_over(Path(folder))
        command = (toolchain.nginx(), "-p", folder, "-c", "nginx.conf", "-e", "stderr")
        with Process(*command, **unprivileged()) as server:
            server.wait_until(listens)
            yield f"http://127.0.0.1:{port}"
