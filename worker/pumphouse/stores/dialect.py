"""Turns a statement's template into the SQL and the values that one database takes."""

import itertools
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from pumphouse.stores.macros import COMMON_MACROS, Macro
from pumphouse.stores.search_macros import SEARCH_MACROS
from pumphouse.stores.sql_template import LITERAL, Statement

_OPTIONAL_LINE = re.compile(r"\{if :(\w+)\}(.*)")
# A macro's argument may hold macros, but theirs may not.
_MACRO = re.compile(
    r"\{(?!schema\}|among )(?P<name>[a-z][a-z_.]*)(?:\s(?P<argument>(?:[^{}]|\{[^{}]*\})+))?\}"
)
_PARAMETER = re.compile(r"\{among :(\w+)\}|(?<![:\w']):([a-z_]+)")

# A slot names the parameter that fills a question mark and, for {among}, an index into it.
_Slot = tuple[str, int | None]


class Dialect:
    """Fills in macros, and turns named parameters into question marks and a list of values."""

    def __init__(
        self, table_prefix: str, macros: Mapping[str, Macro], brackets: str = "[]"
    ) -> None:
        """`brackets` are the two characters that enclose a list of integers."""
        self._table_prefix = table_prefix
        self._macros = {**COMMON_MACROS, **SEARCH_MACROS, **macros}
        self._brackets = brackets
        self._rendered: dict[object, tuple[str, list[_Slot]]] = {}

    def with_macros(self, **more: Macro) -> "Dialect":
        return Dialect(self._table_prefix, {**self._macros, **more}, self._brackets)

    def expand(self, text: str) -> str:
        return _MACRO.sub(self._fill, text).replace("{schema}.", self._table_prefix)

    def _fill(self, match: re.Match[str]) -> str:
        name, argument = match["name"], match["argument"] or ""
        two_words = f"{name} {argument}"
        macro = self._macros[two_words if two_words in self._macros else name]
        # A macro's text may use other macros.
        text = self.expand(
            macro(argument) if callable(macro) else str(macro).replace("%s", argument)
        )
        # Further lines are indented like the first, so that a printed script is readable.
        line = match.string[: match.start()].rpartition("\n")[2]
        return text.replace("\n", "\n" + line.removesuffix(line.lstrip()))

    def integers(self, numbers: Iterable[int]) -> str:
        return f"{self._brackets[0]}{','.join(map(str, numbers))}{self._brackets[1]}"

    def bind(self, statement: Statement, parameters: Mapping[str, Any]) -> tuple[str, list[Any]]:
        shape = [
            len(value) if isinstance(value := parameters.get(name), tuple) else value is not None
            for name in statement.varying
        ]
        if statement.literals:
            shape += [parameters[name] for name in statement.literals]
        if (rendered := self._rendered.get(key := (statement, *shape))) is None:
            rendered = self._rendered[key] = self._render(statement, parameters)
        sql, slots = rendered
        values: list[Any] = []
        for name, index in slots:
            value = parameters[name] if index is None else parameters[name][index]
            if isinstance(value, list):
                value = self.integers(value)
            elif isinstance(value, int):
                value = int(value)  # Drivers differ in how they send a bool or an enum.
            values.append(value)
        return sql, values

    def _render(
        self, statement: Statement, parameters: Mapping[str, Any]
    ) -> tuple[str, list[_Slot]]:
        slots: list[_Slot] = []

        def mark(match: re.Match[str]) -> str:
            if match[2]:
                slots.append((match[2], None))
                return "?"
            count = len(parameters[match[1]])
            slots.extend((match[1], index) for index in range(count))
            return f"IN ({', '.join('?' * count) or 'NULL'})"

        text = _OPTIONAL_LINE.sub(
            lambda match: "" if parameters.get(match[1]) is None else match[2], statement.text
        )
        text = LITERAL.sub(lambda match: str(int(parameters[match[1]])), text)
        return _PARAMETER.sub(mark, self.expand(text)), slots


@lru_cache(maxsize=256)
def with_marks(sql: str, style: str) -> str:
    """The SQL with its question marks rewritten in a driver's parameter style."""
    if style == "qmark":
        return sql
    if style == "numeric_dollar":
        numbers = itertools.count(1)
        return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
    return sql.replace("%", "%%").replace("?", "%s")
