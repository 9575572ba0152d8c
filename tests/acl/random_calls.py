"""Random acl calls with stale and wrong arguments: `python -m tests.acl.random_calls MODEL 0`."""

import collections
import inspect
import json
import logging
import random
import sys
import threading

import numpy as np

from npujit import acl
from tests.acl.programs import address, dataset, dataset_of, download, load, ok
from tests.inference.samples import dense, wave

X = wave(2, 4)
NUMBERS = [0, 1, 1, 2, 4, 24, 32, 32, 64, -1, 5000, 2**40, 2**70]
# What each parameter takes, and what each call makes. Any other parameter takes a number.
KINDS = {"source": "pointer", "target": "pointer", "start": "event", "end": "event"}
KINDS |= {"inputs": "dataset", "outputs": "dataset", "work": "pointer", "weights": "pointer"}
MAKERS = {
    "malloc": "pointer",
    "malloc_host": "pointer",
    "get_data_buffer_addr": "pointer",
    "create_stream": "stream",
    "create_event": "event",
    "create_context": "context",
    "get_context": "context",
    "create_desc": "description",
    "create_dataset": "dataset",
    "create_data_buffer": "buffer",
    "get_dataset_buffer": "buffer",
    "create_tensor_desc": "tensor",
    "get_dataset_tensor_desc": "tensor",
    "load_from_file": "model_id",
}
CALLS = [
    function
    for module in (acl, acl.rt, acl.mdl)
    for _, function in inspect.getmembers(module, inspect.isfunction)
] + [acl.mdl.execute, acl.mdl.execute_async, acl.rt.memcpy_async, acl.rt.memcpy, acl.rt.free] * 8


def start(path):
    """A program in good order, for the random calls to wreck."""
    acl.init()
    context, stream = ok(acl.rt.create_context(0)), ok(acl.rt.create_stream())
    model, description = load(path)
    datasets = [dataset_of(X, np.zeros(1, np.int32)), dataset_of(X), dataset((0, 0))]
    return {
        "context": [context],
        "stream": [0, stream],
        "event": [ok(acl.rt.create_event())],
        "model_id": [model],
        "description": [description],
        "dataset": datasets,
        "buffer": [acl.mdl.get_dataset_buffer(each, 0) for each in datasets],
        "pointer": [*map(address, datasets[:2]), 4096],
        "tensor": [acl.create_tensor_desc(0, [2, 4], 0)],
        "thread_id": [threading.get_ident()],
    }


def wreck(path, choices, codes):
    made = start(path)
    fixed = {"path": [path, "", "\0"], "config_path": ["", "\0"], "name": ["x", "?"]}
    fixed |= {"function": [repr], "dims": [[2, 4], [2**62], []], "timeout_ms": [0, 1, -5]}
    fixed |= {"seconds": [1, -1], "message": ["%s"]}
    fixed |= {"gear": [{"dimCount": n, "dims": [2, 4]} for n in (2, 3)]}

    def argument(name):
        if name in fixed:
            return choices.choice(fixed[name])
        kind = KINDS.get(name, name)
        if choices.random() < 0.05:
            kind = choices.choice([*made, "number"])
        if kind == "thread_id" and name != kind:  # it is an address that the process uses
            kind = "number"
        value = choices.choice(made.get(kind, NUMBERS))
        return value + choices.choice([1, 31]) if choices.random() < 0.03 else value

    for _ in range(150):
        call = choices.choice(CALLS)
        arguments = {name: argument(name) for name in inspect.signature(call).parameters}
        if call in (acl.rt.malloc, acl.rt.malloc_host) and arguments["size"] > 2**20:
            arguments["size"] = 2**70
        result = call(*arguments.values())
        values = result if isinstance(result, tuple) else (result,)
        if call.__name__ in MAKERS and values[0]:
            made[MAKERS[call.__name__]].append(values[0])
        if call in (acl.mdl.execute, acl.mdl.execute_async, acl.rt.memcpy_async):
            codes[result] += 1
        while call is acl.rt.launch_callback and result == 0 and acl.rt.process_report(200) == 0:
            pass
    acl.finalize()


def main(path, seed):
    logging.disable()
    ok(acl.rt.set_op_execute_time_out(1))
    choices, codes = random.Random(seed), collections.Counter()
    for _ in range(60):
        wreck(path, choices, codes)
    made = start(path)
    inputs, _, outputs = made["dataset"]
    ok(acl.mdl.execute(made["model_id"][0], inputs, outputs))
    np.testing.assert_allclose(download(address(outputs), (2, 3)), dense(X), atol=1e-6)
    print(json.dumps(codes))


if __name__ == "__main__":
    main(*sys.argv[1:])
