import asyncio
import builtins
from contextlib import suppress

import django
from django.db import connection

from pumphouse import Retry
from pumphouse.django import current_job
from shop.models import Order

if django.VERSION >= (6,):
    from django.tasks import exceptions, signals, task
else:
    from django_tasks import exceptions, signals, task

__all__ = ["exceptions", "signals", "task"]


@task(queue_name="mail", priority=7)
def add(a, b):
    return a + b


@task(takes_context=True)
async def census(context):
    return [await Order.objects.acount(), context.attempt, context.task_result.id]


@task
def lookup(order_id):
    return Order.objects.get(id=order_id).state


@task
def approved_order():
    job = current_job()
    job.step("create", lambda: Order.objects.create().id, connection=connection)
    return job.wait_for_signal("approval")


@task
async def approved_count():
    job = current_job()
    return [
        await job.step_async("count", Order.objects.acount),
        await job.wait_for_signal_async("approval"),
    ]


def _error(name, message):
    return (getattr(builtins, name, None) or getattr(asyncio, name))(message)


@task
def throw(name, message):
    raise _error(name, message)


@task
async def throw_async(name, message):
    raise _error(name, message)


@task
async def stubborn():
    with suppress(asyncio.CancelledError):
        await asyncio.Event().wait()


@task
def numbered():
    return {1: "one"}


@task(backend="hooked")
def throttled():
    raise Retry(after=7200) from ConnectionError("Too many requests.")


@task(queue_name="mail")
def alert(id, kind, state, error):
    return f"{kind} {id} {state}: {error.splitlines()[0]}"


@task(backend="immediate")
def borrowed():
    return "ran"
