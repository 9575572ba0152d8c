/* Each scenario uses AscendCL as a program would, and ends the process at its first surprise. */

#define _GNU_SOURCE
#include <fenv.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "acl/acl.h"
#include "mstx/ms_tools_ext.h"

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) EXPECT((call) == ACL_SUCCESS)
#define FAILS(call, code, words) EXPECT((call) == (code) && says(words))

static const char *argument;
static aclrtStream stream;
static uint32_t model;
static aclmdlDesc *description;
static aclmdlDataset *inputs, *outputs;

static void expect(int holds, const char *text, int line) {
    if (holds) return;
    fprintf(stderr, "scenarios.c:%d: %s\n", line, text);
    _exit(99);
}

static int says(const char *words) {
    const char *message = aclGetRecentErrMsg();
    return message && strstr(message, words) && !aclGetRecentErrMsg();
}

static void begin(void) {
    OK(aclInit(NULL));
    OK(aclrtSetDevice(0));
    OK(aclrtCreateStream(&stream));
}

static void *address_in(aclmdlDataset *dataset) {
    return aclGetDataBufferAddr(aclmdlGetDatasetBuffer(dataset, 0));
}

static aclmdlDataset *dataset_of(size_t count) {
    aclmdlDataset *dataset = aclmdlCreateDataset();
    for (size_t i = 0; i < count; i++) {
        void *memory;
        OK(aclrtMalloc(&memory, 4096, ACL_MEM_MALLOC_NORMAL_ONLY));
        OK(aclmdlAddDatasetBuffer(dataset, aclCreateDataBuffer(memory, 4096)));
    }
    return dataset;
}

static void load(const char *path) {
    OK(aclmdlLoadFromFile(path, &model));
    description = aclmdlCreateDesc();
    OK(aclmdlGetDesc(description, model));
    inputs = dataset_of(aclmdlGetNumInputs(description));
    outputs = dataset_of(aclmdlGetNumOutputs(description));
}

static void print_dims(const aclmdlIODims *dims) {
    printf("%s", dims->name);
    for (size_t i = 0; i < dims->dimCount; i++) printf(" %ld", (long)dims->dims[i]);
    printf("\n");
}

