"""One table, saved in the ways that people, Windows and spreadsheets save it."""

import bz2
import gzip
import io
import lzma
import sys
import zipfile
from itertools import permutations

import pyarrow as pa
import pytest
from hypothesis import given, strategies as st

from kgzoo.data.buffers import arrow_reader
from kgzoo.data.loading import load
from kgzoo.errors import KgzooError
from tests.data.support import FACTS, INTERACTIONS, PAIRS, TRIPLES, facts, labels, notes, pairs, write

HEADER, BODY = INTERACTIONS.split("\n", 1)


def each_line(change, text=INTERACTIONS):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


def quoted(separator):
    return each_line(lambda line: separator.join(f'"{cell}"' for cell in line.split(",")))


def zipped(**members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as file:
        for name, text in members.items():
            file.writestr(name, text)
    return archive.getvalue()


SAME = {
    "CRLF": INTERACTIONS.replace("\n", "\r\n"),
    "CR": INTERACTIONS.replace("\n", "\r"),
    "BOM": f"\ufeff{INTERACTIONS}",
    "no last line end": INTERACTIONS.strip(),
    "blank rows": f"\n{HEADER}\n\n,\n   \n{BODY},\n\n",
    "spaces round cells": each_line(lambda line: f" {line.replace(',', ' , ')}\u00a0"),
    "semicolons": INTERACTIONS.replace(",", ";"),
    "tabs": INTERACTIONS.replace(",", "\t"),
    "bars": INTERACTIONS.replace(",", "|"),
    "double colons": BODY.replace(",", "::"),
    "title": f"Purchases of March, by shop\n\n{INTERACTIONS}",
    "padded title": f"Purchases,\nExported,2024-03-01\n{INTERACTIONS}",
    "Excel's separator line": "sep=;\n" + INTERACTIONS.replace(",", ";"),
    "comment and no header": f"# purchases\n{BODY}",
    "no header": BODY,
    "header in capitals": f"USER_ID,Item ID\n{BODY}",
    "common spellings": f"customerId,movie_id\n{BODY}",
    "plain words": f"Customer,Product\n{BODY}",
    "one unknown name": f"user,thing\n{BODY}",
    "column order": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "separator at every line's end": each_line(lambda line: f"{line},"),
    "separator at each row's end": f"{HEADER}\n" + each_line(lambda line: f"{line},", BODY),
    "empty first column": each_line(lambda line: f",{line}"),
    "row numbers": f",{HEADER}\n" + "".join(f"{n},{line}\n" for n, line in enumerate(BODY.splitlines())),
    "quoted": quoted(","),
    "quoted with spaces": quoted(", "),
    "quoted with tabs": quoted("\t"),
    "UTF-16": INTERACTIONS.replace(",", "\t").encode("utf-16"),
    "total row": f"{INTERACTIONS}Total,\n",
    "row with no user": f"{INTERACTIONS},tea\n",
    "joined files": f"{INTERACTIONS}{HEADER}\n",
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_gives_the_clean_result(tmp_path, text):
    clean = load(write(tmp_path / "clean", {"interactions.csv": INTERACTIONS}))
    data = load(write(tmp_path / "saved", {"interactions.csv": text}))
    assert pairs(data) == PAIRS
    assert [rows.tolist() for rows in data.splits] == [rows.tolist() for rows in clean.splits]


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("gz", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda content: pa.compress(content, "zstd", asbytes=True)),
        ("zip", lambda content: zipped(any_name=content)),
    ],
)
def test_compressed_files_in_any_letter_case(tmp_path, suffix, pack):
    assert pairs(load(write(tmp_path, {f"Interactions.CSV.{suffix}": pack(INTERACTIONS.encode())}))) == PAIRS


