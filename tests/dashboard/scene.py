"""Seeds a store by hand, from a test that cannot await because it drives a browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from pumphouse import Client, NewJob
from pumphouse.engine import steps, workers
from pumphouse.engine.children import run as run_children
from pumphouse.model import inserts
from pumphouse.model.attempts import Verdict
from pumphouse.model.workers import HintState, WorkerReport
from tests.support.store_access import ManualPump, sql


class Scene:
    def __init__(self, url):
        self.url, self.client = url, Client(url)
        self._thread, self._runner = ThreadPoolExecutor(1), asyncio.Runner()
        self.pump = ManualPump(self.client.store)

    def close(self):
        self._thread.submit(self.pump.close).result()
        self._thread.submit(self._runner.close).result()
        self._thread.shutdown()
        self.client.close()

    def claim(self, queue="default", count=10_000):
        return self._thread.submit(self._runner.run, self.pump.claim(queue, count)).result()

    def end(self, errors, verdict=Verdict.FATAL):
        """`errors` maps the ids of claimed jobs to what went wrong."""
        self.pump.settle(*(self.pump.outcome(i, verdict, error=e) for i, e in errors.items()))

    def failed(self, count, kind="mail", error="KeyError: 'order {n}'", args=None, **options):
        ids = self.client.enqueue_many([NewJob(kind, args or {}, **options)] * count)
        assert self.claim(options.get("queue", "default"), count) == ids
        self.end({each: f"{error.replace('{n}', str(each))}\n\nTraceback" for each in ids})
        return ids

    def waiting(self, signal, results, kind="order", **options):
        job_id = self.client.enqueue(kind, **options)
        self.suspend(job_id, signal, results, options.get("queue", "default"))
        return job_id

    def suspend(self, job_id, signal, results, queue="default", children=()):
        """Runs a job that records these results, which are JSON, and then waits for a signal."""
        assert self.claim(queue) == [job_id]
        lease = self.client.store, job_id, self.pump.tokens[job_id]
        for name, result in results.items():
            steps.record(*lease, name, result)
        steps.wait(*lease, signal, None)
        if children:
            steps.sleep(*lease, signal, 10**10)
            run_children(*lease, signal, inserts.of_jobs(children, None, None))
        self.end({job_id: None}, Verdict.SUSPENDED)

    def states(self, *ids):
        return [job.state for job in self.client.inspector.summaries(ids)]

    def worker(self, name, *held, queue="default", silent_for=0):
        report = WorkerReport(
            name=name,
            host="pod",
            owners=[],
            queues=[queue],
            kinds=[queue],
            concurrency=10,
            running=len(held),
            poll_interval=1,
            state="running",
            hints=HintState.FLOWING,
            uptime=600,
            version="1.4",
        )
        store = self.client.store
        workers.check_in(store, (queue,), [], report=lambda: report, name=name)
        sql(store, "UPDATE {schema}.job SET worker = :w WHERE id {in :ids}", w=name, ids=list(held))
        self.age_workers(silent_for, name)

    def age_workers(self, seconds, name=None):
        text = "UPDATE {schema}.worker SET seen_at = seen_at - :by\n{if :name} WHERE name = :name"
        sql(self.client.store, text, by=seconds * 1_000_000, name=name)
