"""`npujit infer` and `npujit bench` on tables and images."""

import csv
import datetime
import fcntl
import json
import os
import pathlib

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.cli.helpers import run
from tests.data import folders
from tests.data.folders import LABELS, embedding, hidden_states, probabilities, save_plain, texts
from tests.inference.samples import dense, onnx_dense, wave

EMBED = "infer --model encoder --input in.csv --text body --pooling mean --normalize"
JOB = f"{EMBED} --id id --batch-size 2 --json --output out.parquet"
CLASSIFY = "infer --model classifier --input photos --top_k 2 --batch-size 2"


def save_csv(bodies):
    with open("in.csv", "w", newline="") as file:
        csv.writer(file).writerows(
            [("id", "body"), *((f"{n:03}", x) for n, x in enumerate(bodies))]
        )


def json_lines(path):
    return [*map(json.loads, pathlib.Path(path).read_text().splitlines())]


def hidden_files():
    return [name for name in os.listdir() if name.startswith(".")]


def test_texts_become_embeddings_with_their_ids_in_input_order():
    bodies = ["NA", "", "null 007", "good " * 5000, "a" * 999 + " day", *texts(9)]
    save_csv(bodies)
    summary = run(f"{EMBED} --id id --output out.parquet --json")
    assert (summary["samples"], summary["texts_cut"], summary["max_length"]) == (14, 1, 12)
    table = pq.read_table("out.parquet").to_pydict()
    assert [*table] == ["id", "embedding"]
    assert table["id"] == [f"{n:03}" for n in range(14)]
    np.testing.assert_allclose(table["embedding"], [*map(embedding, bodies)], atol=1e-6)
    assert "Texts cut to 12 tokens: 1" in run(f"{EMBED} --output out")
    np.testing.assert_array_equal(np.load("out/embedding.npy"), table["embedding"])
    assert not hidden_files()


def test_pairs_give_hidden_states_without_their_padding():
    pairs = [("good", "bad day"), ("good good good", "day day"), ("", "na")]
    lines = [json.dumps({"q": q, "a": a, "n": n}) for n, (q, a) in enumerate(pairs)]
    pathlib.Path("in.jsonl").write_text("\n".join(lines))
    run("infer encoder --input in.jsonl --text q,a --id n --output out.parquet")
    table = pq.read_table("out.parquet").to_pydict()
    assert table["n"] == [0, 1, 2]
    for found, pair in zip(table["last_hidden_state"], pairs, strict=True):
        np.testing.assert_allclose(found, hidden_states(*pair), atol=1e-5)
    assert "is no array" in run("infer encoder --input in.jsonl --text q,a --output out", status=1)


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet", "in.npy"])
def test_numeric_and_list_columns_feed_inputs_of_their_name(name):
    onnx.save(onnx_dense(2), "dense.onnx")
    x = wave(5, 4)
    days = [datetime.date(2020, 1, n + 1) for n in range(5)]
    pq.write_table(pa.table({"X": x.tolist(), "day": days}), "in.parquet")
    pathlib.Path("in.jsonl").write_text("".join(f'{{"x": {row}}}\n' for row in x.tolist()))
    pathlib.Path("in.csv").write_text("x\n" + "".join(f'"{row}"\n' for row in x.tolist()))
    np.save("in.npy", x)
    id = "--id day" if name == "in.parquet" else ""
    run(f"infer dense.onnx --input {name} {id} --output out.parquet")
    table = pq.read_table("out.parquet").to_pydict()
    np.testing.assert_allclose(table.pop("y"), dense(x), atol=1e-6)
    assert table == ({"day": days} if id else {})


def test_images_get_their_best_labels():
    colours = {"cats/2.PNG": (255, 0, 9), "cats/10.jpeg": (0, 255, 0), "dogs/a.png": (9, 9, 200)}
    for name, colour in colours.items():
        save_plain(f"photos/{name}", colour)
    pathlib.Path("photos/notes.txt").touch()
    assert run(f"{CLASSIFY} --output out.jsonl --json")["files_left_out"] == 1
    for row, (name, colour) in zip(json_lines("out.jsonl"), colours.items(), strict=True):
        best = np.argsort(-probabilities(colour))[:2]
        assert [*row.items()][:2] == [("file", name), ("label", [LABELS[n] for n in best])]
        np.testing.assert_allclose(row["score"], probabilities(colour)[best], atol=1e-6)
    run(f"{CLASSIFY} --output out")
    assert np.load("out/file.npy").tolist() == [*colours]
    assert np.load("out/label.npy").tolist() == [row["label"] for row in json_lines("out.jsonl")]


def test_a_damaged_image_stops_the_job_or_is_listed():
    for number in range(5):
        save_plain(f"photos/{number}.png", (number, 0, 0))
    pathlib.Path("photos/4.png").write_text("damaged")
    assert "photos/4.png is damaged" in run(f"{CLASSIFY} --output out.csv", status=1)
    assert not os.path.exists("out.csv")
    summary = run(f"{CLASSIFY} --output out.csv --skip_bad --json")
    assert (summary["samples"], summary["resumed"], summary["rejected"]) == (4, 4, 1)
    assert [(x["row"], x["id"]) for x in json_lines(summary["rejects"])] == [(4, "4.png")]
    save_plain("photos/4.png", (4, 0, 0))
    run(f"{CLASSIFY} --output out.csv")
    assert not os.path.exists(summary["rejects"])


