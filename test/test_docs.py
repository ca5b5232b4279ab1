"""The SQL in the README and the docs runs: each page's sql blocks, in order, in a new database."""

import re

import pytest

from harness import ROOT, Cluster

BLOCK = re.compile(r"^```sql\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


@pytest.fixture(scope="module")
def preloaded(installation):
    with Cluster(installation, {"shared_preload_libraries": "idempotency"}) as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())],
                         ids=lambda page: str(page.relative_to(ROOT)))
def test_sql_runs(preloaded, page):
    script = "".join(BLOCK.findall(page.read_text()))
    database = preloaded.create_database(extension="CREATE EXTENSION idempotency" not in script)
    output = preloaded.client("psql", "-X", "-v", "ON_ERROR_STOP=1", database=database,
                              input=script)
    assert "WARNING" not in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
