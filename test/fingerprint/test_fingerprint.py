"""Fingerprints and downstream keys, against a second implementation and public test data."""

import json
import random

import pytest

from support import formats
from support.editions import extension_only
from support.sql import row, value
from support.vectors import vectors

CHARACTERS = 'ab"\\/\b\f\n\r\t\x01\x7f #é€\ufeff\uffff😀\U0010ffff'
DAMAGE = [b"", b"\0", b"\xff", b"\xc3", b"\xed\xa0\x80", b"\xef\xbb\xbf", b"\\u0000", b"\\ud83d",
          b"\\ude00", b"\\u12", b"NaN", b"true", b'"a":1,', *(bytes([byte]) for byte in
                                                              b'"\\,:[]{}0159.eE+- \t\n\v\fx')]


def invent(chance, depth=0):
    """A value, in which a number is (sign, digits, exponent)."""
    def string():
        return "".join(chance.choices(CHARACTERS, k=chance.randrange(4)))

    kind = chance.randrange(6 if depth < 4 else 4)
    if kind == 0:
        return chance.choice([None, True, False])
    if kind == 1:
        return string()
    if kind <= 3:
        size = chance.choice([0, 0, 0, 10 ** 9, 10 ** 18, 10 ** 19, 2 ** 63, 10 ** 30])
        return (chance.choice(["", "-"]), chance.randrange(10 ** chance.choice([1, 3, 25])),
                chance.choice([1, -1]) * size + chance.randint(-5, 5))
    items = [invent(chance, depth + 1) for _ in range(chance.randrange(5))]
    return items if kind == 4 else {string(): item for item in items}


def spell_number(chance, sign, digits, exponent):
    zeros, places = chance.randrange(3), chance.randrange(6)
    text = str(digits * 10 ** zeros).zfill(places + 1)
    text = f"{text[:-places]}.{text[-places:]}" if places else text
    exponent += places - zeros
    if exponent or chance.randrange(2):
        text += (chance.choice("eE") + ("-" if exponent < 0 else chance.choice(["", "+"]))
                 + "0" * chance.choice([0, 1, 20]) + str(abs(exponent)))
    return sign + text


def spell_character(chance, character):
    units = character.encode("utf-16-be").hex(" ", 2).split()
    return chance.choice([json.dumps(character, ensure_ascii=False)[1:-1],
                          "".join("\\u" + chance.choice([unit, unit.upper()]) for unit in units),
                          *["\\/"] * (character == "/")])


def spell(chance, item):
    """One of the ways to write a value."""
    if isinstance(item, tuple):
        text = spell_number(chance, *item)
    elif isinstance(item, str):
        text = '"%s"' % "".join(spell_character(chance, character) for character in item)
    elif isinstance(item, list):
        text = "[%s]" % ",".join(spell(chance, element) for element in item)
    elif isinstance(item, dict):
        text = "{%s}" % ",".join(f"{spell(chance, name)}:{spell(chance, item[name])}"
                                 for name in chance.sample(list(item), len(item)))
    else:
        text = json.dumps(item)
    return text.join(chance.choices(["", "", " ", "\r\n", "\t"], k=2))


def check(db, requests, operation=""):
    """Compare the two implementations, and return the fingerprints."""
    answers = value(db, "SELECT ARRAY(SELECT idem_fingerprint(unnest(%s::bytea[]), %s))",
                    requests, operation)
    for request, answer in zip(requests, answers, strict=True):
        assert answer == formats.fingerprint(request, operation), request
    return answers


def test_spelling_does_not_matter(db):
    chance = random.Random(1)
    items = [invent(chance) for _ in range(1500)]
    first = check(db, [spell(chance, item).encode() for item in items], "POST /é")
    second = check(db, [spell(chance, item).encode("utf-8-sig") for item in items], "POST /é")
    assert first == second and len(set(first)) > 800


def test_damaged_json_is_judged_alike(db):
    chance = random.Random(2)
    requests = []
    for _ in range(1500):
        whole = spell(chance, invent(chance)).encode()
        for at in chance.choices(range(len(whole)), k=3):
            requests.append(whole[:at] + chance.choice(DAMAGE) + whole[at + chance.randrange(2):])
        requests.append(whole[:at])
    check(db, requests)
    assert 500 < sum(formats.hashed(request)[:1] == b"J" for request in requests) < 5500


@pytest.mark.parametrize("prefix", ["", "customer-é"])
def test_wide_objects_are_sorted_as_narrow_ones_are(db, prefix):
    chance = random.Random(3)
    names = sorted({prefix + "".join(chance.choices(["a", "é", "\x01", "zzzzzzz"], k=number % 7))
                    for number in range(2000)})
    objects = [json.dumps({name: 0 for name in chance.sample(names, count)})
               for count in (63, 64, 65, len(names))]
    repeated = objects[-1][:-1] + f", {json.dumps(names[-1])}: 1}}"
    check(db, [request.encode() for request in (*objects, repeated)])


def test_the_limit_of_nesting(db):
    check(db, [opening * depth + middle + closing * depth for depth in (255, 256, 257)
               for opening, closing in ((b"[", b"]"), (b'{"b":1,"a":', b"}"))
               for middle in (b"1", b"[]", b"{}")])


def test_downstream_keys(db):
    chance = random.Random(3)
    for _ in range(100):
        names = ["".join(chance.choices(CHARACTERS, k=chance.randint(least, 60)))
                 for least in (1, 1, 0)]
        assert value(db, "SELECT idem_downstream_key(%s, %s, %s)", *names) \
            == formats.downstream_key(*names)
        request = formats.fingerprint(names[0].encode())
        assert value(db, "SELECT idem_downstream_key(%s, %s, %s, %s)", *names, request) \
            == formats.downstream_key(*names, request)


@extension_only
@pytest.mark.parametrize("encoding, word", [("LATIN1", "é"), ("EUC_JP", "円"), ("SQL_ASCII", "é")])
def test_the_encoding_of_the_database_does_not_matter(cluster, encoding, word):
    database = cluster.create_database(f"ENCODING {encoding} TEMPLATE template0")
    with cluster.connect(database, client_encoding="UTF8") as db:
        # The escape is of a character that the database does not have.
        for request in (f'{{"{word}": "\\ud83d\\ude00", "z": 1}}', f"not JSON {word}"):
            assert set(row(db, "SELECT idem_fingerprint(%s::text, %s) AS text,"
                               " idem_fingerprint(%s::bytea, %s) AS bytes",
                           request, word, request.encode(), word)) \
                == {formats.fingerprint(request.encode(), word)}
        assert value(db, "SELECT idem_downstream_key(%s, %s, %s)", word, word, word) \
            == formats.downstream_key(word, word, word)
    cluster.value(f"DROP DATABASE {database}")


def test_the_vectors_of_rfc_8785(db):
    folder = vectors("json-canonicalization")
    same = {path.stem: len(set(check(db, [path.read_bytes(),
                                          (folder / "output" / path.name).read_bytes()]))) == 1
            for path in folder.glob("input/*.json")}

    # That RFC rounds a number in values.json to a double.
    assert same.pop("values") is False and set(same.values()) == {True}
