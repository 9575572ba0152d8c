import onnx

import npujit
from npujit import ShapeDtypeStruct


def model(text, opset=17, other_domains=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}{other_domains}]>'
    return onnx.parser.parse_model(f"{header} net {text}")


def typed(dtype, *shape):
    return ShapeDtypeStruct(shape or (64, 64), dtype)


def check(subject, *args, chip="310P3", mode="force_fp16"):
    return npujit.check(subject, *args, policy=npujit.Policy(mode, soc_version=f"Ascend{chip}"))


def findings(result):
    return [(problem.kind, problem.op_type) for problem in result.problems]
