// Runs a grid on one host thread: blocks one at a time, a fiber per CUDA thread, both in shuffled order.
// A fiber runs until it ends or waits at a barrier or a warp operation. Lanes that a warp operation frees run next,
// so one warp gets as far ahead of the others as the barriers allow. Callers serialise launches.
#pragma once
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#define EMU_RAW __attribute__((no_sanitize("address", "undefined")))
#define EMU_API extern "C" __attribute__((visibility("default")))

struct uint3 { unsigned x, y, z; };
static uint3 threadIdx, blockIdx, blockDim, gridDim;

#if defined(__x86_64__) && !defined(EMU_UCONTEXT)
// swapcontext makes a system call for the signal mask, which costs more than most CUDA threads do.
extern "C" void emu_swap(void** from, void* to);
asm(".pushsection .text\n.type emu_swap, @function\nemu_swap:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "ret\n.popsection");
namespace emu {
struct Context { void* stack_pointer; };
EMU_RAW static inline void swap(Context& from, Context& to) { emu_swap(&from.stack_pointer, to.stack_pointer); }
EMU_RAW static inline void prepare(Context& context, char* stack, size_t size_bytes, void (*entry)()) {
    void** top = (void**)(stack + size_bytes);
    top[-1] = nullptr;
    top[-2] = (void*)entry;
    context.stack_pointer = top - 8;
}
}
#else
#include <ucontext.h>
namespace emu {
using Context = ucontext_t;
EMU_RAW static inline void swap(Context& from, Context& to) { swapcontext(&from, &to); }
EMU_RAW static void prepare(Context& context, char* stack, size_t size_bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = size_bytes;
    makecontext(&context, entry, 0);
}
}
#endif

namespace emu {

constexpr int MAX_THREADS = 1024, POISON = 0xCB;
constexpr size_t STACK_BYTES = 128 * 1024 + 320;  // the odd part spreads the stacks over the cache's sets

enum WarpOp { SYNC, SHUFFLE, BALLOT, MATCH };

struct Thread {
    Context context;
    uint3 index;
    int stack;  // -1 until the thread starts
    int line, source_lane;
    unsigned mask;
    WarpOp op;
    int64_t value, result;
};
struct Warp { unsigned alive, waiting; };
struct Shared { void* address; size_t size_bytes; };

static Thread threads[MAX_THREADS];
static Warp warps[MAX_THREADS / 32];
static Shared shared[1024];
static int ready[MAX_THREADS], held[MAX_THREADS], free_stacks[MAX_THREADS];
static int ready_count, held_count, free_count, shared_count, alive_count, current;
static int barrier_line, barrier_votes, barrier_result;
static char* stacks;
static Context host;
static pthread_t host_thread;
static void (*body)(void**);
static void** arguments;
static uint64_t random_state;
static char fault[512];

EMU_RAW static inline unsigned below(unsigned limit) {
    random_state = random_state * 6364136223846793005ull + 1442695040888963407ull;
    return (random_state >> 32) * limit >> 32;
}

// Inserts at a random place among the entries from `first` up.
EMU_RAW static inline void make_ready(int thread, int first) {
    int place = first + below(ready_count - first + 1);
    ready[ready_count++] = ready[place];
    ready[place] = thread;
}

// Ends the launch. The fiber is abandoned, so this never returns.
EMU_RAW __attribute__((noinline, cold)) static void fail(const char* format, ...) {
    va_list values;
    va_start(values, format);
    int used = vsnprintf(fault, 400, format, values);
    va_end(values);
    if (used > 399) used = 399;
    snprintf(fault + used, sizeof fault - used, ", in block (%u, %u, %u), thread (%u, %u, %u)", blockIdx.x, blockIdx.y,
             blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    swap(threads[current].context, host);
}

EMU_RAW static void run_threads();

EMU_RAW static inline Thread& select_next() {
    Thread& next = threads[current = ready[--ready_count]];
    threadIdx = next.index;
    return next;
}

EMU_RAW static inline void resume_next(Context& from) {
    Thread& next = select_next();
    if (next.stack < 0) {
        next.stack = free_stacks[--free_count];
        prepare(next.context, stacks + next.stack * STACK_BYTES, STACK_BYTES, run_threads);
    } else if (&next.context == &from) {
        return;
    }
    swap(from, next.context);
}

EMU_RAW static void wait() {
    if (!ready_count) {
        int stuck = 0;
        while (!(warps[stuck / 32].waiting >> stuck % 32 & 1)) stuck++;
        fail("deadlock: thread %d waits at line %d for lanes of mask 0x%08x that never arrive", stuck,
             threads[stuck].line, threads[stuck].mask);
    }
    resume_next(threads[current].context);
}

EMU_RAW static void open_barrier_if_full() {
    if (held_count < alive_count) return;
    for (int i = 0; i < held_count; i++) make_ready(held[i], 0);
    barrier_result = barrier_votes;
    held_count = barrier_votes = 0;
}

// Returns how many threads voted true. Threads that have ended are not waited for, as on sm_70 and later.
EMU_RAW __attribute__((noinline)) static int barrier(bool vote, int line) {
    if (held_count && line != barrier_line) fail("divergent barriers at lines %d and %d", barrier_line, line);
    barrier_line = line;
    barrier_votes += vote;
    held[held_count++] = current;
    open_barrier_if_full();
    wait();
    return barrier_result;
}

#define EMU_EACH_LANE(lane, mask) \
    for (unsigned rest = mask, lane; rest && (lane = __builtin_ctz(rest), true); rest &= rest - 1)

EMU_RAW static void finish_warp_op_if_full(int warp_number, int leader) {
    Warp& warp = warps[warp_number];
    Thread* lanes = threads + 32 * warp_number;
    unsigned mask = lanes[leader].mask, group = mask & warp.alive;
    if (group & ~warp.waiting) return;
    WarpOp op = lanes[leader].op;
    int64_t votes = 0;
    EMU_EACH_LANE(lane, group) {
        if (lanes[lane].mask != mask) return;  // busy in another group, which has to finish first
        if (lanes[lane].op != op) fail("divergent warp operations at lines %d and %d", lanes[leader].line, lanes[lane].line);
        if (op == BALLOT) votes |= lanes[lane].value << lane;
    }
    int first = ready_count;
    EMU_EACH_LANE(lane, group) {
        Thread& thread = lanes[lane];
        thread.result = votes;
        if (op == SHUFFLE)
            thread.result = group >> thread.source_lane & 1 ? lanes[thread.source_lane].value : 0x0101010101010101ull * POISON;
        if (op == MATCH) EMU_EACH_LANE(other, group) thread.result |= int64_t(lanes[other].value == thread.value) << other;
        make_ready(32 * warp_number + lane, first);
    }
    warp.waiting &= ~group;
}

EMU_RAW __attribute__((noinline)) static int64_t warp_op(WarpOp op, unsigned mask, int64_t value, int source_lane, int line) {
    Thread& thread = threads[current];
    int lane = current % 32;
    if (!(mask >> lane & 1)) fail("line %d: lane %d is not in its own mask 0x%08x", line, lane, mask);
    thread.op = op, thread.mask = mask, thread.value = value, thread.source_lane = source_lane, thread.line = line;
    warps[current / 32].waiting |= 1u << lane;
    finish_warp_op_if_full(current / 32, lane);
    wait();
    return thread.result;
}

// A fiber's entry. It goes on to threads that have not started, so a kernel that never waits needs one fiber a block.
EMU_RAW static void run_threads() {
    int stack = threads[current].stack;
    while (true) {
        body(arguments);
        Warp& warp = warps[current / 32];
        warp.alive &= ~(1u << current % 32);
        if (!--alive_count) break;
        EMU_EACH_LANE(lane, warp.waiting)
            if (warp.waiting >> lane & 1) finish_warp_op_if_full(current / 32, lane);
        open_barrier_if_full();
        if (!ready_count || threads[ready[ready_count - 1]].stack >= 0) break;
        select_next().stack = stack;
    }
    free_stacks[free_count++] = stack;
    if (alive_count) wait();
    swap(threads[current].context, host);
}

// Called once for each __shared__ variable; from then on it is poisoned before every block.
EMU_RAW static bool share(const volatile void* address, size_t size_bytes) {
    shared[shared_count++] = {(void*)address, size_bytes};
    memset((void*)address, POISON, size_bytes);
    return true;
}

EMU_RAW static void run_block(int size) {
    for (int i = 0; i < shared_count; i++) memset(shared[i].address, POISON, shared[i].size_bytes);
    for (int first = 0; first < size; first += 32) warps[first / 32] = {size - first < 32 ? (1u << (size - first)) - 1 : ~0u, 0};
    ready_count = held_count = barrier_votes = 0;
    alive_count = size;
    for (int i = 0; i < size; i++) {
        threads[i].stack = -1;
        make_ready(i, 0);
    }
    resume_next(host);
}

constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};
static struct sigaction previous_actions[3];

EMU_RAW static void restore_signals() {
    for (int i = 0; i < 3; i++) sigaction(SIGNALS[i], &previous_actions[i], nullptr);
}

EMU_RAW static void on_signal(int number, siginfo_t* info, void*) {
    if (!pthread_equal(pthread_self(), host_thread)) return restore_signals();  // it recurs, for its own handler
    if (number == SIGFPE) fail("integer division by zero");
    fail("illegal address %p", info->si_addr);
}

EMU_RAW static const char* launch(void (*kernel)(void**), void** values, const unsigned* shape, uint64_t seed) {
    if (!stacks)
        stacks = (char*)mmap(nullptr, MAX_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stacks == MAP_FAILED) return "the host has no memory for the fibers' stacks";
    body = kernel, arguments = values, random_state = seed, fault[0] = 0, host_thread = pthread_self();
    gridDim = {shape[0], shape[1], shape[2]};
    blockDim = {shape[3], shape[4], shape[5]};
    unsigned size = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned i = 0; i < size; i++) {
        threads[i].index = {i % blockDim.x, i / blockDim.x % blockDim.y, i / blockDim.x / blockDim.y};
        free_stacks[i] = i;
    }
    free_count = size;

    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_NODEFER;
    for (int i = 0; i < 3; i++) sigaction(SIGNALS[i], &action, &previous_actions[i]);
#ifdef __x86_64__
    unsigned float_mode = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(float_mode | 0x8040);  // CuPy compiles with -ftz=true
#endif

    // A full-period generator modulo a power of two visits each block once, with no table.
    uint64_t blocks = uint64_t(gridDim.x) * gridDim.y * gridDim.z, period = 1;
    while (period < blocks) period *= 2;
    uint64_t block = below(~0u), multiplier = 4ull * below(~0u) + 1, step = 2ull * below(~0u) + 1;
    for (uint64_t i = 0; i < period && !fault[0]; i++) {
        block = (block * multiplier + step) & (period - 1);
        if (block >= blocks) continue;
        blockIdx = {unsigned(block % gridDim.x), unsigned(block / gridDim.x % gridDim.y), unsigned(block / gridDim.x / gridDim.y)};
        run_block(size);
    }

#ifdef __x86_64__
    __builtin_ia32_ldmxcsr(float_mode);
#endif
    restore_signals();
#ifdef __SANITIZE_ADDRESS__
    if (fault[0]) __asan_unpoison_memory_region(stacks, MAX_THREADS * STACK_BYTES);
#endif
    return fault;
}

}  // namespace emu

#ifndef __SANITIZE_ADDRESS__
// The plain build keeps g++'s alignment and array index checks, and turns them into faults of the launch.
struct EmuLocation { const char* file; unsigned line, column; };
extern "C" EMU_RAW void __ubsan_handle_type_mismatch_v1(void* where, void* address) {
    emu::fail("misaligned address %p at line %u", address, ((EmuLocation*)where)->line);
}
extern "C" EMU_RAW void __ubsan_handle_out_of_bounds(void* where, void* index) {
    emu::fail("array index %d is out of bounds at line %u", (int)(intptr_t)index, ((EmuLocation*)where)->line);
}
#endif