def test_a_job_resumes_after_a_bad_row_with_the_same_bytes_on_any_devices():
    bodies = texts(20)
    save_csv(bodies)
    run(f"{JOB} --device 0")
    expected = pathlib.Path("out.parquet").read_bytes()
    save_csv([*bodies[:17], "poison", *bodies[18:]])
    message = run(JOB.replace("--json", ""), status=1)
    assert "Line 19 of in.csv fails in the model" in message
    assert pathlib.Path("out.parquet").read_bytes() == expected
    damaged = pathlib.Path(".out.parquet.npujit-partial/0.window")
    damaged.write_bytes(damaged.read_bytes()[:-1] + b"?")
    save_csv(bodies)
    assert run(f"{JOB} --device 1,2,3")["resumed"] == 12
    assert pathlib.Path("out.parquet").read_bytes() == expected
    assert not hidden_files()


@pytest.mark.parametrize(
    "change", ["--pooling cls", "--max_length 5", "--precision_mode force_fp16"]
)
def test_other_settings_reuse_nothing(change):
    save_csv(["good", "bad", "poison"])
    run(JOB, status=1)
    save_csv(["good", "bad"])
    assert run(f"{JOB} {change}")["resumed"] == 0


def test_skipped_rows_leave_the_others_their_positions():
    pathlib.Path("in.csv").write_text("body\ngood\nbad, day\nday\npoison\nna\n")
    summary = run(f"{EMBED} --skip_bad --output out.jsonl --json")
    rows = json_lines("out.jsonl")
    assert [row["row"] for row in rows] == [0, 2, 4]
    expected = [*map(embedding, ["good", "day", "na"])]
    np.testing.assert_allclose([row["embedding"] for row in rows], expected, atol=1e-6)
    names = [reject["sample"] for reject in json_lines(summary["rejects"])]
    assert names == ["Line 3 of in.csv", "Line 5 of in.csv"]


def test_empty_rows_are_counted():
    pathlib.Path("in.csv").write_text("id,body\n1,good\n,\n\n2,\n")
    summary = run(JOB)
    assert (summary["samples"], summary["empty_rows"]) == (2, 1)


def test_a_table_with_no_rows_gives_one():
    save_csv([])
    run(f"{EMBED} --id id --output out.csv")
    assert pathlib.Path("out.csv").read_text() == "id,embedding\n"


def test_two_jobs_do_not_write_one_table():
    save_csv(["good"])
    os.mkdir(".out.csv.npujit-partial")
    with open(".out.csv.npujit-partial/.journal", "w") as journal:
        fcntl.flock(journal, fcntl.LOCK_EX)
        assert "Another job" in run(f"{EMBED} --output out.csv", status=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("encoder --input in.csv", "Its columns are 'id', 'body'. Name the column to tokenise"),
        ("encoder --input encoder/tokenizer.json --text body", "A table is one .csv"),
        ("encoder --input encoder/tokenizer.json", ".jsonl or .parquet tables"),
        ("encoder --input in.csv --text review", "Its columns are 'id', 'body'"),
        ("encoder --input in.csv --text body --output in.csv", "would replace in.csv"),
        ("encoder --input in.csv --text body --skip_bad --output out", "needs --output"),
        ("encoder --input in.csv --text body --skip_bad", "Every sample is bad. Line 2"),
        ("encoder --input in.csv --text body --normalize", "or pooling"),
        ("encoder --input in.csv --text body --max_length 2", "no room"),
        ("encoder --input in.csv --text body --output out.xlsx", ".parquet, .jsonl or .csv"),
        ("encoder --input photos", "none beside the model"),
        ("classifier --input in.csv --text body", "no column 'pixel_values'"),
        ("classifier --input photos --id id", "holds images"),
        ("classifier --input photos --pooling cls", "Pooling needs"),
        ("photos --input photos", "no .onnx file"),
    ],
)
def test_mistakes_are_explained(flags, message):
    save_csv(["poison"])
    save_plain("photos/a.png", (0, 0, 0))
    assert message in run(f"infer --output out.csv {flags}", status=1)
    assert sorted(os.listdir()) == ["classifier", "encoder", "in.csv", "photos"]


def test_the_sentence_transformers_length_wins():
    folders.save_json("encoder/sentence_bert_config.json", max_seq_length=4)
    save_csv(["good bad day"])
    assert run(JOB)["max_length"] == 4


def test_the_profile_tells_the_stages_apart(monkeypatch, tmp_path):
    monkeypatch.setenv("NPUJIT_CACHE_DIR", str(tmp_path / "cache"))
    save_csv(["good", "day", "bad"])
    run(f"{JOB} --profile prof")
    folder = pathlib.Path("prof/ASCEND_PROFILER_OUTPUT")
    ranges, kernels = (
        [*csv.DictReader((folder / name).read_text().splitlines())]
        for name in ("msprof_tx.csv", "kernel_details.csv")
    )
    assert {row["message"].split()[0] for row in ranges} == {"read", "prepare", "batch", "write"}
    batches = [row for row in ranges if row["message"].startswith("batch")]
    assert {row["mstx Ranges"] for row in kernels} == {row["message"] for row in batches}
    trace = json.loads((folder / "trace_view.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    starts = [float(event["ts"]) for event in events if event.get("cat") == "compile"]
    spans = [(float(row["Start_time(us)"]), float(row["End_time(us)"])) for row in batches]
    assert starts and not any(start <= time <= end for start, end in spans for time in starts)


def test_bench_times_the_first_texts_as_one_batch():
    save_csv(["good", "good bad day", "bad"])
    found = run("bench encoder --input in.csv --text body --pooling cls --json")
    assert found["inputs"]["input_ids"] == [3, 5]
