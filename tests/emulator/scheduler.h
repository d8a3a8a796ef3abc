// Runs a grid on one CPU thread: blocks one after another, and each of a block's threads as a fiber.
// A fiber runs until it waits at a barrier or warp operation. Fibers that wake go first, so one warp
// runs as far ahead of the others as the kernel's barriers let it.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#if !defined(__x86_64__)
#include <ucontext.h>
#endif

struct uint3 { unsigned x, y, z; };

// The only zero-initialised statics of an emulated library are its __shared__ variables.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = 128 << 10, GUARD_BYTES = 64 << 10;
constexpr uint64_t POISON = ~0ull;  // NaN as a float, -1 as an integer

#if defined(__x86_64__)
// swapcontext makes a system call; this is thirty times faster.
struct Context { void* stack_pointer; };
extern "C" __attribute__((visibility("hidden"))) void emulator_switch(Context* from, Context* to);
asm(R"(.pushsection .text
.globl emulator_switch
.hidden emulator_switch
emulator_switch:
    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
    mov %rsp, (%rdi)
    mov (%rsi), %rsp
    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
    pop %rax
    jmp *%rax
.popsection)");

__attribute__((no_sanitize_address)) static void start(Context& context, char* stack, size_t bytes, void (*entry)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr, top[-2] = reinterpret_cast<void*>(entry), top[-3] = nullptr;
    context.stack_pointer = top - 8;
}
#else
using Context = ucontext_t;
static void emulator_switch(Context* from, Context* to) { swapcontext(from, to); }

static void start(Context& context, char* stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack, context.uc_stack.ss_size = bytes, context.uc_link = nullptr;
    makecontext(&context, entry, 0);
}
#endif

struct Site {
    const char* operation;  // null while the thread is not waiting
    const char* file;
    int line;
    bool operator==(const Site& other) const { return operation == other.operation && line == other.line; }
};

struct Thread {
    Context context;
    uint3 index;
    Site waits_at;
    unsigned mask;  // of the warp operation that it waits at
    bool has_exited;
};

struct Warp {
    unsigned lanes, waiting;
    uint64_t offered[32], exchanged[32];
};

struct State {
    uint3 thread_index, block_index, block_size, grid_size;
    void (*kernel)(const void*);
    const void* arguments;
    char* stacks;
    char* error;
    uint64_t random;
    int order;  // 0 forwards, 1 backwards, else shuffled
    int count, current, exited, runnable_count, at_barrier, votes, barrier_votes;
    Site barrier;
    int runnable[MAX_THREADS];
    Thread threads[MAX_THREADS];
    Warp warps[MAX_THREADS / 32];
    Context host;
};

static State state __attribute__((section(".data")));

// Puts the threads that were made runnable since `first` in this block's order. The last runs first.
static void arrange(int first) {
    int* woken = state.runnable + first;
    const int count = state.runnable_count - first;
    for (int i = count - 1; i > 0 && state.order != 1; --i) {
        state.random = state.random * 6364136223846793005ull + 1442695040888963407ull;
        const int other = state.order ? (state.random >> 32) * (i + 1) >> 32 : count - 1 - i;
        if (other >= i) continue;
        const int moved = woken[i];
        woken[i] = woken[other], woken[other] = moved;
    }
}

static void wake(int thread) {
    state.threads[thread].waits_at.operation = nullptr;
    state.runnable[state.runnable_count++] = thread;
}

static void leave(Context& from) {
    if (!state.runnable_count) return emulator_switch(&from, &state.host);
    Thread& next = state.threads[state.current = state.runnable[--state.runnable_count]];
    state.thread_index = next.index;
    if (&next.context != &from) emulator_switch(&from, &next.context);
}

static void describe(int thread, Site site, const char* problem) {
    const uint3 block = state.block_index;
    snprintf(state.error, 1024, "%s:%d: %s in thread %d of block (%u, %u, %u) %s", site.file, site.line,
             site.operation, thread, block.x, block.y, block.z, problem);
}

static void fail(Site site, const char* problem) {
    describe(state.current, site, problem);
    emulator_switch(&state.threads[state.current].context, &state.host);
}

// Waits for the whole block, and returns how many threads voted.
static int barrier(Site site, bool vote) {
    if (state.at_barrier && !(state.barrier == site)) fail(site, "diverges: other threads wait at another barrier");
    Thread& self = state.threads[state.current];
    state.barrier = self.waits_at = site;
    state.votes += vote;
    if (++state.at_barrier == state.count) {
        state.barrier_votes = state.votes;
        state.at_barrier = state.votes = 0;
        for (int thread = 0; thread < state.count; ++thread) wake(thread);
        arrange(0);
    }
    leave(self.context);
    return state.barrier_votes;
}

