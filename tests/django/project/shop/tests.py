"""`manage.py test` runs these on a test database, as it would a project's own tests."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from tempfile import TemporaryDirectory
from threading import current_thread

from asgiref.sync import sync_to_async
from django.db import connection, transaction
from django.test import TestCase, TransactionTestCase
from django.test.utils import CaptureQueriesContext
from django.utils import timezone, translation

from pumphouse import JobNotFound, NewJob
from pumphouse.django import app
from pumphouse.testing import Sandbox
from shop import careless, jobs, tasks
from shop.models import Order


class Jobs:
    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))

    def test_job_exists_only_if_its_atomic_block_commits(self):
        with self.assertRaises(KeyError), transaction.atomic():
            lost = jobs.ship.enqueue(1)
            app.client.enqueue_many([NewJob("bulk")])
            app.client.enqueue("explicit", connection=connection)
            self.assertEqual(app.client.get(lost).args, 1)
            raise KeyError
        with self.assertRaises(JobNotFound):
            app.client.get(lost)
        self.sandbox.assert_not_enqueued()
        with transaction.atomic():
            jobs.ship.enqueue(2)
        self.sandbox.assert_enqueued(jobs.ship, 2)

    def test_enqueue_hooks_tag_jobs_and_tasks(self):
        app.on_enqueue.append(lambda job: job.tags.update(language=translation.get_language()))
        self.addCleanup(app.on_enqueue.clear)
        with translation.override("de"):
            jobs.ship.enqueue(1)
            tasks.add.enqueue(1, 2)
        self.assertEqual([job.tags for job in self.sandbox.enqueued()], [{"language": "de"}] * 2)

    def test_request_that_fails_leaves_no_job(self):
        self.client.raise_request_exception = False
        with self.assertLogs("django.request"):
            self.client.get("/order?fail")
        self.sandbox.assert_not_enqueued()
        self.assertEqual(self.client.get("/order").json()["id"], self.sandbox.enqueued()[0].id)

    def test_drained_handlers_of_every_sort_see_the_tests_rows(self):
        jobs.ship.enqueue(Order.objects.create().id)
        jobs.count.enqueue()
        shipped, counted, invoiced = self.sandbox.drain()
        self.assertEqual((shipped.result, counted.result[0]), (invoiced.id, 1))
        self.assertEqual(Order.objects.get().state, "invoiced")

    def test_handler_that_fails_takes_back_what_it_enqueued(self):
        jobs.ship.enqueue(404)
        with self.assertRaises(Order.DoesNotExist):
            self.sandbox.drain()
        self.sandbox.assert_not_enqueued(jobs.invoice)

    def test_job_that_leaves_a_block_open_fails_and_keeps_the_tests_own_rows(self):
        Order.objects.create(state="the test's")
        for kind in ("plain", "async"):
            app.client.enqueue(kind, {"args": ["keep_generator", "default"]}, max_attempts=1)
        ended = self.sandbox.drain(raise_errors=False)
        self.assertEqual([each.state for each in ended], ["failed"] * 2)
        careless.kept.clear()
        self.assertEqual(Order.objects.get().state, "the test's")

    def test_job_fails_only_if_closing_a_nested_generator_loses_a_write(self):
        for step in ("break_from_nested_generator", "write_around_reading_generator"):
            app.client.enqueue("plain", {"args": [step, "default"]}, max_attempts=1)
        ended = self.sandbox.drain(raise_errors=False)
        self.assertEqual([each.state for each in ended], ["failed", "succeeded"])
        self.assertEqual(Order.objects.get().state, "kept")

    async def test_loop_that_hosts_jobs_keeps_its_own_executor(self):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1, "host"))
        await jobs.count.enqueue_async()
        await self.sandbox.drain_async()
        self.assertEqual((await asyncio.to_thread(current_thread)).name, "host_0")

    def test_drained_job_keeps_its_language_to_itself(self):
        for kind in ("plain", "async"):
            for step in ("change_settings", "read_settings"):
                app.client.enqueue(kind, {"args": [step, "default"]})
        results = [each.result for each in self.sandbox.drain()]
        self.assertEqual(results[1::2], [careless.read_settings("default")] * 2)
        self.assertEqual(translation.get_language(), "en-us")

    async def test_async_code_enqueues_and_drains(self):
        order = await Order.objects.acreate()
        await jobs.ship.enqueue_async(order.id)
        await app.async_client.enqueue("ship", order.id, connection=connection)
        self.assertEqual(len(await sync_to_async(self.sandbox.enqueued)(jobs.ship)), 2)
        self.assertEqual(len(await self.sandbox.drain_async()), 4)
        self.assertEqual((await Order.objects.aget()).state, "invoiced")

    def test_whole_client_works_on_djangos_connection(self):
        client, text = app.client, "100% ?, %s \\ 'quoted' 😀"
        job_id = client.enqueue(text, text, queue=text, idempotency_key=text, ordering_key=text)
        self.assertEqual(client.enqueue(text, idempotency_key=text), job_id)
        client.set_limits(text, max_running=2, rate="5/s")
        client.pause(text)
        self.assertIn(text, [queue.name for queue in client.queues() if queue.paused])
        self.assertTrue(client.cancel(job_id))
        self.assertEqual(client.retry_many(kind=text, state="cancelled"), 1)
        self.assertEqual(client.details(job_id).job.args, text)
        self.assertTrue(client.delete(job_id))
        client.enqueue_many([NewJob(text, ordering_key=key) for key in (text, "NULL")])
        self.assertEqual(client.cancel_many(kind=text), 2)
        client.set_schedule("nightly", "0 3 * * *", "count")
        self.assertEqual([each.name for each in client.schedules()], ["nightly"])
        self.assertTrue(client.delete_schedule("nightly"))


class InsideATransaction(Jobs, TestCase):
    def test_cancellation_reaches_children_although_nothing_ever_commits(self):
        client = app.client
        parent = client.enqueue("count")
        child = client.enqueue("count", depends_on=[parent])
        client.cancel(parent)
        self.assertEqual(client.get(child).state, "cancelled")


class Committing(Jobs, TransactionTestCase):
    def test_what_follows_a_cancelled_job_is_released_only_after_the_commit(self):
        client = app.client
        parent = client.enqueue("count")
        child = client.enqueue("count", depends_on=[parent])
        with transaction.atomic():
            client.cancel(parent)
            self.assertEqual(client.get(child).state, "blocked")
        self.assertEqual(client.get(child).state, "cancelled")


class Tasks(TestCase):
    def setUp(self):
        self.sandbox = self.enterContext(Sandbox(app))
        self.heard = []
        for name in ("enqueued", "started", "finished"):

            def receiver(sender, task_result, name=name, **_):
                self.heard.append(f"{name} {task_result.status}")

            getattr(tasks.signals, f"task_{name}").connect(receiver)
            self.addCleanup(getattr(tasks.signals, f"task_{name}").disconnect, receiver)

    def test_task_has_steps_and_does_not_finish_while_it_is_suspended(self):
        results = [tasks.approved_order.enqueue(), tasks.approved_count.enqueue()]
        self.sandbox.drain()
        self.assertFalse([each for each in self.heard if each.startswith("finished")])
        Order.objects.create()
        for result in results:
            self.assertTrue(app.client.signal(int(result.id), "approval", "yes"))
        self.assertEqual([each.result for each in self.sandbox.drain()], ["yes", [1, "yes"]])
        self.assertEqual(Order.objects.count(), 2)
        results[0].refresh()
        self.assertEqual((results[0].status, results[0].attempts), ("SUCCESSFUL", 1))

    def test_task_is_a_job_whose_result_can_be_refreshed(self):
        result = tasks.add.enqueue(1, b=2)
        self.sandbox.assert_enqueued("shop.tasks.add", queue="mail", priority=7)
        result.refresh()
        self.assertEqual((result.status, result.attempts), ("READY", 0))
        self.sandbox.drain()
        result = tasks.add.get_result(result.id)
        self.assertEqual((result.return_value, result.attempts), (3, 1))
        self.assertEqual((result.args, result.kwargs, result.task), ([1], {"b": 2}, tasks.add))
        self.assertLessEqual(result.enqueued_at, result.started_at)
        self.assertLessEqual(result.started_at, result.finished_at)
        self.assertEqual(self.heard, ["enqueued READY", "started RUNNING", "finished SUCCESSFUL"])

    async def test_async_task_gets_its_context(self):
        await Order.objects.acreate()
        result = await tasks.census.aenqueue()
        await self.sandbox.drain_async()
        await result.arefresh()
        self.assertEqual(result, tasks.census.get_result(result.id))
        self.assertEqual(result.return_value, [1, 1, result.id])

    def test_task_chooses_its_retry_and_another_task_is_its_hook(self):
        result = tasks.throttled.enqueue()
        [first] = self.sandbox.drain()
        self.assertAlmostEqual((first.run_at - first.created_at).total_seconds(), 7200, delta=600)
        with self.assertLogs(level="ERROR"):
            _, hook = self.sandbox.drain(delayed=True, raise_errors=False)
        told = f"shop.tasks.throttled {result.id} failed: ConnectionError: Too many requests."
        self.assertEqual((hook.queue, hook.result), ("mail", told))
        self.assertEqual(tasks.alert.get_result(str(hook.id)).kwargs["state"], "failed")

    def test_task_is_tried_once_unless_its_backend_says_otherwise(self):
        for backend, attempts in (("default", 1), ("patient", 3)):
            self.heard.clear()
            result = tasks.add.using(backend=backend, queue_name="default").enqueue(1, "a")
            with self.assertLogs(level="ERROR"):
                self.sandbox.drain(delayed=True, raise_errors=False)
            result.refresh()
            self.assertEqual((result.status, result.attempts), ("FAILED", attempts))
            classes = [error.exception_class for error in result.errors]
            self.assertEqual(classes, [TypeError] * attempts)
            self.assertEqual(self.heard[1:], ["started RUNNING"] * attempts + ["finished FAILED"])

    def test_run_after_puts_a_task_off(self):
        later = timezone.now() + timedelta(hours=1)
        result = tasks.add.using(run_after=later).enqueue(1, 2)
        self.assertEqual(self.sandbox.drain(), [])
        self.assertEqual(tasks.add.get_result(result.id).task.run_after, later)

    def test_result_that_is_no_tasks_does_not_exist(self):
        for result_id in ("987654321", "nonsense", "-1", "9" * 40, str(jobs.ship.enqueue(1))):
            with self.assertRaises(tasks.exceptions.TaskResultDoesNotExist):
                tasks.add.get_result(result_id)

    def test_enqueued_result_equals_the_one_that_is_read_back(self):
        for use_tz in (True, False):
            with self.settings(USE_TZ=use_tz), timezone.override("Asia/Tokyo"):
                later = timezone.now() + timedelta(hours=1)
                result = tasks.add.using(run_after=later).enqueue((1, 2), b=b"text")
                self.assertEqual(result, tasks.add.get_result(result.id))
                self.assertLess(abs(result.enqueued_at - timezone.now()), timedelta(minutes=30))

    def test_enqueue_takes_one_statement_more_than_a_handlers(self):
        jobs.ship.enqueue(1)
        with CaptureQueriesContext(connection) as queries:
            jobs.ship.enqueue(1)
        with self.assertNumQueries(len(queries) + 1):
            tasks.add.enqueue(1, 2)

    def test_any_error_is_recorded_under_its_name_and_its_message_is_not_logged(self):
        def receiver(**_):
            raise ValueError("hush")

        tasks.signals.task_finished.connect(receiver)
        self.addCleanup(tasks.signals.task_finished.disconnect, receiver)
        for task in (tasks.throw, tasks.throw_async):
            for name in ("KeyError", "SystemExit", "KeyboardInterrupt", "CancelledError"):
                result = task.enqueue(name, "hush")
                with self.assertLogs(level="ERROR") as logs:
                    self.sandbox.drain(raise_errors=False)
                result.refresh()
                self.assertEqual(result.errors[0].exception_class.__name__, name)
                self.assertIn("hush", result.errors[0].traceback)
                self.assertNotIn("hush", "".join(logs.output))
                self.assertEqual(self.heard[-1], "finished FAILED")

    def test_plain_handlers_exit_does_not_escape_a_drain(self):
        app.client.enqueue("plain", {"args": ["leave", "default"]}, max_attempts=1)
        [ended] = self.sandbox.drain(raise_errors=False)
        self.assertIn("SystemExit", ended.error)

    def test_task_that_cannot_succeed_is_never_announced_as_successful(self):
        tasks.numbered.enqueue()
        careless.plain_task.enqueue("enter_block", "default")
        careless.async_task.enqueue("enter_block", "default")
        with self.assertLogs(level="ERROR"):
            self.sandbox.drain(raise_errors=False)
        self.assertEqual(self.heard[3:], ["started RUNNING", "finished FAILED"] * 3)

    def test_args_that_json_would_change_are_refused(self):
        for value in ({1: "one"}, float("nan"), {1}, timezone.now()):
            with self.assertRaises((TypeError, ValueError)):
                tasks.add.enqueue(value, 1)
        self.sandbox.assert_not_enqueued()

    def test_job_from_elsewhere_runs_whatever_its_queue_but_only_with_a_tasks_args(self):
        for args in ({"args": [1, 2]}, {"a": 1, "b": 2}, [1, 2]):
            app.client.enqueue("shop.tasks.add", args, queue="unlisted", priority=999)
        ran, *refused = self.sandbox.drain(raise_errors=False)
        self.assertEqual(tasks.add.get_result(str(ran.id)).return_value, 3)
        self.assertEqual(["must be" in each.error for each in refused], [True, True])

    def test_sandbox_with_a_url_takes_the_tasks_and_their_results(self):
        folder = self.enterContext(TemporaryDirectory())
        with Sandbox(app, f"sqlite:///{folder}/apart.db") as apart:
            result = tasks.add.enqueue(1, 2)
            apart.drain()
            self.assertEqual(tasks.add.get_result(result.id).return_value, 3)
        self.sandbox.assert_not_enqueued()
