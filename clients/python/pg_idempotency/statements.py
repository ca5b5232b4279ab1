"""What the text of an application's statement says about its effects."""

import functools
import re
from typing import NamedTuple

STRINGS_AND_COMMENTS = re.compile(r"'[^']*'?|--[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
READS = {"select", "with", "values", "table", "show", "set", "reset", "explain", "declare", "fetch",
         "close", "release", "rollback", ""}
WRITE = re.compile(r'(?<!")\b(?:into|delete|(?<!for )(?<!key )update)\b(?!")')
DOLLAR_QUOTE = re.compile(r"\$\w*\$")
CALL = re.compile(r'\b(\w+)"? ?\(')
SAVEPOINT = re.compile(r'(savepoint|rollback to(?: savepoint)?) "?(\w+)')
ISOLATION = re.compile(r"set transaction isolation level (serializable|repeatable read)")


class Effects(NamedTuple):
    writes: bool
    calls: frozenset[str]  # The words that may be the names of functions.
    savepoint: str | None
    rolls_back_to: str | None
    isolation: str | None
    commits: bool


def effects_of(sql: object) -> Effects:
    text = sql if isinstance(sql, str) else "unknown"
    return (remembered if len(text) < 10_000 else analyse)(text)


def analyse(sql: str) -> Effects:
    text = " ".join(STRINGS_AND_COMMENTS.sub(" ", sql).lower().split())
    verbs = {part.lstrip("( ").partition(" ")[0] for part in text.split(";")}
    mark, level = SAVEPOINT.match(text), ISOLATION.match(text)
    is_new = mark is not None and mark[1] == "savepoint"
    writes = not is_new and (not verbs <= READS or bool(WRITE.search(text)))
    # In the body of a function, which is between dollar signs, END closes a block.
    commits = "commit" in verbs or "end" in verbs and not DOLLAR_QUOTE.search(text)
    return Effects(writes, frozenset(() if writes else CALL.findall(text)),
                   mark[2] if mark and is_new else None, mark[2] if mark and not is_new else None,
                   level[1] if level else None, commits)


remembered = functools.lru_cache(1024)(analyse)
