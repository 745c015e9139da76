"""Lays a job's family out in rows, one for each generation, with lines from parents to children."""

from itertools import pairwise
from typing import NamedTuple

from pumphouse.model.family import Family, Generation, Link, Member

_ANCESTORS = ("Parents", "Grandparents", "Great-grandparents")
_DESCENDANTS = ("Children", "Grandchildren", "Great-grandchildren")


class Line(NamedTuple):
    top: float  # This and `bottom` are percentages of the width.
    bottom: float
    state: str  # This is the parent's state.


class Row(NamedTuple):
    title: str
    members: list[Member]
    more: str  # This is the number of members that are not drawn, if there are any.
    lines: list[Line]  # These come from the row above.

    def places(self) -> list[tuple[Member, float]]:
        cells = len(self.members) + bool(self.more)
        return [(each, round(100 * (n + 0.5) / cells, 1)) for n, each in enumerate(self.members)]


def rows(family: Family, job: Member) -> list[Row]:
    found = [
        *reversed(list(map(_row, _ANCESTORS, family.ancestors))),
        Row("This job", [job], "", []),
        *map(_row, _DESCENDANTS, family.descendants),
    ]
    for above, row in pairwise(found):
        row.lines.extend(
            Line(top, bottom, parent.state or "gone")
            for parent, top in above.places()
            for child, bottom in row.places()
            if Link(parent.id, child.id) in family.links
        )
    return found


def _row(title: str, generation: Generation) -> Row:
    more = sum(generation.by_state.values()) - len(generation.drawn)
    return Row(title, generation.drawn, f"{more:,}{'+' * generation.is_cut_short}" * bool(more), [])
