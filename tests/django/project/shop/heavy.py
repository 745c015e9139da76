"""Tasks in a module that nothing imports, for a backend with process=True."""

import os
import threading
import time

from django.db import connection, transaction

from shop.models import Order
from shop.tasks import task


@task(backend="heavy")
def where():
    return [os.getpid(), threading.current_thread().name, Order.objects.count()]


@task(backend="heavy")
def overrun():
    try:
        with transaction.atomic(), connection.cursor() as cursor:
            Order.objects.create(state="half done")
            if connection.vendor == "postgresql":
                cursor.execute("SELECT pg_sleep(60)")
            time.sleep(60)
    finally:
        Order.objects.create(state="cleaned up")


@task(backend="heavy")
def states():
    return [order.state for order in Order.objects.all()]
