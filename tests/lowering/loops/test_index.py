import itertools
import operator

from hypothesis import given, settings
from hypothesis import strategies as st

from npujit.lowering.loops.index import ZERO, Var, flatten, lane, unflatten

VARIABLES = [Var("a", 4), Var("b", 6), Var("c", 3)]

expressions = st.recursive(
    st.sampled_from(VARIABLES),
    lambda inner: st.one_of(
        st.tuples(st.just(operator.add), inner, inner | st.integers(-9, 9)),
        st.tuples(st.just(operator.mul), inner, st.integers(-6, 12)),
        st.tuples(st.sampled_from([operator.floordiv, operator.mod]), inner, st.integers(1, 12)),
    ),
    max_leaves=8,
)


def build(expression, value_of):
    if isinstance(expression, tuple):
        function, *operands = expression
        return function(*(build(operand, value_of) for operand in operands))
    return value_of(expression) if isinstance(expression, Var) else expression


@settings(max_examples=200)
@given(expressions)
def test_simplifying_keeps_every_value_within_the_bounds(expression):
    index = build(expression, lambda variable: variable.index)
    for values in itertools.product(*(range(variable.extent) for variable in VARIABLES)):
        point = dict(zip(VARIABLES, values, strict=True))
        want = build(expression, point.get)
        assert index.substitute(lambda variable, point=point: ZERO + point[variable]) == ZERO + want
        assert index.low <= want <= index.high


@given(st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_a_position_survives_being_split_and_joined(shape):
    size = flatten([ZERO + (n - 1) for n in shape], shape).constant + 1
    position = Var("p", size).index
    assert flatten(unflatten(position, shape), shape) == position


def test_aligned_lanes_stay_contiguous_through_a_head_split():
    lanes = lane(8)
    head, within = unflatten(Var("i", 48).index * 8 + lanes.index, (12, 32))
    assert (head * 4096 + within).stride(lanes) == 1
