"""Handlers of each style that raise `Retry` from an error, with the wait that their args give."""

from pumphouse import App, Retry

app = App()


def call_the_bank():
    raise ConnectionError("The bank is closed.")


@app.handler("thread", retry_delay=3600)
@app.handler("process", retry_delay=3600, process=True)
def retry(job):
    try:
        call_the_bank()
    except ConnectionError as error:
        raise Retry(after=job.args[job.attempt - 1]) from error


@app.handler("async", retry_delay=3600)
async def retry_async(job):
    retry(job)
