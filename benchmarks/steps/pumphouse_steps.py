"""Pumphouse, with its defaults."""

from probe import Probe

from pumphouse import App, AsyncClient, Job, Worker

app = App()
_client: AsyncClient
_worker: Worker
_probe: Probe


async def nothing(number: int) -> int:
    return number


@app.handler("stepper")
async def stepper(job: Job) -> None:
    for number in range(job.args["steps"]):
        await job.step_async(f"step-{number}", nothing, number)
    _probe.mark(job.args["key"])


@app.handler("waiter")
async def waiter(job: Job) -> None:
    await job.wait_for_signal_async("go")
    _probe.mark(job.args)


async def start(url: str, concurrency: int, probe: Probe) -> None:
    global _client, _worker, _probe
    _client, _worker, _probe = AsyncClient(url), Worker(app, url, concurrency=concurrency), probe
    await _worker.__aenter__()


async def run_steps(keys: list[str], steps: int) -> None:
    for key in keys:
        await _client.enqueue("stepper", {"key": key, "steps": steps})


async def run_waiter(key: str) -> int:
    return await _client.enqueue("waiter", key)


async def signal(waiter: int) -> None:
    await _client.signal(waiter, "go", True)
