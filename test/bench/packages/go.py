"""The Go application of this benchmark."""

from pathlib import Path

from harness import ROOT, run


def go_shop(folder: Path) -> Path:
    """Build the program, and return its path."""
    run(ROOT / "clients/go/check-toolchain")
    run("go", "build", "-o", folder / "go_shop", Path(__file__).with_name("go_shop.go"),
        cwd=ROOT / "clients/go")
    return folder / "go_shop"
