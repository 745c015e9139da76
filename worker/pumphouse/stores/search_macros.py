"""The macros of searches and of their indexes, for a database that defines no other."""

from pumphouse.model.failures import LONGEST_LINE
from pumphouse.stores.macros import Macro

SEARCH_MACROS: dict[str, Macro] = {
    "searched_id": "%s + 0",
    "searched_text": "%s || ''",
    "has_failed": "state - {failed} = 0",
    "create_index": "CREATE INDEX %s",
    "index_on": "(%s)",
    "row_locks": "",
    "lower": "LOWER(%s)",
    "start_of": f"SUBSTR(%s, 1, {LONGEST_LINE})",
    "literal": "%s",  # This is for a text that is expanded but not bound.
}
