import runpy

import pytest

from tests.conftest import ROOT
from tests.tql.query_tables import PHOTO_ROWS, PHOTOS, dataset
from tql.engine.functions.registry import all_functions


def test_the_page_is_what_the_registry_generates():
    generator = runpy.run_path(str(ROOT / "docs" / "generate_functions.py"))
    assert generator["PAGE"].read_text(encoding="utf-8") == generator["page"](), "run docs/generate_functions.py"


@pytest.mark.parametrize("function", dict.fromkeys(all_functions().values()), ids=lambda function: function.names[0])
def test_each_function_is_described_and_its_example_gives_a_value(function):
    assert function.description
    assert function.example.startswith(function.names[0])
    rows = list(dataset(PHOTOS, PHOTO_ROWS).query(f"SELECT {function.example} AS value"))
    assert rows[0]["value"] is not None
