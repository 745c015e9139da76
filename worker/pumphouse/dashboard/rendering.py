"""Turns a page's values into HTML."""

from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from pumphouse.dashboard import filters, span, wording
from pumphouse.model import failures, tallies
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
        auto_reload=False,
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
        filters.zoned_clock,
        failures.error_type,
    ):
        templates.filters[each.__name__] = each
    templates.globals |= {
        "cause_words": filters.cause_words,
        "filter_words": wording.filter_words,
        "verbs_for": wording.verbs_for,
        **{name: words for name, words in vars(wording).items() if name.endswith("_WORDS")},
        "TABS": wording.TABS,
        "span": span,
        "OTHER_KINDS": tallies.OTHER,
    }
    return templates


def render(name: str, values: Values) -> bytes:
    return _templates().get_template(f"{name}.html").render(values).encode()
