"""Real programs for the tests.

Most are installed from conda-forge on first use and kept in a cache. The rest come from the system.
"""

import asyncio
import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn

import pytest
import rattler

POSTGRES_VERSIONS = {14: "14.23", 15: "15.18", 16: "16.14", 17: "17.10", 18: "18.6"}
KUBERNETES_VERSION = "1.34.3"

# The programs that the tests take from the PATH, and the Debian package of each.
SYSTEM_PROGRAMS = {
    "chromium": "chromium",
    "openssl": "openssl",
    "pgbouncer": "pgbouncer",
    "prlimit": "util-linux",
    "promtool": "prometheus",  # conda-forge's package of Prometheus holds only the server.
    "ps": "procps",
}


def system_program(name: str) -> Path:
    """The path of one of SYSTEM_PROGRAMS. Without it the test is skipped, or in CI it fails."""
    package = SYSTEM_PROGRAMS[name]
    # Debian puts servers in /usr/sbin, which only root has on its PATH.
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin"):
        return Path(found)
    lacking(f"{name} on the PATH", package)


def lacking(what: str, package: str) -> NoReturn:
    """Skips a test that needs something from the system, or in CI fails it."""
    reason = f"needs {what}: install the package {package}, or run .ci/install-packages"
    if os.environ.get("PUMPHOUSE_TEST_REQUIRE_PROGRAMS"):
        pytest.fail(reason)
    pytest.skip(reason)


def cache() -> Path:
    # PostgreSQL refuses to run as root, and the user it runs as cannot enter root's home.
    parent = Path("/var/cache") if os.geteuid() == 0 else Path.home() / ".cache"
    path = Path(os.environ.get("PUMPHOUSE_TEST_CACHE") or parent / "pumphouse-tests")
    path.mkdir(parents=True, exist_ok=True)
    return path


@contextmanager
def building(name: str) -> Iterator[Path | None]:
    """Yields the cache folder `name` to fill, or None when it is there already.

    Parallel test processes wait for each other, and a half-built folder is never trusted.
    """
    folder, complete = cache() / name, cache() / f"{name}.complete"
    with open(cache() / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if complete.exists() and folder.exists():
            yield None
            return
        shutil.rmtree(folder, ignore_errors=True)
        yield folder
        complete.touch()


def install(*packages: str) -> Path:
    """The bin folder of an environment that holds `packages`, each written `name==version`."""
    name = "+".join(packages).replace("==", "-")
    with building(name) as prefix:
        if prefix:
            # The installer gets a thread, because the caller may be inside an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(packages, prefix)).result()
    return cache() / name / "bin"


async def _install(packages: tuple[str, ...], prefix: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    with tempfile.TemporaryDirectory(dir=cache()) as downloads:
        await rattler.install(records, prefix, cache_dir=Path(downloads), show_progress=False)


def postgres_version() -> int:
    """The major version under test: PUMPHOUSE_TEST_POSTGRES_VERSION, a number or oldest/newest."""
    names = {"oldest": min(POSTGRES_VERSIONS), "newest": max(POSTGRES_VERSIONS)}
    wanted = os.environ.get("PUMPHOUSE_TEST_POSTGRES_VERSION") or "newest"
    return names.get(wanted) or int(wanted)


def postgres(major: int | None = None) -> Path:
    return install(f"postgresql=={POSTGRES_VERSIONS[major or postgres_version()]}")


def kubernetes() -> Path:
    """The bin folder of etcd, kube-apiserver, kube-controller-manager, kubectl and helm."""
    return install(
        "etcd==3.4.16",
        f"kubernetes-server=={KUBERNETES_VERSION}",
        f"kubernetes-client=={KUBERNETES_VERSION}",
        "kubernetes-helm==4.2.0",
    )


def nodejs() -> Path:
    return install("nodejs==24.16.0")


def npm_package(name: str, version: str) -> Path:
    """The folder of a package from npm."""
    with building(folder := f"{name}-{version}") as prefix:
        if prefix:
            command = ["npm", "install", "--ignore-scripts", f"--prefix={prefix}"]
            found = os.environ | {"PATH": f"{nodejs()}{os.pathsep}{os.environ['PATH']}"}
            subprocess.run([*command, f"{name}@{version}"], env=found, check=True, timeout=170)
    return cache() / folder / "node_modules" / name


def nginx() -> Path:
    return install("nginx==1.30.0") / "nginx"


def newest_python() -> Path:
    return install("python==3.15.1") / "python3"


def prometheus() -> Path:
    return install("prometheus==2.34.0")


def jaeger() -> Path:
    return install("jaeger-all-in-one==1.31.0")
