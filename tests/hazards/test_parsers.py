"""Each parser of ours, on seeded mutations of a valid input. NPUJIT_FUZZ_CASES runs more."""

import contextlib
import os
import pathlib
import random
import re

import pytest

from npujit import Policy
from npujit.cli import _flags
from npujit.errors import NpujitError
from npujit.runtime import visibility

CASES = int(os.environ.get("NPUJIT_FUZZ_CASES", "500"))
POLICY = pathlib.Path(__file__).parents[1] / "lowering/precision/fixtures/policy_v1.json"
ODDITIES = [
    *'{}[]",:;=#~-\\ \t\r\n\0\ufeff\u2028\x85\u0663\xb2\udcff',
    *["", "null", "true", "[]", "{}", "1e999", "NaN", "-1", '"\\ud800"', '"\\n"', "OpType::"],
    *["9" * 5000, "[" * 5000, '{"a":' * 5000],
]


def mutated(text, generator):
    tokens = re.findall(r'"[^"]*"|\w+|.', text, re.DOTALL)
    for _ in range(generator.randint(1, 3)):
        start = generator.randrange(len(tokens) + 1)
        stop = start + generator.choice([0, 1, 1, 1, 5, 20])
        tokens[start:stop] = [generator.choice(generator.choice([ODDITIES, tokens or ODDITIES]))]
    return "".join(tokens)


def from_file(read):
    def parse(text):
        file, copy = pathlib.Path("file"), pathlib.Path("copy")
        file.write_bytes(text.encode(errors="surrogateescape"))
        policy = read(file)
        policy.save(copy)
        assert Policy.load(copy) == policy

    return parse


def visible(rules):
    def parse(text):
        ids, problem = rules(text, 8)
        assert (ids or problem) and len(ids) == len(set(ids) & set(range(8)))

    return parse


PARSERS = {
    "ascend devices": (visible(visibility.parse_ascend), "0,2,3,7"),
    "cuda devices": (visible(visibility.parse_cuda), "3, 0,7,1"),
    "input_shape": (_flags.input_shapes, "input:0:1,3,224;b:-1,1~10;scalar:"),
    "batch sizes": (_flags.batch_sizes, "1,2, 4,8"),
    "keep_dtype": (
        from_file(lambda path: Policy(keep_dtype=path)),
        "# kept\nblock3/Softmax_1\nOpType::Exp\n",
    ),
    "mixlist": (
        from_file(lambda path: Policy(modify_mixlist=path)),
        '{"black-list":{"to-add":["Exp","Tanh"]},"white-list":{"to-remove":["MatMul"]}}',
    ),
    "ini": (
        from_file(lambda path: Policy(op_precision_mode=path)),
        "[ByOpType]\nGelu=high_performance # fast\n[ByNodeName]\na/Exp_1=high_precision\n",
    ),
    "policy": (from_file(Policy.load), re.sub(r"\s", "", POLICY.read_text())),
}


@pytest.mark.filterwarnings("ignore::npujit.errors.NpujitWarning")
@pytest.mark.parametrize("name", PARSERS)
def test_any_text_gives_a_result_or_our_error(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parse, valid = PARSERS[name]
    parse(valid)
    for seed in range(CASES):
        with contextlib.suppress(NpujitError):
            parse(mutated(valid, random.Random(seed)))
