// Stands in for libcuda, under the names that it exports, and prints what the launcher asks of it.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/adam.h"

constexpr long FIRST_CONTEXT = 1L << 36;  // device d has this plus d, which no int holds
static thread_local long contexts[8], depth;
static long current() { return depth ? contexts[depth - 1] : 0; }
constexpr int OUT_OF_MEMORY = 2, NO_DEVICE = 100, INVALID_CONTEXT = 201, NOT_FOUND = 500, DRIVER_MISMATCH = 803;

#define printf(...) (quiet ? 0 : printf(__VA_ARGS__))

extern "C" {

long quiet, graphs, replays;  // `graphs` are those alive, executable or not
long refusals;  // this many more instantiations or launches run out of memory
static bool refuses() { return refusals > 0 && refusals--; }

int cuInit(unsigned) { return getenv("MOCK_STATUS") ? atoi(getenv("MOCK_STATUS")) : 0; }
int cuDriverGetVersion(int* number) { return *number = 12040, 0; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Mock 4090"), 0; }
int cuDevicePrimaryCtxRetain(long* context, int device) { return *context = FIRST_CONTEXT + device, 0; }
int cuCtxPushCurrent_v2(long context) { return contexts[depth++] = context, 0; }
int cuCtxPopCurrent_v2(long*) { return --depth, printf("pop to depth %ld\n", depth), 0; }

int cuGetErrorName(int status, const char** name) {
    *name = status == NO_DEVICE         ? "CUDA_ERROR_NO_DEVICE"
            : status == OUT_OF_MEMORY   ? "CUDA_ERROR_OUT_OF_MEMORY"
            : status == NOT_FOUND       ? "CUDA_ERROR_NOT_FOUND"
            : status == DRIVER_MISMATCH ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"
                                        : nullptr;
    return !*name;
}

int cuModuleLoadData(long* module, const char* image) {
    printf("load %.3s on device %ld\n", image + 1, current() - FIRST_CONTEXT);
    return *module = current(), current() ? 0 : INVALID_CONTEXT;
}

int cuModuleGetFunction(long* function, long module, const char* name) {
    return *function = module, strcmp(name, "adam_flat") ? NOT_FOUND : 0;
}

struct KernelNode {
    long function;
    unsigned blocks[3], threads[3], shared;
    void **parameters, **extra;
};

static long nodes;

static int show(const char* verb, long node, const KernelNode& content) {
    printf("%s node %ld of %u blocks with width %lld\n", verb, node, content.blocks[0], static_cast<AdamArgs*>(content.parameters[0])->width);
    return content.function == current() && content.threads[0] == 256 && !content.shared && !content.extra ? 0 : INVALID_CONTEXT;
}

int cuGraphCreate(long* graph, unsigned) { return *graph = 1L << 37, nodes = 0, graphs++, 0; }
int cuGraphDestroy(long graph) { return printf("destroy graph %ld\n", graph >> 37), graphs--, 0; }
int cuGraphExecDestroy(long executable) { return printf("destroy graph %ld\n", executable >> 37), graphs--, 0; }
int cuGraphLaunch(long executable, long stream) { return printf("replay graph %ld on stream %ld\n", executable >> 37, stream), replays++, 0; }

int cuGraphInstantiateWithFlags(long* executable, long graph, u64 flags) {
    if (refuses()) return OUT_OF_MEMORY;
    return *executable = 2 * graph, graphs++, int(flags);
}

int cuGraphAddKernelNode(long* node, long graph, const long* earlier, size_t count, const KernelNode* content) {
    if (graph != 1L << 37 || count != (nodes > 0) || (count && *earlier != nodes)) return INVALID_CONTEXT;
    return show("add", *node = ++nodes, *content);
}

int cuGraphExecKernelNodeSetParams(long executable, long node, const KernelNode* content) {
    return executable == 2L << 37 ? show("set", node, *content) : INVALID_CONTEXT;
}

int cuLaunchKernel(long function, unsigned bx, unsigned by, unsigned bz, unsigned tx, unsigned ty, unsigned tz,
                   unsigned shared, long stream, void** parameters, void** extra) {
    if (refuses()) return OUT_OF_MEMORY;
    const AdamArgs& a = *static_cast<AdamArgs*>(parameters[0]);
    printf("launch %u,%u,%u of %u,%u,%u on device %ld and stream %ld with width %lld\n", bx, by, bz, tx, ty, tz,
           current() - FIRST_CONTEXT, stream, a.width);
    return function == current() && !shared && !extra ? 0 : INVALID_CONTEXT;
}
}
