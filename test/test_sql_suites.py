"""The pg_regress files in sql/ and the isolation specs in test/specs/, each as one test.

A file that uses keys runs on both stores, against the same expected output.  One whose name
starts with "direct_" is about what only the direct store promises.
"""

import re

import pytest

from harness import ROOT

USES_KEYS = re.compile(r"idem_(reserve|once|http_reserve|webhook_receive)\(")


def suites(pattern):
    for path in sorted(ROOT.glob(pattern)):
        yield path.stem, "direct"
        if USES_KEYS.search(path.read_text()) and not path.name.startswith("direct_"):
            yield path.stem, "sharded"


def run_suite(cluster, database, store, driver, inputs, name, output):
    if store == "sharded":
        cluster.value("SELECT idem_store.shard_keys('text')", database=database)
    try:
        cluster.client(driver, "--use-existing", f"--dbname={database}", f"--inputdir={inputs}",
                       f"--outputdir={output}", f"--bindir={cluster.installation.bindir}", name,
                       timeout=900)
    except RuntimeError as error:
        diffs = output / "regression.diffs"
        pytest.fail(f"the results are in {output}/results\n"
                    + (diffs.read_text() if diffs.exists() else str(error)), pytrace=False)


@pytest.mark.parametrize("name, store", suites("sql/*.sql"))
def test_regress(cluster, database, name, store, tmp_path):
    run_suite(cluster, database, store, "pg_regress", ROOT, name, tmp_path)


@pytest.mark.parametrize("name, store", suites("test/specs/*.spec"))
def test_isolation(cluster, database, name, store, tmp_path):
    run_suite(cluster, database, store, "pg_isolation_regress", ROOT / "test", name, tmp_path)
