"""The SQL in the README and the docs runs: each page's sql blocks, in order, in a new database."""

import re

import pytest

from harness import ROOT, Cluster

BLOCK = re.compile(r"^```sql\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = sorted(str(page.relative_to(ROOT)) for pattern in ("*.md", "docs/*.md", "examples/*/*.md")
               for page in ROOT.glob(pattern))


def read(page):
    return (ROOT / page).read_text()


@pytest.fixture(scope="module")
def preloaded(installation):
    with Cluster(installation, {"shared_preload_libraries": "idempotency"}) as server:
        yield server


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(read(page))])
def test_sql_runs(request, page):
    server = request.getfixturevalue(
        "portable_cluster" if page == "docs/portable.md" else "preloaded")
    script = "".join(BLOCK.findall(read(page)))
    database = server.create_database(extension="CREATE EXTENSION idempotency" not in script)
    output = server.client("psql", "-X", "-v", "ON_ERROR_STOP=1", database=database, input=script)
    assert "WARNING" not in output


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", read(page))
    assert [target for target in targets if not ((ROOT / page).parent / target).exists()] == []
