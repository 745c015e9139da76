"""What happens where an optional part is not installed."""

import pytest

WITHOUT = """
import sys
sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
from pumphouse.cli import main
main()
"""
LIBPQ = "psycopg_c psycopg_binary psycopg.pq.pq_ctypes"


@pytest.mark.parametrize(
    ("missing", "arguments", "advice"),
    [
        (LIBPQ, ["queues", "list"], 'pip install "psycopg[binary]"'),
        ("watchfiles", ["worker", "tasks:app", "--reload"], 'pip install "pumphouse[reload]"'),
    ],
)
def test_a_missing_part_is_named_with_its_remedy(processes, missing, arguments, advice):
    url = "postgresql://127.0.0.1:1/unused"
    process = processes.python("-c", WITHOUT, missing, *arguments, "--url", url)
    assert process.wait() == 2
    assert advice in process.stderr and "Traceback" not in process.stderr


def test_doctor_says_when_psycopg_is_in_pure_python(processes, migrated_postgres_url):
    env = {"PSYCOPG_IMPL": "python"}
    doctor = processes.pumphouse("doctor", "--url", migrated_postgres_url, env=env)
    assert doctor.wait() == 0
    assert "psycopg[binary]" in doctor.stdout
