// Runs a grid, a block at a time. Each thread runs alone until it must wait for others, and the
// order is reversed from block to block, so a missing barrier gives a wrong result.

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "cuda.h"

Index threadIdx, blockIdx, blockDim, gridDim;
unsigned char* shim_launch_memory;

namespace {

constexpr unsigned MAX_THREADS = 256, STACK_BYTES = 64 * 1024;

struct Barrier { unsigned waiting, passed; };
struct Fibre {
    void* place[5];
    bool started, running;
    unsigned long long offered[2];
};

Fibre fibres[MAX_THREADS], scheduler;
Barrier warp_barriers[MAX_THREADS / 32], block_barrier;
void (*kernel)(char*);
char* arguments;
bool progressed;

#define UNCHECKED __attribute__((noinline, no_sanitize_address))

// swapcontext would make a system call each time.
UNCHECKED void jump(Fibre& to) { __builtin_longjmp(to.place, 1); }
UNCHECKED void pass(Fibre& from, Fibre& to) {
    if (!__builtin_setjmp(from.place)) jump(to);
}

void serve() {
    for (Fibre& self = fibres[threadIdx.x];; pass(self, scheduler)) {
        kernel(arguments);
        self.running = false, progressed = true;
    }
}

UNCHECKED void start(Fibre& fibre) {
    static ucontext_t context;
    static char stacks[MAX_THREADS][STACK_BYTES];
    getcontext(&context);
    context.uc_stack = {stacks[threadIdx.x], 0, STACK_BYTES};
    makecontext(&context, serve, 0);
    fibre.started = true;
    if (!__builtin_setjmp(scheduler.place)) setcontext(&context);
}

void wait(Barrier& barrier, unsigned members) {
    const unsigned passed = barrier.passed;
    progressed = true;
    if (++barrier.waiting == members) barrier = {0, passed + 1};
    do pass(fibres[threadIdx.x], scheduler);
    while (barrier.passed == passed);
}

// Show a value to the rest of the warp. Gives the slot in which all of theirs then are.
unsigned offer(unsigned long long bits) {
    const unsigned turn = warp_barriers[threadIdx.x / 32].passed % 2;
    fibres[threadIdx.x].offered[turn] = bits;
    shim_wait_for_warp();
    return turn;
}

}  // namespace

void shim_wait_for_warp() { wait(warp_barriers[threadIdx.x / 32], 32); }
void shim_wait_for_block() { wait(block_barrier, blockDim.x); }

unsigned long long shim_shuffle_down(unsigned long long bits, int delta) {
    const unsigned turn = offer(bits), self = threadIdx.x;
    return fibres[self % 32 + delta < 32 ? self + delta : self].offered[turn];
}

bool shim_all(bool vote) {
    const unsigned turn = offer(vote), first = threadIdx.x / 32 * 32;
    for (unsigned lane = 0; lane < 32; ++lane) vote &= fibres[first + lane].offered[turn];
    return vote;
}

// Aborts if some threads wait at a barrier that others never reach.
extern "C" void shim_launch(void (*call)(char*), char* packed, unsigned blocks, unsigned threads,
                            unsigned shared_bytes) {
    static bool backwards;
    kernel = call, arguments = packed, gridDim.x = blocks, blockDim.x = threads;
    shim_launch_memory = (unsigned char*)malloc(shared_bytes);
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        backwards = !backwards;
        memset(shim_launch_memory, 0xa5, shared_bytes);
        for (unsigned i = 0; i < threads; ++i) fibres[i].running = true;
        for (bool running = true; running;) {
            running = progressed = false;
            for (unsigned i = 0; i < threads; ++i) {
                Fibre& fibre = fibres[threadIdx.x = backwards ? threads - 1 - i : i];
                if (fibre.running) fibre.started ? pass(scheduler, fibre) : start(fibre);
                running |= fibre.running;
            }
            if (running && !progressed) abort();
        }
    }
    free(shim_launch_memory);
}
