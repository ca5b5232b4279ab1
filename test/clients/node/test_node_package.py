"""The Node package's own suites, and the package as people install it."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from harness import ROOT, run
from harness.node import NPM_OPTIONS, name_for, node_tree, packages
from harness.program import Program
from harness.programs import cached
from node_client import call

HERE = Path(__file__).parent
PACKAGE = ROOT / "clients/node"
SUITES = sorted({path.name for path in HERE.glob("*.test.mjs")} - {"pglite.test.mjs"})


def run_suite(name, environment):
    output = run("node", "--test-reporter=tap", node_tree() / HERE.relative_to(ROOT) / name,
                 env=environment, timeout=300)
    assert re.search(r"^# pass [1-9]\d*\n# fail 0\n# cancelled 0\n# skipped 0$", output, re.M)


def prisma_folder():
    """A folder that has Prisma's client for the tests' table."""
    installed, schema = packages("test/clients/node/prisma"), HERE / "prisma/schema.prisma"

    def generate(folder):
        folder.mkdir()
        shutil.copy(schema, folder)
        # Prisma would report its use, and download an engine that only migrations need.
        run(installed / "node_modules/.bin/prisma", "generate", "--no-hints", cwd=folder, env={
            **os.environ, "CHECKPOINT_DISABLE": "1",
            "PRISMA_SCHEMA_ENGINE_BINARY": shutil.which("true")})

    return cached(f"{installed.name}/{name_for('client', [schema])}", generate)


@pytest.mark.parametrize("suite", SUITES)
def test_suite(suite, environment):
    if suite == "once.test.mjs":
        environment["PRISMA_FOLDER"] = str(prisma_folder())
    run_suite(suite, environment)


def test_on_pglite():
    run_suite("pglite.test.mjs", os.environ)


def test_typescript_accepts_the_usual_calls():
    run(packages("clients/node") / "node_modules/.bin/tsc", "--noEmit", "--strict",
        "--skipLibCheck", "--module", "nodenext", "--lib", "es2023", "--types", "node",
        "test/clients/node/types.mts", cwd=node_tree())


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
