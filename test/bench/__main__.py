"""make bench [ARGS='part ...']: run the named parts, or all, each on a server of its own."""

import importlib
import sys

from harness import Installation, workspace

PARTS = ["keys"]


def main() -> None:
    parts = sys.argv[1:] or PARTS
    if unknown := set(parts) - set(PARTS):
        sys.exit(f"no part named {', '.join(sorted(unknown))}; there are: {', '.join(PARTS)}")

    with workspace() as folder:
        installation = Installation(folder).install()
        print(installation.config("--version"))
        for part in parts:
            print(f"\n{part}", flush=True)
            for figure in importlib.import_module(f"bench.{part}").measure(installation):
                print(f"  {figure}", flush=True)


if __name__ == "__main__":
    main()
