"""Each parser of ours, on seeded mutations of a valid input."""

import functools
import pathlib
import random
import re

import numpy as np
import pytest

import npujit
from npujit import Policy, nn
from npujit.cli import _flags
from npujit.dispatch.function import trace_alone
from npujit.errors import NpujitError
from npujit.lowering.precision.assign import assign
from npujit.runtime import visibility
from npujit.runtime.base.dtypes import FLOAT32, TensorType

POLICY = pathlib.Path(__file__).parents[1] / "lowering/precision/fixtures/policy_v1.json"
VALUES = [
    "null",
    "true",
    "[]",
    "{}",
    "1e999",
    "NaN",
    "-1",
    '""',
    '"\\ud800"',
    '"\\n"',
    '"gray-list"',
]
ODDITIES = [
    *'{}[]",:;=#~-\\ \t\r\n\0\ufeff\u2028\x85\u0663\xb2\udcff',
    *VALUES,
    *["", "OpType::", "9" * 5000, "[" * 5000, '{"a":' * 5000],
]


def mutated(text, generator):
    tokens = re.findall(r'"[^"]*"|\w+|.', text, re.DOTALL)
    words = [number for number, token in enumerate(tokens) if len(token) > 1]
    if words and generator.random() < 0.6:  # keeps the syntax, and so reaches the checks behind it
        for number in generator.choices(words, k=generator.randint(1, 2)):
            tokens[number] = generator.choice([*VALUES, *(tokens[word] for word in words)])
        return "".join(tokens)
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(tokens) + 1)
        stop = start + generator.choice([0, 1, 1, 1, 5, 20])
        tokens[start:stop] = [generator.choice(generator.choice([ODDITIES, tokens or ODDITIES]))]
    return "".join(tokens)


@functools.cache
def graph():
    def layer(x):
        with npujit.scope("block3"):
            return [np.log(nn.softmax(np.tanh(nn.gelu(np.exp(x @ x)))))]

    return trace_alone(layer, [TensorType((2, 2), FLOAT32)])


def from_file(read):
    def parse(text):
        file, copy = pathlib.Path("file"), pathlib.Path("copy")
        file.write_bytes(text.encode(errors="surrogateescape"))
        policy = read(file)
        policy.save(copy)
        assert Policy.load(copy) == policy
        assign(graph(), policy, npujit.default_device().chip)

    return parse


def visible(rules):
    def parse(text):
        ids, problem = rules(text, 8)
        assert (ids or problem) and len(ids) == len(set(ids) & set(range(8)))
        if problem:
            raise NpujitError(problem)

    return parse


PARSERS = {
    "ascend devices": (visible(visibility.parse_ascend), "0,2,3,7"),
    "cuda devices": (visible(visibility.parse_cuda), "3, 0,7,1"),
    "input_shape": (_flags.input_shapes, "input:0:1,3,224;b:-1,1~10;scalar:"),
    "batch sizes": (_flags.batch_sizes, "1,2, 4,8"),
    "keep_dtype": (
        from_file(lambda path: Policy("force_fp16", keep_dtype=path)),
        "# kept\nblock3/Softmax_1\nOpType::Exp\n",
    ),
    "mixlist": (
        from_file(lambda path: Policy("mixed_float16", modify_mixlist=path)),
        '{"black-list":{"to-add":["Exp","Tanh"]},"white-list":{"to-remove":["MatMul"]}}',
    ),
    "ini": (
        from_file(lambda path: Policy(op_precision_mode=path)),
        "[ByOpType]\nGelu=high_performance # fast\n[ByNodeName]\nblock3/Exp_1=high_precision\n",
    ),
    "policy": (from_file(Policy.load), re.sub(r"\s", "", POLICY.read_text())),
}


@pytest.mark.filterwarnings("ignore::npujit.errors.NpujitWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_any_text_gives_a_result_or_our_error(name, seeds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parse, valid = PARSERS[name]
    parse(valid)

    def is_accepted(text):
        try:
            parse(text)
        except NpujitError as error:
            assert str(error), text
            return False
        return True

    def outcomes(some_seeds):
        texts = [mutated(valid, random.Random(seed)) for seed in some_seeds]
        return {is_accepted(text) for text in dict.fromkeys(texts) if text != valid}

    # These seeds are fixed, so that a run with a few others cannot fail here by chance.
    assert outcomes(range(300)) == {True, False}, "the mutations miss a path of the parser"
    outcomes(seed for seed in seeds(300) if seed >= 300)
