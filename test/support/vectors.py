"""Public test data, which is not part of the project."""

from pathlib import Path

import pytest

from harness import ROOT


def vectors(name: str) -> Path:
    """A folder of public test data, which lies beside the checkout if it is there at all."""
    folder = ROOT.parent / "shared/vectors" / name
    if not folder.is_dir():
        pytest.skip(f"the public test data is not at {folder}")
    return folder
