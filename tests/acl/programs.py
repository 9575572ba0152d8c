"""The pieces that pyACL programs are made of."""

import numpy as np

from npujit import acl
from npujit.runtime import stream as streams
from tests.runtime import helpers


def ok(result):
    value, code = result if isinstance(result, tuple) else (None, result)
    assert code == 0, acl.get_recent_err_msg()
    return value


def held(stream):
    return helpers.held(streams.with_id(stream))


def upload(array, size=None):
    pointer = ok(acl.rt.malloc(size or array.nbytes, 0))
    ok(acl.rt.memcpy(pointer, size or array.nbytes, array.ctypes.data, array.nbytes, 1))
    return pointer


def download(pointer, shape, dtype=np.float32):
    array = np.empty(shape, dtype)
    ok(acl.rt.memcpy(array.ctypes.data, array.nbytes, pointer, array.nbytes, 2))
    return array


def dataset(*buffers):
    handle = acl.mdl.create_dataset()
    for pointer, size in buffers:
        assert acl.mdl.add_dataset_buffer(handle, acl.create_data_buffer(pointer, size)) == (
            handle,
            0,
        )
    return handle


def dataset_of(*arrays):
    return dataset(*((upload(array), array.nbytes) for array in arrays))


def address(dataset, index=0):
    return acl.get_data_buffer_addr(acl.mdl.get_dataset_buffer(dataset, index))


def load(path):
    model, description = ok(acl.mdl.load_from_file(str(path))), acl.mdl.create_desc()
    ok(acl.mdl.get_desc(description, model))
    return model, description
