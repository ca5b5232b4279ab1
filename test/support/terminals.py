"""Following a page of the manual as its reader does: in psql, in one or two terminals."""

import contextlib
import re
import subprocess
from typing import Sequence

# A block of SQL and, if the page shows it, what psql prints.
EXAMPLE = re.compile(r"^```sql\n(.*?)^```\n(?:```text\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
SECOND_TERMINAL = "-- In the second terminal"
END = "the example ends here"


def type_in(psql: subprocess.Popen[str], sql: str) -> list[str]:
    assert psql.stdin and psql.stdout
    print(f"{sql}\\echo {END}", file=psql.stdin, flush=True)
    lines: list[str] = []
    for line in psql.stdout:
        if line.strip() == END:
            return lines
        lines.append(re.sub(r"^psql:<stdin>:\d+: ", "", line))
    raise AssertionError(f"psql ended: {lines}")


def is_shown_as(shown: str, printed: str) -> bool:
    """Padding does not count, and "..." stands for anything."""
    pattern = re.escape(" ".join(shown.split())).replace(re.escape("..."), ".*")
    return re.fullmatch(pattern, " ".join(printed.split())) is not None


def check_output(printed: list[str], shown: list[str]) -> None:
    """A page may leave lines out, but no error or warning.  Those that it shows come in order."""
    remaining = iter(printed)
    for line in shown:
        assert any(is_shown_as(line, other) for other in remaining), \
            f"{line!r} is not in:\n{''.join(printed)}"
    for line in printed:
        assert not re.match("ERROR|WARNING|FATAL", line) \
            or any(is_shown_as(other, line) for other in shown), line


def follow(page: str, command: Sequence[str]) -> None:
    """Run a page's SQL with the command, which starts psql, and check the results that it shows."""
    with contextlib.ExitStack() as stack:
        terminals = [stack.enter_context(subprocess.Popen(
            [*command, "-X"], text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT)) for _ in range(2)]
        for sql, shown in EXAMPLE.findall(page):
            printed = type_in(terminals[sql.startswith(SECOND_TERMINAL)], sql)
            check_output(printed, shown.splitlines())
