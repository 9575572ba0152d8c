import json
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from npujit import Policy, nn
from npujit.errors import ArgumentError, NpujitWarning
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


def warnings_of(action):
    with pytest.warns(NpujitWarning) as caught:
        action()
    assert {warning.filename for warning in caught} == {__file__}
    return [str(warning.message).partition("file.cfg:")[2] for warning in caught]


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
    with warnings.catch_warnings(action="ignore", category=NpujitWarning):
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


def test_the_first_valid_entry_of_an_ini_wins_and_the_others_warn(write):
    lines = [
        f"Gelu={FAST} # fast",
        "Gelu=High_Performance",
        f"Gelu={EXACT}",
        f"Gelu={FAST}",
        f"Gelu={EXACT}",
        "[bynodename]",
        f"Tanh: {FAST}",
        f"={FAST}",
        f"Exp={FAST}",
    ]
    with pytest.warns(NpujitWarning) as caught:
        policy = Policy(op_precision_mode=write("\n".join(lines)))
    assert policy.op_precision_mode == {"ByOpType": {"Gelu": EXACT, "Exp": FAST}}
    assert [str(w.message).partition("file.cfg:")[2][0] for w in caught] == [*"124678"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "file.cfg is empty"),
        ('{\n"black-list": {} // note\n}', "file.cfg:2 is not valid JSON.*no comments"),
        ("[]", "must be an object"),
        ("[" * 100_000, "nests too deeply"),
        ('{\n"Black-List": {}}', "file.cfg:2: 'Black-List' is not one of: white-list, black-list"),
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


def test_keep_dtype_entries_that_match_nothing_warn_with_their_lines(write):
    path = write("Gelu_1\n\nsqrt_1\n# no comments here\nOpType::Sqrt\nOpType::Relu")
    near, comment, absent = warnings_of(lowering("force_fp16", keep_dtype=path))
    assert near == "3: 'sqrt_1' matches no op of this function. Did you mean 'Sqrt_1'?"
    assert comment.startswith("4: '# no comments here' matches no op")
    assert absent.startswith("6: 'OpType::Relu' matches no op")


def test_mixlist_entries_that_change_nothing_warn_with_their_lines(write):
    path = write(
        '{"black-list": {"to-add": ["Gelu",\n"Relu"],\n"to-remove": ["Sqrt"]},\n'
        '"gray-list": {"to-add": ["MatMul"]}}'
    )
    absent, not_black, grey = warnings_of(lowering("mixed_float16", modify_mixlist=path))
    assert absent.startswith("2: 'Relu' matches no op")
    assert not_black.startswith("3: 'Sqrt' is not on the black-list")
    assert grey.startswith("4: 'MatMul' becomes grey only")
    assert all("mixed modes only" in w for w in warnings_of(lowering("fp16", modify_mixlist=path)))


def test_ini_entries_that_change_nothing_warn_with_their_lines(write):
    lines = [f"Gelu={FAST}", f"Sqrt={FAST}", f"Relu={EXACT}", "[ByNodeName]", "Gelu_1=keep_fp16"]
    path = write("\n".join([*lines, "MatMul_1=enable_hi_float_32_execution"]))
    one_variant, absent, other, hf32 = warnings_of(lowering("force_fp16", op_precision_mode=path))
    assert one_variant.startswith("2: 'Sqrt'") and "only these have a faster" in one_variant
    assert absent.startswith("3: 'Relu' matches no op")
    assert other.startswith("5: 'Gelu_1'") and "does not emulate" in other
    assert hf32.startswith("6: 'MatMul_1'") and "run in float32" in hf32


def test_a_long_file_gives_a_short_list_of_warnings(write):
    path = write("\n".join(f"node{number}" for number in range(20_000)))
    with pytest.warns(NpujitWarning) as caught:
        lowering("force_fp16", keep_dtype=path)()
    assert len(caught) == 21
    assert "19980 more" in str(caught[-1].message)
