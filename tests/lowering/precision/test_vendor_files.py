import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npujit import Policy, nn
from npujit.errors import ArgumentError
from npujit.lowering.precision.entries import MOST_CHARACTERS
from tests.lowering.precision.support import f32, jitted

FAST, EXACT = "high_performance", "high_precision"
MIXLIST = {
    "black-list": {"to-add": ["Exp"], "to-remove": ["Log"]},
    "white-list": {"to-add": ["Log"]},
}
# field: (the file's lines, with ~ where a stray space may stand; the same content as values)
SAMPLES = {
    "keep_dtype": (["a b/Exp_1", "OpType::~Relu"], ["a b/Exp_1", "OpType::Relu"]),
    "modify_mixlist": (json.dumps(MIXLIST, indent=1).replace(": ", "~:~").split("\n"), MIXLIST),
    "op_precision_mode": (
        [
            "# fast",
            f"Gelu~=~{FAST}",
            "[~ByNodeName~]",
            f"a/Exp_1~=~{EXACT}",
            "[ByOpType]",
            f"Tanh={FAST}",
        ],
        {"ByOpType": {"Gelu": FAST, "Tanh": FAST}, "ByNodeName": {"a/Exp_1": EXACT}},
    ),
}


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    def write(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    path = tmp_path_factory.mktemp("policy") / "file.cfg"
    return write


def refusals_of(action):
    with pytest.raises(ArgumentError) as caught:
        action()
    return [line.partition("file.cfg:")[2] for line in caught.value.args[0].split("\n")]


@pytest.mark.parametrize("field", SAMPLES)
@given(data=st.data(), bom=st.booleans(), ending=st.sampled_from(["\n", "\r\n", "\r"]))
def test_a_file_as_people_save_it_reads_as_a_clean_one(field, write, data, bom, ending):
    lines, values = SAMPLES[field]
    text = "".join(f"~{line}~" + ending * data.draw(st.integers(1, 3)) for line in lines)
    text = "".join(part + data.draw(st.text(" \t", max_size=2)) for part in text.split("~"))
    text = text.rstrip() if data.draw(st.booleans()) else text
    from_file = Policy(**{field: write("\ufeff" * bom + text)})
    assert {from_file} == {Policy(**{field: values})}


TOKENS = [*'{}[]",:=#\\\n \0', '"black-list"', '"to-add"', '"Exp"', "[ByNodeName]", FAST, "1", "é"]


@pytest.mark.parametrize("field", SAMPLES)
@given(content=st.lists(st.sampled_from(TOKENS)).map("".join) | st.binary())
def test_any_file_is_read_or_refused_by_name(field, write, content):
    try:
        policy = Policy(**{field: write(content)})
    except ArgumentError as error:
        assert "file.cfg" in str(error)
        return
    policy.save(path := write(""))
    assert Policy.load(path) == policy


@pytest.mark.parametrize("field", SAMPLES)
def test_unreadable_files(field, write, tmp_path):
    for path, message in [(tmp_path / "absent", "no file"), (tmp_path, "no file")]:
        with pytest.raises(ArgumentError, match=message):
            Policy(**{field: path})
    for content, message in [
        ("a".encode("utf-16"), "UTF-8"),
        (" " * (MOST_CHARACTERS + 1), "limit"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            Policy(**{field: write(content)})


@pytest.mark.parametrize(
    ("field", "text", "meant"),
    [
        ("keep_dtype", "# why\noptype::EXP  # overflows\n; more", ["OpType::Exp"]),
        ("keep_dtype", "\"a #1\" // kept\n'OpType::Relu'\nb#2", ["a #1", "OpType::Relu", "b#2"]),
        ("keep_dtype", "OpType::\u201csoftmax\u201d\n//a/it's", ["OpType::Softmax", "//a/it's"]),
        ("op_precision_mode", 'GELU = "High_Performance"  # fast', {"Gelu": FAST}),
        ("op_precision_mode", f"  ; note\nExp={FAST};fast\nexp='{FAST}'", {"Exp": FAST}),
        ("op_precision_mode", f'[bynodename] # n\n"a"={EXACT}', {"ByNodeName": {"a": EXACT}}),
        (
            "modify_mixlist",
            '{ // it\'s black\n\'Black-List\': {"TO-ADD": ["exp" /* x */]} # end\n}',
            {"black-list": {"to-add": ["Exp"]}},
        ),
    ],
)
def test_comments_quotes_and_letter_case_are_read_as_meant(field, text, meant, write):
    assert Policy(**{field: write(text)}) == Policy(**{field: meant})


def test_every_line_of_an_ini_that_cannot_be_followed_is_refused(write):
    lines = {
        f"Gelu={EXACT}": None,
        f"gelu={FAST}": "contradicts the entry at",
        "Exp=high_perfomance": "unknown value",
        "Exp=keep_fp16": "only these have the mode: LayerNorm",
        "Gather=support_out_of_bound_index": "does not emulate",
        f"Log={FAST}": "only these have the mode",
        f"Tanh: {FAST}": "cannot be read",
        "[ByName]": "cannot be read",
        f"={FAST}": "names no op",
    }
    found = refusals_of(lambda: Policy(op_precision_mode=write("\n".join(lines))))
    wanted = [(number, why) for number, why in enumerate(lines.values(), 1) if why]
    for message, (number, why) in zip(found, wanted, strict=True):
        assert message.startswith(f"{number}: ") and why in message


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "file.cfg is empty"),
        ('{ // note\n"black-list" {}\n}', "file.cfg:2 is not valid JSON"),
        ('"' + '\\"' * 200_000, "not valid JSON"),
        ('{"black-list": {},\n"Black-List": {}}', "file.cfg:2.*twice"),
        ("[]", "must be an object"),
        ("[" * 100_000, "nests too deeply"),
        ('{\n"blacklist": {}}', "file.cfg:2: 'blacklist' is not one of: white-list, black-list"),
        ('{"black-list": ["Exp"]}', "must be an object with keys from: to-add, to-remove"),
        ('{"black-list": {"add": []}}', "'add' is not one of"),
        ('{"black-list": {"to-add": "Exp"}}', "must be an array"),
        ('{"black-list": {},\n"black-list": {}}', "file.cfg:2.*twice"),
        ('{"black-list": {"to-add": ["Exp"]},\n"white-list": {"to-add": ["Exp"]}}', ":2.*both"),
        ('{"black-list": {"to-add": ["Exp"], "to-remove": ["Exp"]}}', "added to and removed"),
        ('{"gray-list": {"to-remove": ["Exp"]}}', "added to no list"),
    ],
    ids=lambda text: text[:20],
)
def test_mixlists_that_the_vendor_refuses(text, message, write):
    with pytest.raises(ArgumentError, match=message):
        Policy(modify_mixlist=write(text))


