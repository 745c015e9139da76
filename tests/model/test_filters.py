"""Filters as text, and the patterns by which failures are grouped."""

from datetime import UTC, datetime, timedelta

import pytest

from pumphouse import InvalidInput
from pumphouse.model import failures, filters

NOON = datetime(2030, 1, 2, 12, tzinfo=UTC)


def test_a_filter_survives_being_written_as_text():
    pairs = [("tag", "a=b=c"), ("tag", "n=1"), ("since", "2h"), ("until", "2030-01-02T12:00:00Z")]
    pairs += [("due", "false"), ("text", "a b "), ("before_id", "7")]
    where = filters.from_text([*pairs, ("queue", ""), ("before", "7")])
    assert where == {
        "tags": {"a": "b=c", "n": "1"},
        "since": "2h",
        "until": NOON,
        "due": False,
        "text": "a b ",
        "before_id": 7,
    }
    assert filters.to_text(where) == pairs
    assert filters.to_text({"since": timedelta(minutes=5), "until": 0}) == [
        ("since", "300s"),
        ("until", "0s"),
    ]
    assert filters.frozen(where, NOON) == where | {"since": NOON - timedelta(hours=2)}


@pytest.mark.parametrize(
    ("pairs", "words"),
    [
        ([("colour", "red")], "cannot be filtered by colour: use state"),
        ([("state", "done")], "'done' is unknown"),
        ([("kind", "a"), ("kind", "b")], "two values"),
        ([("tag", "customer")], "like customer=42"),
        ([("since", "5")], "has no unit"),
        ([("since", "2030-01-02T12:00")], "zone"),
        ([("due", "maybe")], "true or false"),
        ([("text", "\0")], "control character"),
        ([("error_group", "x")], "jobs failures"),
        ([("after", "x")], "after_id"),
    ],
)
def test_bad_text_is_refused_with_the_way_out(pairs, words):
    with pytest.raises(InvalidInput, match=words):
        filters.from_text(pairs)


@pytest.mark.parametrize(
    ("error", "pattern"),
    [
        ("LookupError: Order 17 not found\n\nTraceback", "LookupError: Order * not found"),
        ("KeyError: 'tenant'", "KeyError: *"),
        ("Fail: can't find \"a b\", and won't", "Fail: can't find *, and won't"),
        ("Error: no 3f2b8c1e-aaaa-4bcd-8def-0123456789ab.", "Error: no *."),
        ("Error: no abcdefab-cdef-4bcd-8def-abcdefabcdef.", "Error: no *."),
        (
            "Error: cus_Ab12 owes -1,200.50 since 2030-01-02T12:00:00+01:00",
            "Error: * owes * since *",
        ),
        ("OSError: 10.0.0.1:5432, ::1 and fe80::a refused", "OSError: * and * refused"),
        ("Error: ann@example.com at https://example.com/a?b=c", "Error: * at *"),
        ("Error: <Order object at 0x7f3a>", "Error: <Order object at *>"),
        ("Error: 404 for /api/orders/17/items", "Error: * for /api/orders/*/items"),
        ("Error: missing [1, 2, 3]", "Error: missing [*]"),
        ("Error: bad 'a value that was cut o", "Error: bad *"),
        ("psycopg2.errors.S3Error: no", "psycopg2.errors.S3Error: no"),
        (None, ""),
    ],
)
def test_an_errors_values_are_masked(error, pattern):
    assert failures.pattern_of(error) == pattern


def test_a_groups_key_never_changes():
    assert failures.key_of(failures.group_of("LookupError: Order 17 not found")) == "63fbc3ca3abf8e"