REFUSED = {
    "empty id": ("Title\n\nuser,item\nann,tea\n\nbob,\n", r"line 6: the item \(column 'item'\) is empty"),
    "empty id below a broken cell": ('user,item,note\nann,tea,"a\nb"\nbob,,c\n', "line 4: the item"),
    "short row": ("user,item\nann,tea\n\nbob\ncy,tea\n", "line 4: the row has 1 cell .* Complete the row"),
    "long row": ("user,item\nann,tea, green\n", "line 2: the row has 3 cells .* put its cell in quotes"),
    "title and no header": (f"Purchases\n{BODY}", "line 1: .* remove it if it is a title"),
    "empty file": ("", "line 1: the file is empty"),
    "only separators": (",\n,\n", "line 1: every cell of the file is empty"),
    "only a header": ("user,item\n", "has a header and no rows"),
    "one column": ("user\nann\nbob\n", "has 1 column .* need 2: user, item"),
    "open quote": ('user,item\nann,"12 inch\nbob,tea\n', "line 2: a quote mark opens a cell and does not close"),
    "open quote in a long file": ('user,item\nann,"12 inch\n' + "bob,tea\n" * 20_000, "line 2: .*quote mark"),
    "another encoding": (
        "user,item\nann,お茶、緑\n".encode("shift_jis"),
        "not utf-8 or windows-1252 .* --data.encoding",
    ),
    "one stray byte": ("user,item\nann,café\nbob,thé\n".encode() + b"cy,\xe9\n", "line 4: this line is not UTF-8"),
    "no user at all": ("user,item\n,tea\n,milk\n", "has no user"),
    "UTF-16 with no mark": (INTERACTIONS.encode("utf-16-le"), "line 1: a NUL character"),
    "unknown header": ("Kunde,Ware\n1,7\n2,8\n", "--data.user_column and --data.item_column"),
    "two candidates": ("user,artist,track\nann,a,b\n", "'artist' and column 'track' could each be the item"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_names_the_file_and_the_cause(tmp_path, content, message):
    with pytest.raises(KgzooError, match=rf"interactions\.csv.*{message}"):
        load(write(tmp_path, {"interactions.csv": content}))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("interactions.csv.gz", gzip.compress(INTERACTIONS.encode())[:-9], "Cannot read"),
        ("interactions.csv.zip", zipped(a="x", b="y"), "holds 2 files"),
        ("interactions.parquet", INTERACTIONS, "as Parquet"),
        ("interactions.xlsx", "", "as a workbook"),
        ("interactions.xml", "<a/>", "Save it as CSV"),
        ("interactions.jsonl", '{"user": 1, "item": 2}\n\n{"user"', "line 3: this is not JSON"),
        ("interactions.jsonl", "7", "does not hold records"),
    ],
    ids=["cut short", "two members", "not Parquet", "not a workbook", "XML", "cut record", "no records"],
)
def test_files_that_cannot_be_opened(tmp_path, name, content, message):
    with pytest.raises(KgzooError, match=message):
        load(write(tmp_path, {name: content}))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(tmp_path, encoding):
    write(tmp_path, {"interactions.csv": "user,item\nzoë,café\n".encode(encoding)})
    assert pairs(load(tmp_path, encoding=encoding)) == {("zoë", "café")}


def test_a_named_separator(tmp_path):
    assert pairs(load(write(tmp_path, {"interactions.txt": BODY.replace(",", "→")}), separator="→")) == PAIRS


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused(tmp_path, pack):
    name = "interactions.csv" if pack is bytes else "interactions.csv.gz"
    with pytest.raises(KgzooError, match="max_file_gb"):
        load(write(tmp_path, {name: pack(INTERACTIONS.encode() * 100)}), max_file_gb=1e-6)


def test_what_is_skipped_is_counted(tmp_path):
    text = f'Sales\nMarch\n{INTERACTIONS}{HEADER}\ndi,"two\nlines"\n'
    said = notes(load(write(tmp_path, {"interactions.csv": text})))
    assert "skipped 2 lines above" in said
    assert "skipped 1 repeat of the header" in said
    assert "1 cell over a line break" in said


def test_quote_marks_in_a_tsv_field_are_part_of_the_name(tmp_path):
    rows = {('"Weird', "sang", '12" single'), ("Al", "sang", '"Eat It"'), ("Smith, Jo", "heard", 'it"')}
    write(tmp_path, {"triples.tsv": "".join("\t".join(row) + "\n" for row in sorted(rows))})
    assert facts(load(tmp_path)) == rows


def test_runs_of_spaces_separate_where_nothing_else_does(tmp_path):
    write(tmp_path, {"triples.txt": "tea   from Assam\n milk from  Devon \nDevon in England\n"})
    assert facts(load(tmp_path)) == FACTS


@pytest.mark.parametrize("header", ["Subject,Predicate,Object", "source,type,target", "drug,relation,disease"])
def test_headers_of_triples(tmp_path, header):
    assert facts(load(write(tmp_path, {"train.csv": TRIPLES.replace("head,relation,tail", header)}))) == FACTS


