"""pumphouse drain"""

import click

from pumphouse.cli.options import option, port
from pumphouse.model.durations import parse_duration
from pumphouse.server import drain_socket


@click.command()
@port("--status-port", "The worker's --status-port.", envvar="PUMPHOUSE_STATUS_PORT", required=True)
@option("--wait", "DURATION", "How long to wait for a worker that is starting.", default="15s")
def drain(status_port: int, wait: str) -> None:
    """Drain the worker in this container, and return when its jobs have ended.

    The worker then claims nothing more, and stays up until it gets SIGTERM.
    """
    drain_socket.request(status_port, parse_duration(wait, "--wait"))
