/* Runs a model once, and then as many times as each line of standard input says. It answers each
 * line when it is done. _acl_client.py is the same program in Python. */

#include <stdio.h>
#include <stdlib.h>

#include "acl/acl.h"

static void check(aclError code) {
    if (code != ACL_SUCCESS) exit(1);
}

static aclmdlDataset *dataset_of(size_t size) {
    void *memory;
    check(aclrtMalloc(&memory, size, ACL_MEM_MALLOC_HUGE_FIRST));
    aclmdlDataset *dataset = aclmdlCreateDataset();
    check(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(memory, size)));
    return dataset;
}

int main(int argc, char **argv) {
    uint32_t model;
    check(aclInit(NULL));
    check(aclrtSetDevice(0));
    check(aclmdlLoadFromFile(argv[argc - 1], &model));
    aclmdlDesc *description = aclmdlCreateDesc();
    check(aclmdlGetDesc(description, model));
    aclmdlDataset *inputs = dataset_of(aclmdlGetInputSizeByIndex(description, 0));
    aclmdlDataset *outputs = dataset_of(aclmdlGetOutputSizeByIndex(description, 0));
    check(aclmdlExecute(model, inputs, outputs));
    for (int count; scanf("%d", &count) == 1;) {
        while (count--) check(aclmdlExecute(model, inputs, outputs));
        puts("done");
        fflush(stdout);
    }
    return aclFinalize();
}
