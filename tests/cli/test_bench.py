import numpy as np
import pytest

import npujit
from tests.cli.helpers import run
from tests.inference.samples import masked_inputs


def bench(line, status=0):
    return run(f"bench {line}", status=status)


def test_policies_are_timed_side_by_side():
    npujit.Policy(matmul_allow_hf32=True).save("p.json")
    report = bench("dense.onnx --batch-size 8 --precision_mode origin,FP16 --policy p.json --json")
    assert report["inputs"] == {"x": [8, 4]}
    assert [each["policy"] for each in report["results"]] == ["origin", "fp16", "p.json"]
    for each in report["results"]:
        assert each["samples_per_second"] == pytest.approx(8000 / each["median_ms"])


def test_open_dimensions_come_from_a_flag_or_from_given_inputs():
    assert "--input_shape" in bench("masked.onnx", 1)
    text = bench("masked.onnx --input_shape ids:-1,7;mask:-1,7")
    assert "Generated inputs: ids [1, 7]" in text and "must_keep_origin_dtype" in text
    np.savez("in.npz", *masked_inputs(3))
    assert "Given inputs: ids [3, 5]" in bench("masked.onnx --input in.npz")


def test_an_unknown_mode_is_bad_usage():
    assert "'fp8' is not" in bench("dense.onnx --precision_mode fp16,fp8", 2)


def test_a_batch_size_that_cannot_be_followed_is_refused():
    np.savez("in.npz", *masked_inputs(3))
    assert "Use --batch-size 3" in bench("masked.onnx --input in.npz --batch-size 8", 1)
    assert "Use --batch-size 1" in bench("one.onnx --batch-size 8", 1)
