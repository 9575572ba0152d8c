import re

import pytest

from npujit.errors import NpujitError
from tests.onnx import node_suite
from tests.support import ROOT
from tools import onnx_operator_table

SHARDS = 12  # rather than a test a case: making the cases takes seconds, even if none is selected


def surprises(cases):
    found = []
    for case in cases:
        reason = node_suite.known_reason(case)
        try:
            node_suite.run(case)
        except (AssertionError, NpujitError) as error:
            if not reason:
                found.append(f"{case.name} fails: {error}")
        else:
            if reason:
                found.append(f"{case.name} passes: take it off the known failures")
    return "\n".join(found)


def test_a_sample():
    assert not (found := surprises(node_suite.cases()[::17])), found


@pytest.mark.slow
@pytest.mark.parametrize("shard", range(SHARDS))
def test_all(shard):
    assert not (found := surprises(node_suite.cases()[shard::SHARDS])), found


def test_every_known_failure_names_a_test():
    names = [case.name.removeprefix("test_") for case in node_suite.cases()]
    for pattern in (pattern for group in node_suite.GROUPS for pattern in group["tests"]):
        assert any(re.fullmatch(pattern, name) for name in names), pattern


def test_the_documented_table_is_current():
    page = (ROOT / "docs/onnx.md").read_text()
    assert page == onnx_operator_table.updated(page), "run python -m tools.onnx_operator_table"
