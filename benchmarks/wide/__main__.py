"""Runs the measurements named, on a throw-away PostgreSQL, and prints rows of a Markdown table."""

import argparse

from benchmarks.harness.install import cache_directory
from benchmarks.harness.postgres import start_server
from benchmarks.wide import (
    batches,
    costs,
    figures,
    interfaces,
    libraries,
    limits,
    loads,
    pages,
    prefork,
    release,
    sizes,
)

MEASUREMENTS = {
    each.__name__: each
    for each in (
        costs.costs,
        *(interfaces.clients, interfaces.handlers, interfaces.api, interfaces.sqlite),
        *(interfaces.telemetry, limits.flow, limits.parked, sizes.tables, sizes.payloads),
        *(
            sizes.queues,
            sizes.producers,
            sizes.herd,
            sizes.snapshot,
            sizes.steady,
            pages.dashboard,
            pages.home,
        ),
        *(release.families, release.handover, release.map_reduce),
        *(release.flood, release.held_keys),
        *(prefork.prefork, batches.batches),
        figures.figures,
        *(loads.failures, loads.many_queues, loads.held_limit, loads.idempotent),
        libraries.libraries,
    )
}

parser = argparse.ArgumentParser(
    description=__doc__,
    epilog="\n".join(f"{name:10} {each.__doc__}" for name, each in MEASUREMENTS.items()),
    formatter_class=argparse.RawDescriptionHelpFormatter,
)
parser.add_argument("names", nargs="*", metavar="NAME", help="default: all, in about 35 minutes")
names = parser.parse_args().names or list(MEASUREMENTS)
if unknown := set(names) - MEASUREMENTS.keys():
    parser.error(f"unknown: {', '.join(unknown)}")
with start_server(cache_directory(), max_connections=400) as server:
    for name in names:
        MEASUREMENTS[name](server)
