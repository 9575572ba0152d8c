import copy
import re

import numpy as np
import pytest

from npujit.errors import NpujitError, UnsupportedError
from npujit.onnx import backend
from tests.onnx import node_suite
from tests.support import ROOT
from tools import onnx_operator_table

SHARDS = 12  # rather than a test a case: making the cases takes seconds, even if none is selected


def check(case, device):
    group = node_suite.known_group(case, device)
    if group and "judged_by" not in group:
        with pytest.raises(UnsupportedError):
            node_suite.run(case, device)
        return
    for data_set in node_suite.run(case, device):
        if not group:
            node_suite.assert_as_expected(case, *data_set)
            continue
        node_suite.JUDGES[group["judged_by"]](case, *data_set)
        if group["judged_by"] == "types":  # A few random draws can be the expected ones by chance.
            continue
        with pytest.raises(AssertionError):  # or else take it off the known failures
            node_suite.assert_as_expected(case, *data_set)


def surprises(cases, device):
    found = []
    for case in cases:
        try:
            check(case, device)
        except (AssertionError, NpujitError, pytest.fail.Exception) as error:
            found.append(f"{case.name}: {error}")
    return "\n".join(found)


@pytest.mark.parametrize(("device", "first"), [("cpu", 0), ("ascend", 17)])
def test_a_sample(device, first):
    assert not (found := surprises(node_suite.cases()[first::34], device)), found


@pytest.mark.slow
@pytest.mark.parametrize("device", node_suite.DEVICES)
@pytest.mark.parametrize("shard", range(SHARDS))
def test_all(shard, device):
    assert not (found := surprises(node_suite.cases()[shard::SHARDS], device)), found


def test_a_wrong_value_is_no_known_refusal(monkeypatch):
    refused = next(case for case in node_suite.cases() if case.name == "test_scan_sum")
    monkeypatch.setattr(node_suite, "run", lambda *_: [([], [np.zeros(1)], [np.ones(1)])])
    assert "test_scan_sum" in surprises([refused], "cpu")


def without_output(model, name):
    model = copy.deepcopy(model)
    outputs = model.graph.node[0].output
    outputs[[*outputs].index(name)] = ""
    model.graph.output.remove(next(value for value in model.graph.output if value.name == name))
    return model


@pytest.mark.slow
def test_leaving_an_output_out_changes_no_other():
    passing = (case for case in node_suite.cases() if not node_suite.known_reason(case))
    by_op = {
        (case.model.graph.node[0].op_type, len(case.model.graph.output)): case
        for case in passing
        if len(case.model.graph.node) == 1 and len(case.model.graph.output) > 1
    }
    assert len(by_op) > 15
    for case in by_op.values():
        inputs, _, wanted = node_suite.run(case, "cpu")[0]
        for place, output in enumerate(case.model.graph.output):
            results = backend.run_model(without_output(case.model, output.name), inputs)
            others = wanted[:place] + wanted[place + 1 :]
            node_suite.assert_as_expected(case, inputs, [*results], others)


def test_every_known_failure_names_a_test():
    names = [case.name.removeprefix("test_") for case in node_suite.cases()]
    for pattern in (pattern for group in node_suite.GROUPS_ON_A_CHIP for pattern in group["tests"]):
        assert any(re.fullmatch(pattern, name) for name in names), pattern


def test_the_documented_table_is_current():
    page = (ROOT / "docs/onnx.md").read_text()
    assert page == onnx_operator_table.updated(page), "run python -m tools.onnx_operator_table"
