"""Runs jobs through real faults on servers of its own, and checks that none is lost. Linux only."""

import argparse
import sys

from tests.soak.environments import ENVIRONMENTS
from tests.soak.soak import soak

parser = argparse.ArgumentParser(prog="python -m tests.soak", description=__doc__)
parser.add_argument(
    "--store", choices=ENVIRONMENTS, action="append", help="by default, each in turn"
)
parser.add_argument("--jobs", type=int, default=1_000_000, help="at least, for each store")
parser.add_argument("--faults", type=int, default=100, help="for each store")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if options.faults < 2:
    parser.error("--faults must be 2 or more, since the two halves of a run are compared.")

problems = []
for store in options.store or ENVIRONMENTS:
    report = soak(store, options.jobs, options.faults, seed=options.seed, log=print)
    early, late = report.halves
    print(f"{store}: {report.acknowledged:,} jobs acknowledged in {report.seconds:.0f} s")
    print(f"  {report.with_steps:,} had steps, a sleep, a signal and children")
    for name, count in report.faults.items():
        print(f"  {name}: {count} times, {report.repeats[name]:,} repeats")
    print("  Peaks in the first half and the second:")
    print(f"    a worker's memory: {early.memory / 1e6:.0f} MB, {late.memory / 1e6:.0f} MB")
    print(f"    connections: {early.connections}, {late.connections}")
    print(f"    tables: {early.size / 1e6:.0f} MB, {late.size / 1e6:.0f} MB")
    print(*report.problems or ["  Nothing was lost, and a fault explains every repeat."], sep="\n")
    problems += report.problems
sys.exit(bool(problems))