// Waits for the lanes in `mask`, which it trims to those that exist, and returns what each offered.
static const uint64_t* exchange(Site site, unsigned& mask, uint64_t value) {
    const int lane = state.current % 32, first = state.current - lane;
    Thread& self = state.threads[state.current];
    Warp& warp = state.warps[first / 32];
    mask &= warp.lanes;
    if (!(mask >> lane & 1)) fail(site, "is not in its own mask");
    self.waits_at = site, self.mask = mask;
    warp.offered[lane] = value;
    warp.waiting |= 1u << lane;
    bool complete = (warp.waiting & mask) == mask;
    for (unsigned rest = mask; complete && rest; rest &= rest - 1) {
        const Thread& other = state.threads[first + __builtin_ctz(rest)];
        complete = other.waits_at == site && other.mask == mask;
    }
    if (complete) {
        const int before = state.runnable_count;
        warp.waiting &= ~mask;
        for (unsigned rest = mask; rest; rest &= rest - 1) {
            const int other = __builtin_ctz(rest);
            warp.exchanged[other] = warp.offered[other];
            wake(first + other);
        }
        arrange(before);
    }
    leave(self.context);
    return warp.exchanged;
}

__attribute__((no_sanitize_address)) static void run_thread() {
    state.kernel(state.arguments);
    state.threads[state.current].has_exited = true;
    ++state.exited;
    leave(state.threads[state.current].context);
}

__attribute__((no_sanitize_address)) static void poison_shared_memory() {
    char* at = __bss_start;
    for (; at + 8 <= _end; at += 8) *reinterpret_cast<volatile uint64_t*>(at) = POISON;
    for (; at < _end; ++at) *static_cast<volatile char*>(at) = char(POISON);
}

static bool run_block() {
    poison_shared_memory();
    state.exited = state.runnable_count = state.at_barrier = state.votes = 0;
    const uint3 size = state.block_size;
    for (int i = 0; i < state.count; ++i) {
        Thread& thread = state.threads[i];
        thread.index = {i % size.x, i / size.x % size.y, i / size.x / size.y};
        thread.has_exited = false;
        char* stack = state.stacks + i * (GUARD_BYTES + STACK_BYTES) + GUARD_BYTES;
        start(thread.context, stack, STACK_BYTES - i % 64 * 320, run_thread);  // staggered over the cache's sets
        Warp& warp = state.warps[i / 32];
        warp.lanes = (i % 32 ? warp.lanes : 0) | 1u << i % 32, warp.waiting = 0;
        wake(i);
    }
    arrange(0);
    leave(state.host);
    for (int i = 0; i < state.count && !state.error[0] && state.exited < state.count; ++i)
        if (!state.threads[i].has_exited)
            describe(i, state.threads[i].waits_at, "diverges: not every thread reaches it");
    return !state.error[0];
}

// `sizes` is the grid's three, then the block's three. Writes to `error` (1024 bytes) if the kernel is at fault.
static void run_grid(void (*kernel)(const void*), const void* arguments, const unsigned* sizes, unsigned seed,
                     char* error) {
    if (!state.stacks) {
        const size_t each = GUARD_BYTES + STACK_BYTES;
        void* reserved = mmap(nullptr, MAX_THREADS * each, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        state.stacks = static_cast<char*>(reserved);
        for (int i = 0; i < MAX_THREADS; ++i)
            mprotect(state.stacks + i * each + GUARD_BYTES, STACK_BYTES, PROT_READ | PROT_WRITE);
    }
    state.kernel = kernel, state.arguments = arguments, state.error = error, state.random = seed;
    const uint3 grid = state.grid_size = {sizes[0], sizes[1], sizes[2]};
    state.block_size = {sizes[3], sizes[4], sizes[5]};
    state.count = sizes[3] * sizes[4] * sizes[5];
    const uint64_t blocks = uint64_t(grid.x) * grid.y * grid.z;
    for (uint64_t i = 0; i < blocks; ++i) {
        const uint64_t block = seed % 2 ? blocks - 1 - i : i;
        state.block_index = {unsigned(block % grid.x), unsigned(block / grid.x % grid.y),
                             unsigned(block / grid.x / grid.y)};
        state.order = (seed + i + 2) % 4;
        if (!run_block()) return;
    }
}

}  // namespace emulator

// Exports `emulate_<kernel>`.
#define EMULATE(kernel, Args)                                                                             \
    extern "C" __attribute__((visibility("default"), externally_visible)) void emulate_##kernel(         \
        const void* arguments, const unsigned* sizes, unsigned seed, char* error) {                      \
        emulator::run_grid([](const void* a) { kernel(*static_cast<const Args*>(a)); }, arguments, sizes, seed, error); \
    }
