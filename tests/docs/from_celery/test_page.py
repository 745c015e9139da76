"""No row of docs/from-celery.md is without a check, and no check is without a row."""

import importlib
import re
from pathlib import Path

from tests.docs.from_celery.rows import CHECKED
from tests.support.processes import ROOT


def test_each_row_has_a_check():
    for path in Path(__file__).parent.glob("test_*.py"):
        importlib.import_module(f"{__package__}.{path.stem}")
    page = (ROOT / "docs/from-celery.md").read_text(encoding="utf-8")
    # A header is the line above a rule.
    rows = re.findall(r"(?m)^\| (.+?) \|.*\n(?!\|-)", page)
    assert rows and sorted(rows) == sorted(CHECKED)
