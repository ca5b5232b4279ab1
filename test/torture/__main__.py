"""make torture ARGS='[portable|citus] --seed 7 --requests 100000 --crashes 10'"""

import argparse
import random
import sys
import time
from collections import Counter

from harness import Installation, workspace

from .checker import check
from .faults import Servers
from .portable import Portable
from .replicated import Replicated
from .sharded import Sharded
from .workload import torture

TARGETS: dict[str, type[Servers]] = {"extension": Replicated, "portable": Portable,
                                     "citus": Sharded}


def show(title: str, counts: Counter[str]) -> None:
    print(f"\n{title}")
    for name, count in counts.most_common():
        print(f"{count:>12,}  {name}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="make torture", usage=__doc__)
    parser.add_argument("target", nargs="?", choices=TARGETS, default="extension")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--requests", type=int, default=1_000_000, help="at least this many")
    parser.add_argument("--crashes", type=int, default=100)
    parser.add_argument("--synchronous-replay", choices=("on", "off"), default="on",
                        help="with it off, failovers lose replays and the run fails")
    options = parser.parse_args()

    start = time.monotonic()

    def report(progress: str) -> None:
        print(f"{time.monotonic() - start:6.0f} s  {progress}", flush=True)

    with workspace() as folder:
        installation = Installation(folder)
        if options.target != "portable":
            installation.install()
        report(f"seed {options.seed}, {installation.config('--version')}")
        servers = TARGETS[options.target](installation, options.seed,
                                          options.synchronous_replay == "on")
        history = torture(servers, options.requests, options.crashes, report)
    verdict = check(history)

    show("Outcomes", Counter(answer.outcome for answer in history.answers))
    show("Faults", servers.faults)
    show("Errors that clients saw", Counter(failure.sqlstate for failure in history.failures))
    show("Checked", verdict.judged)
    if verdict.violations:
        show("Violations", Counter(violation.kind for violation in verdict.violations))
    shown: Counter[str] = Counter()
    for kind, evidence in verdict.violations:
        shown[kind] += 1
        if shown[kind] <= 5:
            print(f"\n{kind}: {evidence}")
    print()
    report(f"seed {options.seed}: {len(history.answers):,} requests for {len(history.keys):,} "
           f"keys, {options.crashes} crashes, {len(verdict.violations)} violations")
    return 1 if verdict.violations else 0


if __name__ == "__main__":
    sys.exit(main())
