import pytest

from tests.analysis.check.models import check, findings, model

UNARY = "(float[N, 4] x) => (float[A, B] y) {{ y = {}(x) }}"


@pytest.mark.parametrize(
    ("op_type", "opset", "cure"),
    [
        ("Relu", 8, None),
        ("Relu", 18, None),
        ("Relu", 7, "opset 17 or 18"),
        ("Relu", 20, "opset_version=17"),
        ("Relu", 99, "opset 17 or 18"),
        ("ReduceL2", 17, None),
        ("ReduceL2", 18, "with opset 17, which has one"),
        ("ReduceL2", 20, "with opset 17, which has one"),
        ("Gelu", 20, "spells it with older ops"),
        ("MadeUp", 17, "standard ops"),
    ],
)
def test_a_node_needs_a_parser_at_the_models_opset(op_type, opset, cure):
    result = check(model(UNARY.format(op_type), opset))
    assert result.opset == opset
    assert result.ok == (cure is None)
    assert findings(result) == ([("opset", op_type)] if cure else [])
    for problem in result.problems:
        assert problem.op == f"{op_type}_0"
        assert cure in problem.message
        assert "E19010" in problem.message


def test_the_opset_counts_under_a_mode_that_keeps_every_dtype():
    assert not check(model(UNARY.format("Relu"), 20), mode="must_keep_origin_dtype").ok


def test_nodes_that_fold_and_nodes_in_branches_need_parsers_but_constants_do_not():
    text = """(float[4] x, bool c) => (float[4] y) {
        two = Constant<value = float {2}>()
        root = Sqrt(two)
        y = If<
            then_branch = a () => (float[4] p) { p = Mul(x, root) },
            else_branch = b () => (float[4] q) { q = Neg(x) }
        >(c)
    }"""
    names = [problem.op for problem in check(model(text, 20)).problems]
    assert names == ["Sqrt_1", "If_2", "Mul_3", "Neg_4"]


@pytest.mark.parametrize(("opset", "is_ok"), [(17, True), (20, False)])
def test_a_parser_that_may_be_closed_is_a_doubt_and_no_refusal(opset, is_ok):
    text = "(int8[1, 1, 4] x) => (int32[1, 1, 1] y) { y = ConvInteger(x, x) }"
    result = check(model(text, opset))
    assert result.ok == is_ok
    assert any("ConvInteger" in each for each in result.assumptions) == is_ok


def test_another_domain_is_refused_and_the_rest_is_still_checked():
    text = """(float[N, 4] x) => (double[N, 4] z) {
        y = com.microsoft.QuickGelu(x)
        wide = Cast<to = 11>(y)
        z = Exp(wide)
    }"""
    result = check(model(text, other_domains=', "com.microsoft" : 1'))
    assert findings(result) == [
        ("opset", ""),
        ("opset", "QuickGelu"),
        ("ai_cpu", "Cast"),
        ("ai_cpu", "Exp"),
    ]
    assert "E16005" in result.problems[0].message


def test_a_function_of_the_models_is_to_be_inlined():
    text = """(float[4] x) => (float[4] y) { y = local.twice(x) }
    <domain: "local", opset_import: ["" : 17]> twice (a) => (b) { b = Add(a, a) }"""
    (problem,) = check(model(text, other_domains=', "local" : 1')).problems
    assert "inline_local_functions" in problem.message
