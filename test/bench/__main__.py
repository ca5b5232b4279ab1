"""make bench [ARGS='part ...']: run the named parts, or all, each on a server of its own."""

import importlib
import sys

from harness import ROOT, Installation, workspace

from . import chart

PARTS = ["keys", "payments", "life", "purge", "scale", "import", "citus", "cache", "payloads",
         "portable", "packages"]


def main() -> None:
    parts = sys.argv[1:] or PARTS
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"no part named {', '.join(sorted(unknown))}; there are: {', '.join(PARTS)}")

    charted = []
    with workspace() as folder:
        installation = Installation(folder).install()
        print(installation.config("--version"))
        for part in parts:
            print(f"\n{part}", flush=True)
            for figure in importlib.import_module(f"bench.{part}").measure(installation):
                print(f"  {figure}", flush=True)
                charted += [figure] * figure.chart

    if {"keys", "payments"} <= set(parts):
        chart.draw(charted, ROOT / "docs/performance.svg")
        print("\nRedrew docs/performance.svg")


if __name__ == "__main__":
    main()