static void values(void) {
    begin();
    aclrtRunMode mode;
    OK(aclrtGetRunMode(&mode));
    EXPECT(mode == ACL_HOST && !strcmp(aclrtGetSocName(), "Ascend910B3"));
    EXPECT(aclFloatToFloat16(-2.0f) == 0xC000 && aclFloat16ToFloat(0x3E00) == 1.5f);
    size_t free_bytes, all_bytes;
    OK(aclrtGetMemInfo(ACL_HBM_MEM, &free_bytes, &all_bytes));
    EXPECT(all_bytes == (size_t)64 << 30 && free_bytes == all_bytes);

    int64_t shape[] = {2, (int64_t)1 << 33}, extent;
    aclTensorDesc *tensor = aclCreateTensorDesc(ACL_FLOAT16, 2, shape, ACL_FORMAT_ND);
    OK(aclGetTensorDescDimV2(tensor, 1, &extent));
    EXPECT(extent == shape[1] && aclGetTensorDescSize(tensor) == (size_t)1 << 35);
    EXPECT(aclGetTensorDescNumDims(aclCreateTensorDesc(ACL_BOOL, 0, NULL, ACL_FORMAT_ND)) == 0);

    aclrtEvent start, end;
    float milliseconds = -1;
    OK(aclrtCreateEvent(&start));
    OK(aclrtCreateEventWithFlag(&end, ACL_EVENT_TIME_LINE));
    OK(aclrtRecordEvent(start, stream));
    OK(aclrtRecordEvent(end, stream));
    OK(aclrtEventElapsedTime(&milliseconds, start, end));
    EXPECT(milliseconds >= 0);

    size_t work_size, weight_size;
    void *work, *weights;
    OK(aclmdlQuerySize(argument, &work_size, &weight_size));
    OK(aclrtMalloc(&work, work_size, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclrtMalloc(&weights, weight_size, ACL_MEM_MALLOC_HUGE_FIRST));
    OK(aclmdlLoadFromFileWithMem(argument, &model, work, work_size, weights, weight_size));

    load(argument);
    const char *input_name = aclmdlGetInputNameByIndex(description, 0);
    const char *output_name = aclmdlGetOutputNameByIndex(description, 0);
    float x[4] = {0.1f, -0.7f, 0.3f, 1.9f}, y[3];
    OK(aclrtMemcpy(address_in(inputs), sizeof x, x, sizeof x, ACL_MEMCPY_HOST_TO_DEVICE));
    fesetround(FE_UPWARD);
    OK(aclmdlExecute(model, inputs, outputs));
    EXPECT(fegetround() == FE_UPWARD);
    fesetround(FE_TONEAREST);
    OK(aclrtMemcpy(y, sizeof y, address_in(outputs), sizeof y, ACL_MEMCPY_DEVICE_TO_HOST));
    printf("%s %s %a %a %a\n", input_name, output_name, y[0], y[1], y[2]);
    ACL_APP_LOG(ACL_ERROR, "100%% of %d", 7);
    OK(aclFinalize());
}

static void gears(void) {
    aclmdlIODims dims, listed[2];
    aclmdlBatch batch;
    aclmdlHW sizes;
    size_t index, count;
    begin();

    load("batch.om");
    OK(aclmdlGetDynamicBatch(description, &batch));
    OK(aclmdlGetInputIndexByName(description, ACL_DYNAMIC_TENSOR_NAME, &index));
    OK(aclmdlSetDynamicBatchSize(model, inputs, index, batch.batch[batch.batchCount - 2]));
    OK(aclmdlExecute(model, inputs, outputs));
    OK(aclmdlGetInputDims(description, 0, &dims));
    print_dims(&dims);
    OK(aclmdlGetCurOutputDims(description, 0, &dims));
    print_dims(&dims);

    load("image.om");
    OK(aclmdlGetDynamicHW(description, -1, &sizes));
    EXPECT(sizes.hwCount == 2);
    OK(aclmdlSetDynamicHWSize(model, inputs, 1, sizes.hw[1][0], sizes.hw[1][1]));
    OK(aclmdlGetCurOutputDims(description, 0, &dims));
    print_dims(&dims);

    load("dims.om");
    OK(aclmdlGetInputDynamicGearCount(description, -1, &count));
    EXPECT(count == 2 && aclmdlGetInputDynamicDims(description, -1, listed, 1) != ACL_SUCCESS);
    OK(aclmdlGetInputDynamicDims(description, -1, listed, count));
    OK(aclmdlSetInputDynamicDims(model, inputs, 1, &listed[1]));
    OK(aclmdlGetCurOutputDims(description, 0, &dims));
    print_dims(&dims);
    listed[1].dimCount = -1;
    FAILS(aclmdlSetInputDynamicDims(model, inputs, 1, &listed[1]), 100000, "dimCount");
    FAILS(aclmdlSetInputDynamicDims(model, inputs, 1, NULL), 100000, "dims is a null");
}

static void mistakes(void) {
    char host[64] = {0};
    void *memory = host;
    EXPECT(!aclGetRecentErrMsg());
    FAILS(aclrtSetDevice(0), ACL_ERROR_UNINITIALIZE, "Call aclInit() first");
    FAILS(aclrtMalloc(&memory, 8, 0), ACL_ERROR_UNINITIALIZE, "aclrtMalloc failed");
    EXPECT(memory == host);
    begin();
    FAILS(aclrtMalloc(NULL, 8, 0), ACL_ERROR_INVALID_PARAM, "devPtr is a null pointer");
    FAILS(aclmdlLoadFromFile(NULL, &model), ACL_ERROR_INVALID_PARAM, "modelPath is a null");
    FAILS(aclmdlLoadFromFile("no\xff.om", &model), ACL_ERROR_INVALID_FILE, ".om");
    FAILS(aclrtLaunchCallback(NULL, NULL, 0, stream), ACL_ERROR_INVALID_PARAM, "fn is a null");
    FAILS(aclrtSetDevice(-1), ACL_ERROR_RT_INVALID_DEVICEID, "visible");
    FAILS(aclrtMalloc(&memory, -1, 0), ACL_ERROR_RT_MEMORY_ALLOCATION, "no room");
    FAILS(aclCreateTensorDesc(ACL_FLOAT, 2, NULL, ACL_FORMAT_ND), NULL, "dims is a null");
    FAILS(aclCreateTensorDesc(ACL_FLOAT, -1, NULL, ACL_FORMAT_ND), NULL, "numDims");
    FAILS(aclmdlGetInputDataType(NULL, 0), ACL_DT_UNDEFINED, "not a description");

    OK(aclrtMalloc(&memory, 32, 0));
    FAILS(aclrtMemcpy(memory, 64, host, 64, 1), ACL_ERROR_RT_PARAM_INVALID, "do not fit");
    FAILS(aclrtMemcpy(memory, 32, NULL, 32, 1), ACL_ERROR_INVALID_PARAM, "not a piece of memory");
    FAILS(aclrtSynchronizeStream(memory), ACL_ERROR_RT_INVALID_HANDLE, "not a stream");
    FAILS(aclrtSetCurrentContext(stream), ACL_ERROR_RT_INVALID_HANDLE, "not a context");
    OK(aclrtDestroyStream(stream));
    FAILS(aclrtDestroyStream(stream), ACL_ERROR_RT_INVALID_HANDLE, "destroyed");
    load("dense.om");
    FAILS(aclmdlExecute(model, NULL, outputs), ACL_ERROR_INVALID_PARAM, "not a dataset");
    FAILS(aclmdlExecute(model + 1, inputs, outputs), ACL_ERROR_INVALID_MODEL_ID, "model id");
}

/* A later thread often gets an earlier one's id, and must not get its context. */
static void *use_device(void *index) {
    int32_t device;
    EXPECT(aclrtGetDevice(&device) == ACL_ERROR_RT_CONTEXT_NULL && says("aclrtSetDevice"));
    OK(aclrtSetDevice((int32_t)(intptr_t)index));
    for (int i = 0; i < 20; i++) {
        OK(aclrtGetDevice(&device));
        EXPECT(device == (intptr_t)index);
    }
    return NULL;
}

static void *initialise(void *unused) {
    OK(aclInit(NULL));
    return unused;
}

static void threads(void) {
    pthread_t ids[4];
    pthread_create(&ids[0], NULL, initialise, NULL);
    pthread_join(ids[0], NULL);
    for (int round = 0; round < 10; round++) {
        for (intptr_t i = 0; i < 4; i++) pthread_create(&ids[i], NULL, use_device, (void *)i);
        for (int i = 0; i < 4; i++) pthread_join(ids[i], NULL);
    }
    OK(aclFinalize());
}

static pthread_barrier_t subscribed;

static void count_up(void *counter) {
    void *memory;
    OK(aclrtMallocHost(&memory, 8));
    OK(aclrtFreeHost(memory));
    ++*(int *)counter;
}

static void *serve_reports(void *counter) {
    pthread_barrier_wait(&subscribed);
    while (*(int *)counter < 3) OK(aclrtProcessReport(-1));
    return NULL;
}

static void callbacks(void) {
    int counter = 0;
    pthread_t thread;
    begin();
    pthread_barrier_init(&subscribed, NULL, 2);
    pthread_create(&thread, NULL, serve_reports, &counter);
    OK(aclrtSubscribeReport((uint64_t)thread, stream)); /* The thread has made no call yet. */
    for (int i = 0; i < 3; i++) {
        OK(aclrtLaunchCallback(count_up, &counter, ACL_CALLBACK_BLOCK, stream));
    }
    pthread_barrier_wait(&subscribed);
    OK(aclrtSynchronizeStream(stream));
    EXPECT(counter == 3);
    pthread_join(thread, NULL);
    FAILS(aclrtLaunchCallback(count_up, &counter, 1, stream), 107015, "aclrtSubscribeReport");
    OK(aclrtUnSubscribeReport((uint64_t)thread, stream));

    OK(aclrtSubscribeReport((uint64_t)pthread_self(), stream));
    OK(aclrtLaunchCallback(count_up, &counter, ACL_CALLBACK_BLOCK, stream));
    FAILS(aclrtSynchronizeStream(stream), ACL_ERROR_RT_PARAM_INVALID, "would never end");
    /* The program ends with that callback still holding the stream. */
}

static void ignore(int number) { (void)number; }

static void process_state(void) {
    struct sigaction before[32], after;
    signal(SIGINT, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGTERM, ignore);
    for (int number = 1; number < 32; number++) sigaction(number, NULL, &before[number]);
    begin();
    load("dense.om");
    OK(aclmdlExecute(model, inputs, outputs));
    for (int number = 1; number < 32; number++) {
        sigaction(number, NULL, &after);
        EXPECT(after.sa_handler == before[number].sa_handler);
    }
    EXPECT(!strcmp(setlocale(LC_ALL, NULL), "C"));

    int status;
    if (fork() == 0) {
        EXPECT(aclrtSetDevice(0) == ACL_ERROR_INTERNAL_ERROR);
        EXPECT(strstr(aclGetRecentErrMsg(), "forked") != NULL);
        exit(5);
    }
    wait(&status);
    EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 5);
}

