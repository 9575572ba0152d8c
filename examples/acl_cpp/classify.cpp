// Classifies samples on two devices with AscendCL, and labels the work with mstx.
//
//   classify MODEL.om SAMPLES.bin SCORES.bin
//
// The model has one input and one output, both float32 and of a fixed shape that holds one sample.
// The files are raw float32. The program writes each sample's scores, and prints its best class.
// docs/c-api.md says how to build and profile it without a chip.

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <future>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

#include "acl/acl.h"
#include "mstx/ms_tools_ext.h"

namespace {

const int kDevices = 2;

using Scores = std::vector<float>;

void check(aclError code) {
    if (code == ACL_SUCCESS) return;
    const char *message = aclGetRecentErrMsg();
    throw std::runtime_error(message ? message : "AscendCL error " + std::to_string(code));
}

// Owns one tensor's device memory, and the dataset through which a model takes it.
struct Tensor {
    explicit Tensor(size_t bytes) : size(bytes) {
        check(aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST));
        buffer = aclCreateDataBuffer(data, size);
        dataset = aclmdlCreateDataset();
        check(aclmdlAddDatasetBuffer(dataset, buffer));
    }
    Tensor(const Tensor &) = delete;
    ~Tensor() {
        aclmdlDestroyDataset(dataset);
        aclDestroyDataBuffer(buffer);
        aclrtFree(data);
    }

    size_t size;
    void *data = nullptr;
    aclDataBuffer *buffer = nullptr;
    aclmdlDataset *dataset = nullptr;
};

// Runs the model on the device's share of the samples: every second one.
std::vector<Scores> run_share(int device, uint32_t model, aclrtStream stream,
                              const std::string &samples, mstxDomainHandle_t domain) {
    aclmdlDesc *description = aclmdlCreateDesc();
    check(aclmdlGetDesc(description, model));
    Tensor input(aclmdlGetInputSizeByIndex(description, 0));
    Tensor output(aclmdlGetOutputSizeByIndex(description, 0));
    check(aclmdlDestroyDesc(description));
    if (samples.size() % input.size != 0) {
        throw std::runtime_error("The file is not a whole number of samples of " +
                                 std::to_string(input.size) + " bytes.");
    }

    std::vector<Scores> results;
    for (size_t sample = device; sample < samples.size() / input.size; sample += kDevices) {
        check(aclrtMemcpy(input.data, input.size, &samples[sample * input.size], input.size,
                          ACL_MEMCPY_HOST_TO_DEVICE));

        // A range with a stream also records when the device reaches each of its ends.
        mstxRangeId range = mstxDomainRangeStartA(domain, "execute", stream);
        check(aclmdlExecuteAsync(model, input.dataset, output.dataset, stream));
        mstxDomainRangeEnd(domain, range);
        check(aclrtSynchronizeStream(stream));

        Scores scores(output.size / sizeof(float));
        check(aclrtMemcpy(scores.data(), output.size, output.data, output.size,
                          ACL_MEMCPY_DEVICE_TO_HOST));
        results.push_back(scores);
    }
    return results;
}

// Is the whole life of one device's thread.
std::vector<Scores> serve(int device, const char *model_path, const std::string &samples,
                          mstxDomainHandle_t domain) {
    aclrtContext context;
    aclrtStream stream;
    check(aclrtSetDevice(device));
    check(aclrtCreateContext(&context, device));
    check(aclrtCreateStream(&stream));

    uint32_t model;
    mstxRangeId range = mstxRangeStartA("load", nullptr);
    check(aclmdlLoadFromFile(model_path, &model));
    mstxRangeEnd(range);

    std::vector<Scores> results = run_share(device, model, stream, samples, domain);

    check(aclmdlUnload(model));
    check(aclrtDestroyStream(stream));
    check(aclrtDestroyContext(context));
    check(aclrtResetDevice(device));
    return results;
}

void classify(const char *model_path, const char *samples_path, const char *scores_path) {
    std::ifstream file(samples_path, std::ios::binary);
    if (!file) throw std::runtime_error(std::string(samples_path) + " cannot be read.");
    const std::string samples(std::istreambuf_iterator<char>(file), {});

    check(aclInit(nullptr));
    mstxDomainHandle_t domain = mstxDomainCreateA("inference");
    std::future<std::vector<Scores>> threads[kDevices];
    for (int device = 0; device < kDevices; device++) {
        threads[device] =
            std::async(std::launch::async, serve, device, model_path, std::cref(samples), domain);
    }
    std::vector<Scores> shares[kDevices];
    size_t count = 0;
    for (int device = 0; device < kDevices; device++) {
        shares[device] = threads[device].get();
        count += shares[device].size();
    }
    mstxDomainDestroy(domain);
    check(aclFinalize());

    std::ofstream out(scores_path, std::ios::binary);
    for (size_t sample = 0; sample < count; sample++) {
        const Scores &scores = shares[sample % kDevices][sample / kDevices];
        out.write(reinterpret_cast<const char *>(scores.data()), scores.size() * sizeof(float));
        long best = std::max_element(scores.begin(), scores.end()) - scores.begin();
        std::printf("sample %zu: class %ld\n", sample, best);
    }
    if (!out.flush()) throw std::runtime_error(std::string(scores_path) + " cannot be written.");
}

}  // namespace

int main(int argc, char **argv) {
    if (argc != 4) {
        std::fprintf(stderr, "Usage: %s MODEL.om SAMPLES.bin SCORES.bin\n", argv[0]);
        return 2;
    }
    try {
        classify(argv[1], argv[2], argv[3]);
    } catch (const std::exception &error) {
        std::fprintf(stderr, "%s\n", error.what());
        return 1;
    }
    return 0;
}
