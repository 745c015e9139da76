"""A large change lets the file's other writers in between its batches."""

import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

from pumphouse import Client, NewJob
from pumphouse.engine import control


def test_the_lock_is_left_free_for_a_while_between_batches(sqlite_url, monkeypatch):
    pauses = []

    def write_meanwhile(seconds):
        with closing(sqlite3.connect(client.store.path, timeout=0)) as other:
            other.execute("BEGIN IMMEDIATE")
        pauses.append(seconds)

    clock = SimpleNamespace(monotonic=time.monotonic, sleep=write_meanwhile)
    monkeypatch.setattr(control, "time", clock)
    with Client(sqlite_url) as client:
        client.enqueue_many([NewJob("a")] * 2_500)
        assert client.cancel_many(kind="a") == 2_500
    assert len(pauses) == 2 and min(pauses) > 0
