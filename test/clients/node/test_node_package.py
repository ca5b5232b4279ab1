"""The Node package's own suites, and the package as people install it."""

import json
import re
import shutil

import pytest

from harness import ROOT, run
from harness.node import NPM_OPTIONS, name_for, node_tree, packages
from harness.program import Program
from harness.programs import cached
from node_client import call

PACKAGE = ROOT / "clients/node"
SUITES = sorted(path.name for path in PACKAGE.glob("test/*.test.mjs"))

# These say nothing of the edition, so they run on one.
ON_ONE_EDITION = {"pglite.test.mjs"}


def libraries():
    """A folder that can load the tests' libraries, and has Prisma's client for the tests' table."""
    installed = packages("clients/node/test/libraries")
    files = [PACKAGE / "test/libraries" / name for name in ("package.json", "schema.prisma")]

    def generate(folder):
        folder.mkdir()
        for file in files:
            shutil.copy(file, folder)
        run("npm", "run", "generate", cwd=folder)

    return cached(f"{installed.name}/{name_for('client', files)}", generate)


@pytest.mark.parametrize("suite, edition", [
    (suite, edition) for suite in SUITES for edition in ("extension", "portable")
    if edition == "extension" or suite not in ON_ONE_EDITION])
def test_suite(suite, environment):
    # The tree is built already, so this leaves out the script "pretest".
    output = run("npm", "test", "--ignore-scripts", "--", "--test-reporter=tap", f"test/{suite}",
                 cwd=node_tree() / "clients/node", timeout=600,
                 env={**environment, "LIBRARIES": str(libraries())})
    assert re.search(r"^# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0$", output, re.M)


def test_typescript_accepts_the_usual_calls():
    run(packages("clients/node") / "node_modules/.bin/tsc", "--noEmit", "--strict",
        "--skipLibCheck", "--module", "nodenext", "--lib", "es2023", "--types", "node",
        "clients/node/test/types.mts", cwd=node_tree())


@pytest.fixture(scope="module")
def application(tmp_path_factory):
    """A folder in which the package has been installed as its README says, from a fresh clone."""
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    clone, folder = tmp_path_factory.mktemp("clone"), tmp_path_factory.mktemp("application")
    run("git", "clone", "--quiet", ROOT.as_uri(), clone)
    run("npm", "ci", *NPM_OPTIONS, cwd=clone / "clients/node")
    run("npm", "pack", "--pack-destination", folder, cwd=clone / "clients/node")
    assert run("git", "status", "--short", cwd=clone) == ""
    shutil.rmtree(clone)

    locked = json.loads((PACKAGE / "package-lock.json").read_text())["packages"]
    (folder / "package.json").write_text("{}")
    run("npm", "install", *NPM_OPTIONS, *folder.glob("*.tgz"), cwd=folder,
        *(f"{name}@{locked['node_modules/' + name]['version']}" for name in ("pg", "express")))
    return folder


def test_the_readmes_example_runs(application, server, environment, edition):
    example = re.findall(r"```js\n(// shop.mjs\n.*?)```", (PACKAGE / "README.md").read_text(), re.S)
    (application / "shop.mjs").write_text(example[0])

    with Program(["node", application / "shop.mjs"], server.folder, environment) as shop:
        answers = [call(shop, "/payments", {"amount": amount}, idempotency_key=key)
                   for key, amount in (("a", 42), ("a", 42), ("b", 42), ("a", 43))]
    assert answers[:3] == [(201, {"id": 1}), (201, {"id": 1}), (201, {"id": 2})]
    assert answers[3][0] == 422
    assert server.value("SELECT count(*) FROM pg_extension WHERE extname = 'idempotency'",
                        database=environment["PGDATABASE"]) == (edition == "extension")


def test_each_module_has_types_and_loads_without_its_framework(application):
    installed = application / "node_modules/pg-idempotency"
    manifest = json.loads((installed / "package.json").read_text())
    assert f"'{manifest['version']}'" in (ROOT / "idempotency.control").read_text()
    assert (installed / "LICENSE").exists()
    assert not (application / "node_modules/fastify").exists()

    for module, file in manifest["exports"].items():
        assert (installed / file).with_suffix(".d.ts").exists()
        run("node", "-e", f"require('pg-idempotency{module[1:]}')", cwd=application)
