// Stands in for libcuda under the real `cuda.bindings`, and prints what the launcher asks of it.
#include <stdio.h>
#include <string.h>

#include "kernels/adam.h"

static thread_local long contexts[8], depth;  // device d has context 100 + d
static long current() { return depth ? contexts[depth - 1] : 0; }
constexpr int INVALID_CONTEXT = 201, NOT_FOUND = 500;

static int init(unsigned) { return 0; }
static int version(int* number) { return *number = 99000, 0; }
static int device_get(int* device, int ordinal) { return *device = ordinal, 0; }
static int retain(long* context, int device) { return *context = 100 + device, 0; }
static int push(long context) { return contexts[depth++] = context, 0; }
static int pop(long*) { return printf("pop to depth %ld\n", --depth), 0; }

static int load(long* module, const char* image) {
    printf("load %.3s in context %ld\n", image + 1, current());
    return *module = current(), current() ? 0 : INVALID_CONTEXT;
}

static int get_function(long* function, long module, const char* name) {
    return *function = module, strcmp(name, "adam_flat") ? NOT_FOUND : 0;
}

static int launch(long function, unsigned bx, unsigned by, unsigned bz, unsigned tx, unsigned ty, unsigned tz,
                  unsigned shared, long stream, void** parameters, void** extra) {
    const AdamArgs& a = *static_cast<AdamArgs*>(parameters[0]);
    printf("launch %u,%u,%u of %u,%u,%u in context %ld on stream %ld with width %lld\n", bx, by, bz, tx, ty, tz,
           current(), stream, a.width);
    return function == current() && !shared && !extra ? 0 : INVALID_CONTEXT;
}

extern "C" int cuDriverGetVersion(int* number) { return version(number); }

extern "C" int cuGetProcAddress_v2(const char* name, void** address, int, u64, int*) {
    const struct { const char* name; void* address; } known[] = {
        {"cuInit", (void*)init},           {"cuDriverGetVersion", (void*)version},
        {"cuDeviceGet", (void*)device_get}, {"cuDevicePrimaryCtxRetain", (void*)retain},
        {"cuCtxPushCurrent", (void*)push},  {"cuCtxPopCurrent", (void*)pop},
        {"cuModuleLoadData", (void*)load},  {"cuModuleGetFunction", (void*)get_function},
        {"cuLaunchKernel", (void*)launch},
    };
    *address = nullptr;
    for (const auto& entry : known)
        if (!strcmp(entry.name, name)) *address = entry.address;
    return 0;
}
