"""The program of _acl_client.c, written with pyACL."""

import sys

import acl


def check(code: int) -> None:
    if code:
        sys.exit(1)


def dataset_of(size: int) -> int:
    memory, code = acl.rt.malloc(size, acl.ACL_MEM_MALLOC_HUGE_FIRST)
    check(code)
    buffer = acl.create_data_buffer(memory, size)
    dataset, code = acl.mdl.add_dataset_buffer(acl.mdl.create_dataset(), buffer)
    check(code)
    return dataset


def main() -> None:
    check(acl.init())
    check(acl.rt.set_device(0))
    model, code = acl.mdl.load_from_file(sys.argv[-1])
    check(code)
    description = acl.mdl.create_desc()
    check(acl.mdl.get_desc(description, model))
    inputs = dataset_of(acl.mdl.get_input_size_by_index(description, 0))
    outputs = dataset_of(acl.mdl.get_output_size_by_index(description, 0))
    check(acl.mdl.execute(model, inputs, outputs))
    for line in sys.stdin:
        for _ in range(int(line)):
            check(acl.mdl.execute(model, inputs, outputs))
        print("done", flush=True)
    check(acl.finalize())


if __name__ == "__main__":
    main()
