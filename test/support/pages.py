"""The code on a page of the manual, so that a test runs what a reader would copy."""

import re

from harness import ROOT


def code_of(page: str, containing: str = "", language: str = "sql") -> str:
    """The one block of a page in docs/ that has the given text."""
    blocks = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / "docs" / page).read_text(),
                        re.DOTALL | re.MULTILINE)
    [block] = [block for block in blocks if containing in block]
    return str(block)


def inline_code_of(page: str, containing: str) -> str:
    """The one span in backticks that has the given text."""
    [span] = re.findall(rf"`([^`\n]*{re.escape(containing)}[^`\n]*)`",
                        (ROOT / "docs" / page).read_text())
    return str(span)


def changed(code: str, old: str, new: str) -> str:
    """Like str.replace, but it fails if the page no longer has the text."""
    assert old in code, old
    return code.replace(old, new)
