import os
import time

from django.db import connection, transaction

from pumphouse import Job
from pumphouse.django import app
from shop import careless  # noqa: F401
from shop.models import Order


@app.handler("ship", max_attempts=1)
def ship(job: Job[int]):
    with transaction.atomic():
        Order.objects.filter(id=job.args).update(state="shipped")
        invoice_id = invoice.enqueue(job.args)
        if not Order.objects.filter(id=job.args).exists():
            raise Order.DoesNotExist
        job.complete(connection)
    return invoice_id


@app.handler("invoice", queue="money")
async def invoice(job: Job[int]):
    await Order.objects.filter(id=job.args).aupdate(state="invoiced")
    await job.complete_async(connection)
    return (await job.async_client.get(job.id)).state


@app.handler("count", process=True)
def count(job):
    return [Order.objects.count(), os.getpid()]


@app.handler("backend")
def backend(job):
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        return cursor.fetchone()[0]


@app.handler("gather", max_attempts=1)
def gather(job):
    """Holds a connection until `job.args` jobs hold one."""
    Order.objects.create()
    while Order.objects.count() < job.args:
        time.sleep(0.05)


@app.handler("read then write", max_attempts=1)
def read_then_write(job):
    with transaction.atomic():
        Order.objects.create(state=str(Order.objects.count()))


@app.batch_handler("store orders", max_attempts=1)
def store_orders(jobs: list[Job[str]]):
    return [each.state for each in Order.objects.bulk_create(Order(state=j.args) for j in jobs)]


@app.batch_handler("store orders on the loop", max_attempts=1)
async def store_orders_on_loop(jobs: list[Job[str]]):
    orders = await Order.objects.abulk_create([Order(state=job.args) for job in jobs])
    return [each.state for each in orders]
