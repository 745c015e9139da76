"""An app with the same steps in each sort of handler."""

from opentelemetry import trace

from pumphouse import App

app = App()


def charge(attempt: int) -> None:
    with trace.get_tracer("tasks").start_as_current_span("bank"):
        if attempt == 1:
            raise KeyError("4111-secret")


@app.handler("async", retry_delay=0.01)
async def on_the_loop(job):
    await job.step_async("charge", charge, job.attempt)
    await job.sleep_async("nap", 0.05)
    await job.step_async(f"ship order-{job.id}", int)


def plain(job):
    job.step("charge", charge, job.attempt)
    job.sleep("nap", 0.05)
    job.step(f"ship order-{job.id}", int)


app.handler("thread", retry_delay=0.01)(plain)
app.handler("process", retry_delay=0.01, process=True)(plain)


@app.handler("many")
async def many(job):
    for name in job.args:
        await job.step_async(name, int)
