"""The Go package's own suites, and the package as people install it."""

import json
import os
import re
import shutil
import urllib.request

import pytest

from harness import ROOT, run
from harness.program import Program

PACKAGE = ROOT / "clients/go"


def go_test(folder, server, *options, **variables):
    output = run("go", "test", "-count=1", "-v", *options, "./...", cwd=folder, timeout=1200,
                 env={**server.environment(), "IDEM_TEST_SERVER": "given", **variables})
    assert "--- PASS" in output and "--- SKIP" not in output


@pytest.mark.parametrize("edition, server", [("extension", "cluster"),
                                             ("portable", "portable_cluster")])
def test_suite(request, edition, server):
    go_test(PACKAGE, request.getfixturevalue(server), "-race", EDITION=edition)


def test_the_readmes_examples_run(cluster):
    go_test(PACKAGE / "examples", cluster)


def test_users_inherit_only_the_driver_and_brotli():
    required = json.loads(run("go", "mod", "edit", "-json", cwd=PACKAGE))["Require"]
    assert [module["Path"] for module in required if not module.get("Indirect")] == [
        "github.com/andybalholm/brotli", "github.com/jackc/pgx/v5"]


def test_a_project_installs_it_from_git_as_the_readme_says(tmp_path, portable_cluster):
    repository, project = tmp_path / "idempotency.git", tmp_path / "project"
    # Git takes the made-up address for the local repository, and may use no other transport.
    settings = {f"url.{tmp_path.as_uri()}/.insteadOf": "https://git.invalid/",
                "protocol.allow": "never", "protocol.file.allow": "always",
                "user.name": "test", "user.email": "test@git.invalid"}
    environment = {**os.environ, "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    for name, value in settings.items():
        run("git", "config", "--global", name, value, env=environment)
    shutil.copytree(PACKAGE, repository / "clients/go")
    run("sh", "-ec", "git init; git add .; git commit -m package", cwd=repository, env=environment)

    readme = (PACKAGE / "README.md").read_text()
    commands = re.findall(r"```sh\n(.*?)```", readme, re.S)[0]
    project.mkdir()
    (project / "main.go").write_text(re.findall(r"```go\n(.*?)```", readme, re.S)[0])
    run("sh", "-ec", "go mod init shop\n" + commands.replace("HOST/PATH", "git.invalid/idempotency")
        + "go build", cwd=project, env=environment)

    database = portable_cluster.create_database(extension=False)
    with Program([project / "shop"], portable_cluster.folder,
                 portable_cluster.environment(database)) as shop:
        answers = [json.load(urllib.request.urlopen(urllib.request.Request(
            f"http://127.0.0.1:{shop.port}/payments", b'{"amount": 42}', {"Idempotency-Key": key})))
            for key in "aab"]
    assert answers == [{"ID": number, "Amount": 42} for number in (1, 1, 2)]
