"""The types, the OpenAPI file and the tables all agree with the declarations in `OPTIONS`."""

import typing

import msgspec
import pytest
import yaml

from pumphouse import InvalidInput, NewJob
from pumphouse.model.jobs import JobOptions
from pumphouse.model.options import BY_NAME, OPTIONS
from tests.support.processes import ROOT
from tests.support.store_access import sql


def test_new_job_has_each_option_in_order_with_its_default():
    fields = msgspec.structs.fields(NewJob)[2:]
    assert [(each.name, each.default) for each in fields] == [(e.name, e.default) for e in OPTIONS]


def test_job_options_has_the_types_of_new_job():
    wanted = {name: hint for name, hint in typing.get_type_hints(NewJob).items() if name in BY_NAME}
    # A hook may change a job's tags, so only they have another type.
    assert typing.get_type_hints(JobOptions) | {"tags": wanted["tags"]} == wanted


def test_openapi_file_describes_each_option():
    api = yaml.safe_load((ROOT / "worker/pumphouse/server/openapi.yaml").read_text())
    assert list(api["components"]["schemas"]["NewJob"]["properties"]) == ["kind", "args", *BY_NAME]


@pytest.mark.parametrize("table", ["job", "history"])
def test_every_store_has_the_columns_that_the_options_name(url, client_of, table):
    columns = ", ".join(each.name for each in OPTIONS if each.has_column)
    assert sql(client_of(url).store, f"SELECT {columns} FROM {{schema}}.{table}") == []


def test_flag_must_be_a_bool(sqlite_url, client_of):
    with pytest.raises(InvalidInput, match="after_any_outcome 'false' is not allowed"):
        client_of(sqlite_url).enqueue("k", after_any_outcome="false")
