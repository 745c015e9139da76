"""pumphouse api"""

import click

from pumphouse.cli import options
from pumphouse.cli.process.signals import SignalHandler, run_loop


@click.command()
@options.port("--port", "On loopback only.", default=9798)
@options.store
@options.port("--status-port", "Serve probes and /metrics on every interface.")
def api(port: int, url: str | None, schema: str | None, status_port: int | None) -> None:
    """Serve the HTTP enqueue API, for an application that enqueues jobs and runs none."""
    signals = SignalHandler()
    # These imports are slow, so they come after the signal handlers are installed.
    import asyncio

    from pumphouse.client.async_client import AsyncClient
    from pumphouse.server import api, probes
    from pumphouse.telemetry import logs, setup
    from pumphouse.util import ports

    logs.configure()
    client = AsyncClient(url, schema=schema)
    telemetry = setup.configure("pumphouse-api", prometheus=status_port is not None)
    signals.flush = telemetry.shutdown

    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        signals.on_signal = lambda: loop.call_soon_threadsafe(stop.set)
        async with api.serving(client, port):
            if status_port:
                # The API is always ready, or a store outage would take web pods out of service.
                view = probes.Status(lambda: (True, True, "ok"), telemetry.metrics_page)
                probes.serve(ports.on_every_interface(status_port, "the status port"), view)
            await stop.wait()
        await client.close()

    run_loop(serve())
    signals.end()
