import csv
import io
import json
import pathlib
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from npujit import errors
from npujit.data import opening, tables
from npujit.data.options import DataOptions
from npujit.data.samples import BadSample

CLEAN = 'id,body\n007,NA\nnull,"a, ""b""\nc"\n#3,\n\'4,it\'s\n'
ROWS = [("007", "NA"), ("null", 'a, "b"\nc'), ("#3", ""), ("'4", "it's")]


def samples(name, content=None, id="id"):
    path = pathlib.Path(name)
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return opening.opened(path, opening.Needs(["body"]), DataOptions(id=id)).samples.read()


def rows(*args, **options):
    """A bad row is its message."""
    return [
        f"{name} {row}" if isinstance(row, BadSample) else (id, row["body"])
        for name, row, id in samples(*args, **options)
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("NA\n", "NA\r\n\r\n  \r\n,\r\n").replace("body\n", "body\r\n"),
        CLEAN.replace(",", ";").replace("a;", "a,"),
        CLEAN.replace(",", "\t").replace("a\t", "a,"),
        "Reviews of May\n\n" + CLEAN,
        "Reviews,\n,\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace(",", ", ").replace("a,  ", "a, "),
        CLEAN.replace("id,body", '" ID ",Body'),
    ],
)
def test_a_csv_file_as_people_save_it_gives_the_clean_rows(content):
    assert rows("a.CSV", content) == ROWS


@settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(st.lists(st.text(",;\t|\"'#\r\n a\u2028", max_size=6), max_size=6), st.sampled_from(",;\t|"))
def test_any_text_that_a_csv_writer_saves_comes_back(texts, separator):
    may_look_like_rows = any("\t" in text and {*text} & {*"\r\n"} for text in texts)
    assume(separator != "\t" or not may_look_like_rows)
    expected = [(str(number), text) for number, text in enumerate(texts)]
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("id", "body"), *expected])
    assert rows("a.csv", content.getvalue()) == expected


def test_one_column_keeps_separators_and_empty_texts():
    found = rows("a.csv", 'body\na; b\n\n""\nc; d\n', id=None)
    assert [text for _, text in found] == ["a; b", "", "c; d"]


def test_a_title_may_be_the_name_of_the_column():
    assert rows("a.csv", "Body\n\nid;body\n1;a\n", id=None) == [(None, "a")]


def test_a_tsv_file_need_not_quote_its_quotes():
    content = 'id\tbody\n1\t"Dune" again\r\n2\t"a\n\tb"\n3\t5" disk\n'
    assert rows("a.tsv", content) == [("1", '"Dune" again'), ("2", "a\n\tb"), ("3", '5" disk')]


def test_the_header_of_a_second_file_is_no_sample():
    first, header, second = rows("a.csv", "\ufeffid,body\n1,a\n" * 2)
    assert first == second == ("1", "a") and "Line 3 of a.csv repeats the header" in header


def test_bad_rows_are_named_by_line_and_shift_no_other():
    content = b'id,body\n1,"a\nb"\n\n2,c, d\n3\n4,"e" f\n5,caf\xe9\n6,g\n'
    first, *bad, last = rows("a.csv", content)
    assert (first, last) == (("1", "a\nb"), ("6", "g"))
    causes = ["has 3 fields", "has 1 field,", "is not rightly quoted", "is not UTF-8"]
    for line, (message, cause) in enumerate(zip(bad, causes, strict=True), 5):
        assert message.startswith(f"Line {line} of a.csv {cause}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Title\nid;review\n1;a\n",
            "no column 'body' in a.csv. Its columns are 'id', 'review'",
        ),
        ("a.csv", "id,body,body\n1,a,b\n", "2 columns 'body'"),
        ("a.csv", "key,text\n1,a\nid,body\n2,b\n", "line 1 may be the header too"),
        ("a.csv", 'id,body\n1,"a\n2,b\n3,c\n', "Line 2 of a.csv opens a quote"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "\n", "no header"),
        ("a.tsv", 'id\tbody\n1\t"a\n2\tb 3"\n', "each of those lines may be a row"),
        ("a.jsonl", '{"id": 1, "text": "a"}\n', "Its columns are 'id', 'text'"),
        ("a.jsonl", '[\n{"id": 1},\n]', "Line 1 of a.jsonl is not JSON"),
        ("a.parquet", "PAR1", "a.parquet cannot be read"),
        ("a.parquet", None, "no file or folder"),
    ],
)
def test_a_table_that_cannot_be_read_is_explained(name, content, message):
    with pytest.raises(errors.NpujitError, match=message):
        rows(name, content)


def test_json_lines_keep_their_types_and_name_their_bad_lines():
    lines = ['\ufeff{"ID": "007", "Body": "a"}', "", '{"id": 8, "body": ""}', "{", "3", '{"id": 9}']
    first, second, *bad = rows("a.jsonl", "\r\n".join(lines))
    assert (first, second) == (("007", "a"), (8, ""))
    assert [message[:30] for message in bad] == [
        "Line 4 of a.jsonl is not JSON ",
        "Line 5 of a.jsonl is not a JSO",
        "Line 6 of a.jsonl has no 'body",
    ]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
def test_a_row_past_the_limit_is_bad_and_the_next_is_read(name, monkeypatch):
    monkeypatch.setattr(tables, "LONGEST_ROW", 40)
    pairs = [("1", "a"), ("2", "b" * 200), ("3", "c")]
    lines = ["id,body", *map(",".join, pairs)]
    if name == "a.jsonl":
        lines = [json.dumps({"id": id, "body": body}) for id, body in pairs]
    first, bad, last = rows(name, "\n".join(lines))
    assert (first, last) == (pairs[0], pairs[2])
    assert "more than 40 characters" in bad


def test_parquet_is_read_across_row_groups():
    table = pa.table({"Body": [str(n) for n in range(600)], "id": range(600)})
    pq.write_table(table, "a.parquet", row_group_size=250)
    assert rows("a.parquet") == [(n, str(n)) for n in range(600)]


def test_a_table_that_changes_while_it_is_read_is_refused():
    stream = samples("a.csv", CLEAN)
    next(stream)
    with open("a.csv", "a") as file:
        file.write("5,e\n")
    with pytest.raises(errors.FileError, match="changed while"):
        list(stream)


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(errors.UnsupportedError, match=r"pip install 'npujit\[data\]'"):
        rows("a.parquet", "PAR1")
