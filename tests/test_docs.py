import importlib.util
import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# These are no development dependencies, so an example that imports one stands alone.
FRAMEWORKS = ["jax", "tensorflow"]
FRAMEWORK = re.compile(rf"^import ({'|'.join(FRAMEWORKS)})\b", re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=lambda p: p.name)
def test_examples_run_and_print_what_is_shown_beneath_them(page, tmp_path):
    check([example for example in EXAMPLE.findall(page.read_text()) if not FRAMEWORK.search(example[0])], tmp_path)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_examples_for_other_frameworks_run_where_those_are_installed(framework, tmp_path):
    examples = [example for page in PAGES for example in EXAMPLE.findall(page.read_text())]
    examples = [example for example in examples if framework in FRAMEWORK.findall(example[0])]
    assert examples
    if not importlib.util.find_spec(framework):
        pytest.skip(f"{framework} is not installed")
    check(examples, tmp_path)


def check(examples, tmp_path):
    script = tmp_path / "examples.py"
    script.write_text("\n".join(code for code, _ in examples))
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for _, shown in examples:
        assert shown in done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_source_paths_exist(page):
    text = page.read_text()
    links = [page.parent / target for target in re.findall(r"\]\((?!https?:)([^)#]+)", text)]
    paths = [ROOT / path for path in re.findall(r"`((?:tql|engine|storage|loader|tests)/[\w/]+(?:\.\w+|/))`", text)]
    assert [path for path in links + paths if not path.exists()] == []
