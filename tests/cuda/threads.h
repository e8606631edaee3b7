// Runs the threads of one block as fibres on the calling thread.
//
// A warp runs as far ahead as barriers let it before the next one starts, and the order of warps and lanes turns round
// from block to block. So a missing barrier gives a wrong result here every time, and not once in a while.
#pragma once

#include <ucontext.h>

#include <functional>

struct uint3 {
    unsigned x, y, z;
};

inline uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace threads {

constexpr int WARP = 32, MAX_THREADS = 1024, STACK_BYTES = 128 << 10;

enum class State { READY, WAITS_FOR_WARP, WAITS_FOR_BLOCK, DONE };

// What __builtin_setjmp keeps. Unlike swapcontext, it makes no system call.
using Registers = void* [5];

struct Thread {
    Registers registers;
    State state;
    char* stack;
    unsigned shuffles;
};

inline Thread all[MAX_THREADS], *current;
inline Registers scheduler;
inline const std::function<void()>* body;

// The sanitizer would take a jump for an exception, and clear its marks on the stack.
#define SWITCHES_STACKS __attribute__((noipa, no_sanitize_address)) inline

SWITCHES_STACKS void jump(Registers to) { __builtin_longjmp(to, 1); }

SWITCHES_STACKS void wait(State state) {
    current->state = state;
    if (!__builtin_setjmp(current->registers)) jump(scheduler);
}

inline void serve() {
    for (;;) {
        (*body)();
        wait(State::DONE);
    }
}

SWITCHES_STACKS void start(Thread& thread) {
    static ucontext_t context;
    getcontext(&context);
    thread.stack = new char[STACK_BYTES];
    context.uc_stack = {.ss_sp = thread.stack, .ss_flags = 0, .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

SWITCHES_STACKS void resume(Thread& thread) {
    current = &thread;
    if (__builtin_setjmp(scheduler)) return;
    if (thread.stack) jump(thread.registers);
    start(thread);
}

// Runs a warp up to the next barrier of the block. False if only some of its lanes wait for the warp.
inline bool run_warp(unsigned warp, bool reversed) {
    for (;;) {
        int waiting = 0;
        for (unsigned turn = 0; turn < WARP; turn++) {
            threadIdx = {reversed ? WARP - 1 - turn : turn, warp, 0};
            Thread& thread = all[warp * WARP + threadIdx.x];
            if (thread.state != State::DONE) resume(thread);
            waiting += thread.state == State::WAITS_FOR_WARP;
        }
        if (waiting < WARP) return waiting == 0;
    }
}

// False if a warp diverged at a shuffle. As on a GPU, a barrier does not wait for threads that have returned.
inline bool run_block(const std::function<void()>& kernel, bool reversed) {
    const unsigned warps = blockDim.y;
    body = &kernel;
    for (unsigned i = 0; i < warps * WARP; i++) all[i].state = State::READY, all[i].shuffles = 0;
    for (bool is_done = false; !is_done;) {
        for (unsigned turn = 0; turn < warps; turn++) {
            if (!run_warp(reversed ? warps - 1 - turn : turn, reversed)) return false;
        }
        is_done = true;
        for (unsigned i = 0; i < warps * WARP; i++) is_done &= all[i].state == State::DONE;
    }
    return true;
}

}  // namespace threads
