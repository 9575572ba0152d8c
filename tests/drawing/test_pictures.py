import itertools
import re
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import npujit
from npujit import lax
from npujit.errors import ArgumentError

SVG = "{http://www.w3.org/2000/svg}"
X = np.ones((4, 4), np.float32)
TIMES = "\N{MULTIPLICATION SIGN}"


def picture(function, *args, **options):
    return ElementTree.fromstring(npujit.jit(function, **options).lower(*args)._repr_svg_())


def texts(element):
    return [text.text for text in element.iter(f"{SVG}text")]


def boxes(root):
    return [group for group in root.iter(f"{SVG}g") if group.find(f"{SVG}title") is not None]


def box(root, name):
    (found,) = (each for each in boxes(root) if name in texts(each))
    return found


def folds(root):
    return [text.partition(" (")[0] for text in texts(root) if TIMES in text]


def assert_tidy(root):
    """No two boxes overlap."""
    shapes = [each.find(f"{SVG}rect") for each in boxes(root)]
    places = [[int(shape.get(key)) for key in ("x", "y", "width", "height")] for shape in shapes]
    for (x, y, w, h), (u, v, s, t) in itertools.combinations(places, 2):
        assert x + w <= u or u + s <= x or y + h <= v or v + t <= y


def layer(x, w):
    return np.tanh(x @ w) + x


def stack(x, weights):
    for w in weights:
        x = layer(x, w)
    return x


def test_a_picture_shows_types_formats_roundings_and_kernels():
    root = picture(lambda x, w: np.exp(x * 0.1) @ w, X, X, policy="force_fp16")
    product, scale, power = (box(root, name) for name in ("MatMul_1", "Mul_1", "Exp_1"))
    assert {"MatMul", "f16[4,4]", "float16", "kernel 1"} <= set(texts(product))
    assert {"kernel 0", "constant 0.1 → f16"} <= set(texts(scale))
    fills = [each.find(f"{SVG}rect").get("fill") for each in (scale, power, product)]
    assert fills[0] == fills[1] != fills[2]
    assert texts(root).count("Cast: round to float16") == 2
    assert texts(root).count("Cast: widen to float32") == 1


def test_operands_that_are_rounded_without_a_cast_are_orange_too():
    root = picture(np.matmul, X, X, policy=npujit.Policy(matmul_allow_hf32=True))
    inks = {text.text: text.get("fill") for text in box(root, "MatMul_1").iter(f"{SVG}text")}
    assert inks["hf32 → float32"] == root.find(f".//{SVG}tspan").get("fill")


def test_a_frame_begins_where_the_models_layer_does():
    def model(x):
        x = np.tanh(x)
        for number in range(20):
            with npujit.scope(f"layer{number}"):
                x = np.tanh(np.exp(x) * x)
        return x

    root = picture(model, X)
    assert folds(root) == [f"20 {TIMES} these 3 ops"]
    assert "layer0/Tanh_1" in texts(root) and "layer19/Tanh_1" not in texts(root)


def test_a_cast_that_saturates_is_one_rounding():
    root = picture(np.tanh, X, policy=npujit.Policy("force_fp16", overflow="saturate"))
    casts = [text for text in texts(root) if text.startswith("Cast")]
    assert casts == ["Cast: round to float16", "Cast: widen to float32"]


def test_the_bodies_of_loops_and_branches_are_drawn():
    def step(total, row):
        total = lax.while_loop(lambda x: x.sum() < 9, lambda x: x * 2, total)
        return lax.cond(row[0] > 0, np.exp, np.tanh, total), row

    root = picture(lambda x: lax.scan(step, x[0], x), X)
    titles = {"Loop body, 4 steps", "Loop condition", "Loop body", "Branch 0", "Branch 1"}
    assert titles | {"Exp", "Tanh", "Mul", "Output 1"} <= set(texts(root))
    assert_tidy(root)


@pytest.mark.parametrize(
    "function, count",
    [(lambda x: x, 2), (lambda x: (), 1), (lambda x: (x, x), 3), (lambda x: np.ones(3), 3)],
)
def test_a_function_with_no_ops_has_only_its_inputs_and_outputs(function, count):
    assert len(boxes(picture(function, X))) == count


@pytest.mark.parametrize("name", ["<script>alert(1)</script>", '"]]>&\0\x1b\ufffe', "n" * 100_000])
def test_names_stay_text(name):
    ends = [[onnx.helper.make_tensor_value_info(end, 1, X.shape)] for end in (name, "y")]
    node = onnx.helper.make_node("Neg", [name], ["y"], name=name)
    model = npujit.load(onnx.helper.make_model(onnx.helper.make_graph([node], "odd", *ends)))
    text = model.lower(X)._repr_svg_()
    root = ElementTree.fromstring(text)
    tags = {element.tag.removeprefix(SVG) for element in root.iter()}
    assert tags <= {"svg", "g", "rect", "path", "text", "tspan", "title"}
    assert sum(each.startswith(name[:5]) for each in texts(root)) == 2
    assert len(text) < 10_000


def test_repeated_layers_fold_with_their_weights():
    root = picture(stack, X, [X] * 30, policy="force_fp16")
    (fold,) = folds(root)
    assert re.fullmatch(f"(29|30) {TIMES} these 3 ops", fold)
    assert len(boxes(root)) < 20


def test_a_backward_pass_folds_too():
    root = picture(npujit.grad(lambda x, weights: stack(x, weights).sum()), X, [X] * 30)
    assert len(folds(root)) == 2 and len(boxes(root)) < 50


def test_a_layer_in_another_format_is_not_folded_away():
    policy = npujit.Policy("force_fp16", keep_dtype=["Tanh_17"])
    root = picture(stack, X, [X] * 30, policy=policy)
    assert len(folds(root)) == 2 and "float32" in texts(box(root, "Tanh_17"))


def test_a_value_that_every_layer_reads_stays_outside_them():
    def masked(x, mask):
        mask = np.abs(mask)
        x, bias = np.tanh(x * x), np.log(mask)
        x = x + bias
        for _ in range(19):
            x = np.tanh(x * x) + bias
        return x

    assert folds(picture(masked, X, X)) == [f"20 {TIMES} these 3 ops"]


@pytest.mark.parametrize("seed", range(4))
def test_every_op_of_an_irregular_graph_has_a_place_of_its_own(seed):
    def tangle(x):
        rng, values = np.random.default_rng(seed), [x]
        for _ in range(120):
            op = rng.choice([np.add, np.multiply, np.subtract, np.maximum, np.minimum])
            values.append(op(values[rng.integers(len(values))], values[-rng.integers(2)]))
        return values

    root = picture(tangle, X)
    names = [text for text in texts(root) if re.fullmatch(r"(?!Data)\w+_\d+", text)]
    assert len(set(names)) == 120
    assert_tidy(root)


def test_draw_writes_what_a_notebook_shows_and_refuses_other_formats(tmp_path):
    lowered = npujit.jit(layer).lower(X, X)
    lowered.draw(tmp_path / "layer.svg")
    assert (tmp_path / "layer.svg").read_text("utf-8").strip() == lowered._repr_svg_()
    with pytest.raises(ArgumentError, match=r"should end in \.svg"):
        lowered.draw(tmp_path / "layer.png")
    with pytest.raises(ArgumentError, match="cannot be saved"):
        lowered.draw(tmp_path / "missing" / "layer.svg")