def lowering(mode, **fields):
    return lambda: jitted(lambda x: np.sqrt(nn.gelu(x @ x)), mode, **fields).lower(f32([1]))


def test_keep_dtype_entries_that_match_nothing_are_refused_with_their_lines(write):
    path = write("Gelu_1\n\nsqrt_1\n# a comment\nOpType::Sqrt\nOpType::Relu")
    near, absent = refusals_of(lowering("force_fp16", keep_dtype=path))
    assert near == "3: 'sqrt_1' matches no op of this function. Did you mean 'Sqrt_1'?"
    assert absent.startswith("6: 'OpType::Relu' matches no op")


def test_mixlist_entries_that_change_nothing_are_refused_with_their_lines(write):
    path = write(
        '{"black-list": {"to-add": ["Gelu",\n"Relu"],\n"to-remove": ["Sqrt"]},\n'
        '"gray-list": {"to-add": ["MatMul"]}}'
    )
    absent, not_black, grey = refusals_of(lowering("mixed_float16", modify_mixlist=path))
    assert absent.startswith("2: 'Relu' matches no op")
    assert not_black.startswith("3: 'Sqrt' is not on the black-list")
    assert grey.startswith("4: 'MatMul' becomes grey only")
    assert "mixed modes only" in refusals_of(lowering("fp16", modify_mixlist=path))[0]


def test_ini_entries_that_change_nothing_are_refused_with_their_lines(write):
    lines = [f"Gelu={FAST}", f"Relu={EXACT}", "[ByNodeName]", f"Sqrt_1={FAST}"]
    path = write("\n".join([*lines, "MatMul_1=enable_hi_float_32_execution"]))
    absent, one_variant, hf32 = refusals_of(lowering("force_fp16", op_precision_mode=path))
    assert absent.startswith("2: 'Relu' matches no op")
    assert one_variant.startswith("4: 'Sqrt_1'") and "only these have a faster" in one_variant
    assert hf32.startswith("5: 'MatMul_1'") and "run in float32" in hf32


def test_a_long_file_gives_a_short_list_of_problems(write):
    path = write("\n".join(f"node{number}" for number in range(20_000)))
    with pytest.raises(ArgumentError, match="19980 more") as caught:
        lowering("force_fp16", keep_dtype=path)()
    assert len(caught.value.args[0].split("\n")) == 21