/* It parses and compiles a new model, after the destructors that were registered later have run. */
static void clean_up_late(void) {
    load("late.om");
    OK(aclmdlExecuteAsync(model, inputs, outputs, stream));
    OK(aclrtSynchronizeStream(stream));
    OK(aclmdlUnload(model));
    OK(aclFinalize());
}

static void exit_now(void *unused) {
    (void)unused;
    exit(7);
}

static void exit_on_signal(int number) {
    (void)number;
    aclFinalize();
    exit(7);
}

static void *run_for_ever(void *context) {
    OK(aclrtSetCurrentContext(context));
    while (aclmdlExecute(model, inputs, outputs) == ACL_SUCCESS) continue;
    _exit(97);
}

/* It queues one run inside a range, and then ends in the way that its argument names. */
static void leave(void) {
    if (!strcmp(argument, "destructor")) atexit(clean_up_late);
    begin();
    load("dense.om");
    mstxRangeId range = mstxRangeStartA("run", stream);
    OK(aclmdlExecuteAsync(model, inputs, outputs, stream));
    mstxRangeEnd(range);
    if (!strcmp(argument, "callback")) {
        OK(aclrtSubscribeReport((uint64_t)pthread_self(), stream));
        OK(aclrtLaunchCallback(exit_now, NULL, ACL_CALLBACK_BLOCK, stream));
        aclrtProcessReport(-1);
    } else if (!strcmp(argument, "thread")) {
        pthread_t thread;
        aclrtContext context;
        OK(aclrtGetCurrentContext(&context));
        pthread_create(&thread, NULL, run_for_ever, context);
        usleep(20000);
    } else if (!strcmp(argument, "handler")) {
        OK(aclrtSynchronizeStream(stream));
        signal(SIGALRM, exit_on_signal);
        ualarm(200000, 0);
        for (;;) aclrtProcessReport(-1);
    } else if (!strcmp(argument, "kill")) {
        OK(aclrtSynchronizeStream(stream));
        raise(SIGKILL);
    }
    exit(7);
}

