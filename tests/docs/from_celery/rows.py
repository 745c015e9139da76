"""Ties the rows of docs/from-celery.md to the tests that run them."""

CHECKED = []


def row(*first_cells):
    """Marks a test as the check of the rows that begin with exactly these cells."""
    CHECKED.extend(first_cells)
    return lambda test: test
