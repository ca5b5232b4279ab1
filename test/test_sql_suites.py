"""The pg_regress files in sql/ and the isolation specs in test/specs/, each as one test."""

import pytest

from harness import ROOT

REGRESS = sorted(path.stem for path in ROOT.glob("sql/*.sql"))
SPECS = sorted(path.stem for path in ROOT.glob("test/specs/*.spec"))


def run_suite(cluster, database, driver, inputs, name, output):
    try:
        cluster.client(driver, "--use-existing", f"--dbname={database}", f"--inputdir={inputs}",
                       f"--outputdir={output}", f"--bindir={cluster.installation.bindir}", name,
                       timeout=900)
    except RuntimeError as error:
        diffs = output / "regression.diffs"
        pytest.fail(f"the results are in {output}/results\n"
                    + (diffs.read_text() if diffs.exists() else str(error)), pytrace=False)


@pytest.mark.parametrize("name", REGRESS)
def test_regress(cluster, database, name, tmp_path):
    run_suite(cluster, database, "pg_regress", ROOT, name, tmp_path)


@pytest.mark.parametrize("name", SPECS)
def test_isolation(cluster, database, name, tmp_path):
    run_suite(cluster, database, "pg_isolation_regress", ROOT / "test", name, tmp_path)
