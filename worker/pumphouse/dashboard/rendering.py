"""Turns a page's values into HTML."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from pumphouse.dashboard import filters, span
from pumphouse.model import tallies
from pumphouse.util import humanize

Values = dict[str, Any]


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for each in (
        humanize.format_duration,
        humanize.counted,
        humanize.error_summary,
        filters.round_duration,
        filters.wait,
        filters.clock,
        filters.brief_clock,
        filters.period,
        filters.typed,
        filters.due_at,
        filters.count,
        filters.pretty_json,
    ):
        templates.filters[each.__name__] = each
    templates.globals |= {
        "cause_words": filters.cause_words,
        "span": span,
        "OTHER_KINDS": tallies.OTHER,
    }
    return templates


def render(name: str, values: Values) -> bytes:
    return _templates().get_template(f"{name}.html").render(values).encode()