static void ranges(void) {
    begin();
    uint64_t tool;
    mstxGetToolId(&tool);
    mstxDomainHandle_t own = mstxDomainCreateA("own");
    EXPECT(tool == 0x1000 && own && own == mstxDomainCreateA("own"));
    mstxRangeId outer = mstxRangeStartA("host", NULL);
    mstxRangeId inner = mstxDomainRangeStartA(own, "d\xc3\xa9vice", stream);
    mstxDomainMarkA(own, "own mark", NULL);
    mstxRangeEnd(outer);
    mstxDomainRangeEnd(own, inner);
    mstxMarkA("mark", stream);
    printf("%d %d\n", outer != 0, inner != 0);

    mstxDomainDestroy(own);
    mstxMarkA(NULL, NULL);
    EXPECT(!mstxDomainRangeStartA(own, "stale", NULL) && !mstxDomainRangeStartA(NULL, "no", NULL));
    EXPECT(!mstxRangeStartA(NULL, NULL) && !mstxRangeStartA("foreign", &tool));
    OK(aclFinalize());
}

static void blocking_ranges(void) {
    begin();
    load("dense.om");
    for (int i = 0; i < 5; i++) {
        mstxRangeId range = mstxRangeStartA("execute", stream);
        OK(aclmdlExecute(model, inputs, outputs));
        mstxRangeEnd(range);
    }
}

int main(int count, char **words) {
    const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"values", values},   {"gears", gears},         {"mistakes", mistakes},
        {"threads", threads}, {"callbacks", callbacks}, {"process_state", process_state},
        {"leave", leave},     {"ranges", ranges},       {"blocking_ranges", blocking_ranges},
    };
    argument = words[count - 1];
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(words[1], scenarios[i].name)) continue;
        scenarios[i].run();
        return 0;
    }
    return 98;
}
