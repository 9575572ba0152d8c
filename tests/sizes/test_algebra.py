import pickle
import random

import pytest

from npujit.runtime.base import sizes

N, M = sizes.symbol("n", 0), sizes.symbol("m", 1)


def expression(rng, depth=3):
    """Returns a function that computes the same on ints and on sizes."""
    if depth == 0:
        number = rng.randint(-9, 9)
        return rng.choice([lambda n, m: n, lambda n, m: m, lambda n, m: number])
    a, b, k = expression(rng, depth - 1), expression(rng, depth - 1), rng.choice([2, 3, 4, 6, -2])
    return rng.choice(
        [
            lambda n, m: a(n, m) + b(n, m),
            lambda n, m: a(n, m) - b(n, m),
            lambda n, m: a(n, m) * b(n, m),
            lambda n, m: a(n, m) // k,
            lambda n, m: a(n, m) % k,
            lambda n, m: a(n, m) // (n + m),
            lambda n, m: a(n, m) % m,
            lambda n, m: sizes.minimum(a(n, m), b(n, m)),
            lambda n, m: sizes.maximum(a(n, m), b(n, m)),
        ]
    )


def points(rng):
    return [(2, 2), (2, 3), (3, 2), *((rng.randint(2, 40), rng.randint(2, 40)) for _ in range(12))]


def test_arithmetic_and_proofs_agree_with_ints():
    rng = random.Random(0)
    for _ in range(400):
        f, g = expression(rng), expression(rng, 2)
        is_proved = sizes.at_most(f(N, M), g(N, M))
        for point in points(rng):
            assert sizes.evaluate(f(N, M), point) == f(*point) <= sizes.highest(f(N, M))
            assert not is_proved or f(*point) <= g(*point)


def test_a_comparison_gives_its_answer_at_every_size_that_passes_the_guards():
    rng = random.Random(1)
    for _ in range(200):
        f, g = expression(rng, 2), expression(rng, 2)

        def answers(n, m, f=f, g=g):
            return f(n, m) < g(n, m), f(n, m) == g(n, m), bool(f(n, m))

        guards = sizes.Guards((5, 7))
        with sizes.recording(guards):
            assert answers(N, M) == answers(5, 7)
        for point in points(rng):
            assert sizes.all_hold(guards.recorded, point) == (answers(*point) == answers(5, 7))


def test_slices_of_a_range_agree_with_pythons():
    bounds = [None, 0, 1, 3, -1, -4, 50, -50, "m", "-m"]
    rng = random.Random(2)
    for _ in range(400):
        start, stop, step = rng.choice(bounds), rng.choice(bounds), rng.choice([1, 2, 3, -1, -2])

        def key(m, ends=(start, stop), step=step):
            return slice(*({"m": m, "-m": -m}.get(end, end) for end in ends), step)

        guards = sizes.Guards(rng.choice(points(rng)))
        with sizes.recording(guards):
            taken = sizes.sliced(sizes.span(N), key(M))
        for n, m in [guards.values, *points(rng)]:
            if sizes.all_hold(guards.recorded, (n, m)):
                assert sizes.evaluate(taken, (n, m)) == range(n)[key(m)]


def test_what_bounds_decide_records_nothing():
    guards = sizes.Guards((5, 7))
    with sizes.recording(guards):
        assert N > 1 and N * M > N and N // 6 * 6 <= N and N % 4 < 4 and (N + 1) // 2 >= 1
        assert (N * M + N * N) * 8 // (N + M) == 8 * N and -(-N // 6) == (N + 5) // 6
    assert not guards.recorded


def test_int_fixes_the_size_and_names_the_line():
    guards = sizes.Guards((5, 7))
    with sizes.recording(guards):
        assert [*range(N)] == [0, 1, 2, 3, 4]
    ((guard, cause),) = guards.recorded.items()
    assert (str(guard), guard.fixes_a_size, cause.line[0]) == ("n == 5", True, __file__)


def test_a_users_set_finds_a_size_by_its_value():
    with sizes.recording(sizes.Guards((5, 7))):
        assert N in {3, 5} and {7: "seven"}[M] == "seven"


def test_equal_sizes_become_one():
    guards = sizes.Guards((5, 7, 12))
    total = sizes.symbol("total", 2)
    with sizes.recording(guards):
        assert total == N + M and M == 7
    assert str(sizes.substitute(total, guards.equalities())) == "n + 7"


def test_a_size_is_plain_data_and_has_no_value_outside_a_call():
    size = (N + 5) // 6 * M
    assert sizes.same(pickle.loads(pickle.dumps(size)), size)
    with pytest.raises(sizes.Undecided, match="only known while a call is compiled"):
        int(size)
