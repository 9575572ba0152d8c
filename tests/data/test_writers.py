import csv
import io
import json

import ml_dtypes
import numpy as np
import pyarrow.parquet as pq
import pytest

from npujit.data import writers
from npujit.data.writers import Header, Row

IDS = ["007", "", None, 'é,"\n', "=1+1", " @a", "-2+3", "\tb", "-2.5"]


def written(suffix, rows, example=None):
    file = io.BytesIO()
    outputs = {f"y{n}": x for n, x in enumerate(example or rows[0].outputs)}
    writer = writers.WRITERS[suffix](file, Header("id", lambda: str, outputs))
    for row in rows:
        writer.write([row])
    writer.finish()
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl"])
def test_ids_and_outputs_of_any_shape_come_back(suffix, monkeypatch):
    monkeypatch.setattr(writers, "_ROW_GROUP_BYTES", 3000)
    rows = [
        Row(
            id,
            [
                np.arange(2 * n, dtype=np.float32).reshape(n, 2) / 3,
                np.array(n % 3 == 0),
                np.array([n / 2], ml_dtypes.bfloat16),
                np.array(["a", "é"][: n % 3], "U1"),
                np.array(2**62 + n),
            ],
        )
        for n, id in enumerate(IDS)
    ]
    content = written(suffix, rows)
    if suffix == ".parquet":
        found = pq.read_table(io.BytesIO(content)).to_pylist()
    else:
        found = [*map(json.loads, content.splitlines())]
    expected = [[id, *(x.tolist() for x in outputs)] for id, outputs in rows]
    assert [[*row.values()] for row in found] == expected


def test_no_text_in_a_csv_file_is_a_formula():
    rows = [Row(id, [np.array("+cat"), np.array(-1e-9), np.array([-1, 2])]) for id in IDS]
    _, *found = csv.reader(io.StringIO(written(".csv", rows).decode(), newline=""))
    quoted = ["'=1+1", "' @a", "'-2+3", "'\tb"]
    assert [row[0] for row in found] == ["007", "", "", 'é,"\n', *quoted, "-2.5"]
    assert found[0][1:] == ["'+cat", "-1e-09", "[-1, 2]"]


def test_json_lines_stay_json_with_inf_and_nan():
    content = written(".jsonl", [Row("a", [np.array([1, np.inf, np.nan]), np.array(np.nan)])])
    assert content == b'{"id": "a", "y0": [1.0, null, null], "y1": null}\n'


def test_a_table_with_no_rows_has_its_types():
    table = pq.read_table(io.BytesIO(written(".parquet", [], [np.zeros(3, np.float32)])))
    assert (table.num_rows, str(table.schema.types[1].value_type)) == (0, "float")
