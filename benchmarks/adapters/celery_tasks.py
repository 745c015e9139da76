"""The Celery side of `python -m benchmarks.wide prefork`. As a script, it enqueues N tasks."""

import sys

from celery import Celery

app = Celery("celery_tasks")  # The broker is CELERY_BROKER_URL. No result is stored.
app.conf.task_acks_late = True


@app.task(name="nothing", ignore_result=True)
def nothing(number):
    pass


if __name__ == "__main__":
    with app.producer_or_acquire() as producer:
        for number in range(int(sys.argv[1])):
            nothing.apply_async([number], producer=producer)
