"""A pyACL inference program, from `acl.init` to `acl.finalize`. It imports nothing of npujit's.

    npujit run --profile prof examples/acl_inference.py MODEL [INPUT.npy ...]

MODEL is a saved model or an ONNX file whose input shapes are fixed. Inputs that are not given are
zeros. It runs twice: synchronously, and then on a stream, with an mstx range around each run.
"""

from __future__ import annotations

import argparse
from typing import Any

import acl
import mstx
import numpy as np

ACL_MEM_MALLOC_HUGE_FIRST = 0
ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST = 1, 2
DTYPES = {0: "f4", 1: "f2", 2: "i1", 3: "i4", 4: "u1", 9: "i8", 11: "f8", 12: "?"}


def check(result: Any) -> Any:
    """A call gives its status alone, or after its value."""
    value, status = result if isinstance(result, tuple) else (None, result)
    if status != 0:
        raise SystemExit(f"ACL error {status}")
    return value


class Dataset:
    """Device memory for all inputs, or all outputs, of a model."""

    def __init__(self, sizes: list[int]) -> None:
        self.sizes = sizes
        self.pointers = [check(acl.rt.malloc(size, ACL_MEM_MALLOC_HUGE_FIRST)) for size in sizes]
        self.buffers = [*map(acl.create_data_buffer, self.pointers, sizes)]
        self.handle = acl.mdl.create_dataset()
        for buffer in self.buffers:
            check(acl.mdl.add_dataset_buffer(self.handle, buffer))

    def write(self, index: int, content: bytes) -> None:
        source = acl.util.bytes_to_ptr(content)
        target = self.pointers[index], self.sizes[index]
        check(acl.rt.memcpy(*target, source, len(content), ACL_MEMCPY_HOST_TO_DEVICE))

    def read(self, index: int) -> bytes:
        size = self.sizes[index]
        host = check(acl.rt.malloc_host(size))
        check(acl.rt.memcpy(host, size, self.pointers[index], size, ACL_MEMCPY_DEVICE_TO_HOST))
        content = acl.util.ptr_to_bytes(host, size)
        check(acl.rt.free_host(host))
        return content

    def destroy(self) -> None:
        for pointer, buffer in zip(self.pointers, self.buffers, strict=True):
            check(acl.destroy_data_buffer(buffer))
            check(acl.rt.free(pointer))
        check(acl.mdl.destroy_dataset(self.handle))


def infer(path: str, files: list[str], stream: int) -> None:
    model = check(acl.mdl.load_from_file(path))
    description = acl.mdl.create_desc()
    check(acl.mdl.get_desc(description, model))
    input_numbers = range(acl.mdl.get_num_inputs(description))
    output_numbers = range(acl.mdl.get_num_outputs(description))
    inputs = Dataset([acl.mdl.get_input_size_by_index(description, n) for n in input_numbers])
    outputs = Dataset([acl.mdl.get_output_size_by_index(description, n) for n in output_numbers])
    for number, size in enumerate(inputs.sizes):
        dtype = DTYPES[acl.mdl.get_input_data_type(description, number)]
        is_given = number < len(files)
        content = np.load(files[number]).astype(dtype).tobytes() if is_given else bytes(size)
        inputs.write(number, content)

    started = mstx.range_start("execute", None)
    check(acl.mdl.execute(model, inputs.handle, outputs.handle))
    mstx.range_end(started)

    domain = mstx.domain_create("inference")
    started = mstx.range_start("execute_async", stream, domain)
    check(acl.mdl.execute_async(model, inputs.handle, outputs.handle, stream))
    mstx.range_end(started, domain)
    check(acl.rt.synchronize_stream(stream))
    mstx.domain_destroy(domain)

    for number in output_numbers:
        dims = check(acl.mdl.get_cur_output_dims(description, number))
        dtype = DTYPES[acl.mdl.get_output_data_type(description, number)]
        values = np.frombuffer(outputs.read(number), dtype)
        print(f"{dims['name']} {dims['dims']}: {values[:8].tolist()}")

    inputs.destroy()
    outputs.destroy()
    check(acl.mdl.destroy_desc(description))
    check(acl.mdl.unload(model))


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a model through pyACL.")
    parser.add_argument("model")
    parser.add_argument("inputs", nargs="*", help="One .npy file for each input.")
    parser.add_argument("--device", type=int, default=0)
    arguments = parser.parse_args()

    check(acl.init())
    check(acl.rt.set_device(arguments.device))
    context = check(acl.rt.create_context(arguments.device))
    stream = check(acl.rt.create_stream())

    infer(arguments.model, arguments.inputs, stream)

    check(acl.rt.destroy_stream(stream))
    check(acl.rt.destroy_context(context))
    check(acl.rt.reset_device(arguments.device))
    check(acl.finalize())


if __name__ == "__main__":
    main()
