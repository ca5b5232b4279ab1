"""The environment of the oldest releases has what pyproject.toml declares."""

import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def test_each_declared_minimum_is_tested():
    def versions(file, operator):
        return set(re.findall(rf"([\w-]+?)(?:-binary)?(?:\[\w+\])?{operator}([\d.]+)",
                              (PACKAGE / file).read_text()))

    assert versions("pyproject.toml", ">=") - versions("requirements/oldest.txt", "==") == {
        ("setuptools", "77")}
