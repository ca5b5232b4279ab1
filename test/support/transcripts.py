"""Programs written against a release, as SQL text with the answers that the release gave.

A statement ends with a semicolon at the end of a line.  Each row of its answer follows on a line
that starts with "-->", and an error is written "--> ERROR" and its SQLSTATE.  A statement with no
such line only has to succeed.
"""

import re
from pathlib import Path
from typing import Sequence

import psycopg

from harness import ROOT
from support.sql import Connection

STORE = ROOT / "test/schema/stored_by_1_0_0.sql"
CALLS = ROOT / "test/schema/calls_of_1_0_0.sql"
ROLES = "CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; CREATE ROLE stranger LOGIN"

STEP = re.compile(r"^(?!--|$)(.*?;)\n((?:-->[^\n]*\n)*)", re.DOTALL | re.MULTILINE)


def rows_of(db: Connection, statement: str) -> list[str]:
    """The rows as the server spells them, with "|" between columns and NULL as nothing."""
    result = db.cursor(row_factory=psycopg.rows.tuple_row).execute(statement).pgresult
    assert result is not None
    return [b"|".join(result.get_value(row, column) or b"" for column in range(result.nfields))
            .decode() for row in range(result.ntuples)]


def play(db: Connection, transcript: Path, may_refuse: Sequence[str] = ()) -> None:
    """Check every answer.  A call of a function in may_refuse can also be denied permission."""
    for statement, lines in STEP.findall(transcript.read_text()):
        expected = [line[4:] for line in lines.splitlines()]
        try:
            found = rows_of(db, statement)
        except psycopg.Error as error:
            if error.sqlstate == "42501" and any(f"{name}(" in statement for name in may_refuse):
                continue
            assert expected == [f"ERROR {error.sqlstate}"], f"{statement}\n{error}"
        else:
            assert not expected or found == expected, f"{statement}\n{found} is not {expected}"
