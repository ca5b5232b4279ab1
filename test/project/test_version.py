"""The version is that of idempotency.control.  A manifest that needs a literal repeats it."""

import re

import pytest

from harness import ROOT
from support.releases import VERSION

LITERALS = {
    "CHANGELOG.md": r"\A(?s:.*?)^## (\S+)",
    "META.json": r'^(?: {3}| {9})"version": "(.*)"',
    "debian/changelog": r"\Aidempotency \((.*?)\)",
    "clients/java/pom.xml": r"^  <version>(.*)<",
    "clients/node/package.json": r'^  "version": "(.*)"',
    "clients/node/package-lock.json": r'"name": "pg-idempotency",\s+"version": "(.*)"',
    "clients/python/pg_idempotency/installing.py": r'^VERSION = "(.*)"',
}


@pytest.mark.parametrize("file", LITERALS)
def test_a_manifest_has_the_version(file):
    assert set(re.findall(LITERALS[file], (ROOT / file).read_text(), re.MULTILINE)) == {VERSION}


def test_the_manual_names_only_this_versions_files():
    pages = [page for pattern in ("README.md", "docs/*.md", "clients/*/README.md")
             for page in ROOT.glob(pattern)]
    assert [(page.name, version) for page in pages
            for version in re.findall(r"idempotency[\w-]*?(?:[-_:]|</artifactId>\s*<version>)"
                                      r"(\d+\.\d+\.\d+)", page.read_text())
            if version != VERSION] == []