@pytest.mark.parametrize(
    "rows",
    [
        [("student", "reads", "book"), ("teacher", "reads", "essay")],
        [("cat", "eats", "fish"), ("customer", "buys", "product")],
        [("node1", "edge", "node2"), ("node2", "edge", "node3")],
    ],
)
def test_data_that_sounds_like_a_header_is_data(tmp_path, rows):
    assert facts(load(write(tmp_path, {"train.txt": "".join("\t".join(row) + "\n" for row in rows)}))) == set(rows)


def test_the_header_option_settles_a_doubt_and_leaves_clear_headers(tmp_path):
    write(tmp_path, {"interactions.csv": "ann,tea\nbob,p1\ncy,p2\n", "triples.csv": TRIPLES})
    with pytest.raises(KgzooError, match=r"--data\.header false if that is data"):
        load(tmp_path)
    data = load(tmp_path, header=False)
    assert (len(pairs(data)), facts(data)) == (3, FACTS)


def test_columns_by_name_and_number(tmp_path):
    write(tmp_path, {"interactions.csv": "Export\nLaden,Ware,Kunde\nx,tea,ann\n"})
    assert pairs(load(tmp_path, user_column="kunde", item_column=2)) == {("ann", "tea")}
    with pytest.raises(KgzooError, match=r"no column 'Wahre'\. Its columns are 'Laden', 'Ware', 'Kunde'"):
        load(tmp_path, user_column="Kunde", item_column="Wahre", header=True)
    with pytest.raises(KgzooError, match="as another flag does"):
        load(tmp_path, user_column="Kunde", item_column="Kunde")


@given(st.lists(st.sampled_from(["café", "€", "£5", "Müller", "“x”", "×", "ñ", "a"]), min_size=1, unique=True))
def test_each_file_is_read_in_its_own_encoding(tmp_path_factory, items):
    files = {
        "interactions": "user,item\n" + "".join(f"u,{item}\n" for item in items),
        "items": "id\n" + "\n".join(items),
    }
    for encodings in permutations(["utf-8", "utf-8-sig", "cp1252", "utf-16"], 2):
        saved = {f"{name}.csv": text.encode(code) for (name, text), code in zip(files.items(), encodings, strict=True)}
        assert list(load(write(tmp_path_factory.mktemp("saved"), saved)).items) == items


def test_a_named_encoding_leaves_unicode_files_alone_and_check_says_what_was_used(tmp_path):
    write(tmp_path, {"interactions.csv": "user,item\nu,чай\n", "items.csv": "id,name\nчай,Чай\n".encode("cp1251")})
    data = load(tmp_path, encoding="cp1251")
    assert (list(data.items), labels(data.items)) == (["чай"], ["Чай"])
    assert "items.csv: read as cp1251 text" in notes(data)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("other", ["utf-8", "cp1252"])
def test_naming_utf_16_for_one_file_spares_the_others(tmp_path, encoding, other):
    write(
        tmp_path, {"interactions.csv": "user,item\nu,thé\n".encode(encoding), "items.csv": "id\nthé\n\n".encode(other)}
    )
    assert list(load(tmp_path, encoding=encoding).items) == ["thé"]


def test_a_spreadsheets_quotes_in_a_tsv_are_removed_and_others_stay(tmp_path):
    text = '"Lee, Al"\tsang\t"7"" single"\n"Weird Al" Yankovic\tsang\t"two\nlines"\n"Open\tsang\t"Heroes"\n'
    expected = {("Lee, Al", '7" single'), ('"Weird Al" Yankovic', "two\nlines"), ('"Open', '"Heroes"')}
    assert {(head, tail) for head, _, tail in facts(load(write(tmp_path, {"triples.tsv": text})))} == expected


@pytest.mark.parametrize(
    ("cell", "item"),
    [
        (r'"A \"B\"; C"', 'A "B"; C'),
        (r'"12\""', '12"'),
        ('"C:\\"', "C:\\"),
        (r'"a\""b"', r"a\"b"),
        ('"Big" Mac', '"Big" Mac'),
    ],
)
def test_quote_marks_that_are_escaped_or_only_start_a_name(tmp_path, cell, item):
    write(tmp_path, {"interactions.csv": f'"user";"item";"note"\n"ann";{cell};"x"\n"bob";"tea";"y; z"\n'})
    assert pairs(load(tmp_path)) == {("ann", item), ("bob", "tea")}


def test_arrows_threads_are_given_no_python_object_to_release_at_the_exit():
    content = b"user,item\n" * 3
    owners, reader = sys.getrefcount(content), arrow_reader(content)
    assert sys.getrefcount(content) == owners and reader.read() == content
    assert arrow_reader(b"").read() == b""
