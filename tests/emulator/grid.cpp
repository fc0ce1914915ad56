#include "emulator/grid.h"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <memory>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "emulator/controls.h"

namespace gk::emulator {
namespace {

constexpr int kWarp = 32;
constexpr size_t kStackBytes = size_t{256} * 1024;

using Registers = std::array<void*, 5>;

// swapcontext makes a system call each time, and a reduction switches hundreds of times a row.
[[gnu::noinline]] void jump(Registers& to) { __builtin_longjmp(to.data(), 1); }

void saveAndJump(Registers& from, Registers& to) {
  if (__builtin_setjmp(from.data()) == 0) jump(to);
}

void saveAndEnter(Registers& from, const ucontext_t& to) {
  if (__builtin_setjmp(from.data()) == 0) setcontext(&to);
}

// A caller that could see into those two would count on registers that other fibers use.
auto* const volatile transfer = saveAndJump;
auto* const volatile enter = saveAndEnter;

enum class State { Ready, AtShuffle, AtBarrier, Done };

struct Fiber {
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  Registers registers{};
  State state = State::Done;
  unsigned word = 0;
  int source = 0;
};

class Grid {
 public:
  CUresult run(const Entry& entry, const void* arguments, int blocks, int threads,
               int sharedBytes) {
    entry_ = &entry;
    arguments_ = arguments;
    result_ = CUDA_SUCCESS;
    while (std::ssize(fibers_) < threads) start(fibers_.emplace_back());
    for (const int block : turns(blocks)) {
      block_ = block;
      // Of the exact size, for AddressSanitizer, and full of NaNs.
      shared_ = std::vector<char>(sharedBytes, '\xff');
      runBlock(threads / kWarp);
    }
    return result_;
  }

  static Grid& current() {
    thread_local Grid grid;
    return grid;
  }

 private:
  static void serve() {
    Grid& grid = current();
    for (;;) {
      grid.pause(State::Done);
      grid.entry_->run(&kServices, grid.arguments_);
    }
  }

  // Runs a new fiber up to its first pause.
  void start(Fiber& fiber) {
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = kStackBytes};
    makecontext(&context, serve, 0);
    thread_ = static_cast<int>(fibers_.size()) - 1;
    enter(scheduler_, context);
  }

  void pause(State state) {
    Fiber& fiber = fibers_[thread_];
    fiber.state = state;
    transfer(fiber.registers, scheduler_);
  }

  std::vector<int> turns(int count) {
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    if (controls().order == Order::Backward) std::ranges::reverse(order);
    if (controls().order == Order::Shuffled) std::ranges::shuffle(order, random_);
    return order;
  }

  // A GPU hangs, or worse, unless all threads meet the same barriers and shuffles.
  void expectSame(State a, State b) {
    if (a != b) result_ = CUDA_ERROR_LAUNCH_TIMEOUT;
  }

  void runBlock(int warps) {
    for (int thread = 0; thread < warps * kWarp; ++thread) fibers_[thread].state = State::Ready;
    lanes_ = turns(kWarp);
    for (bool waiting = true; waiting;) {
      for (const int warp : turns(warps)) runWarp(warp * kWarp);
      waiting = false;
      for (int thread = 0; thread < warps * kWarp; ++thread) {
        expectSame(fibers_[thread].state, fibers_[0].state);
        waiting = waiting || fibers_[thread].state != State::Done;
      }
    }
  }

  void runWarp(int first) {
    for (bool shuffling = true; shuffling;) {
      for (const int lane : lanes_) {
        thread_ = first + lane;
        if (fibers_[thread_].state != State::Done) transfer(scheduler_, fibers_[thread_].registers);
      }
      std::array<unsigned, kWarp> words{};
      for (int lane = 0; lane < kWarp; ++lane) {
        expectSame(fibers_[first + lane].state, fibers_[first].state);
        words[lane] = fibers_[first + lane].word;
      }
      for (int lane = 0; lane < kWarp; ++lane)
        fibers_[first + lane].word = words[fibers_[first + lane].source % kWarp];
      shuffling = fibers_[first].state == State::AtShuffle;
    }
  }

  static unsigned shuffle(unsigned word, int source) {
    Grid& grid = current();
    Fiber& fiber = grid.fibers_[grid.thread_];
    fiber.word = word;
    fiber.source = source;
    grid.pause(State::AtShuffle);
    return fiber.word;
  }

  static const Services kServices;

  std::deque<Fiber> fibers_;
  Registers scheduler_{};
  std::minstd_rand random_;
  std::vector<int> lanes_;
  std::vector<char> shared_;
  const Entry* entry_ = nullptr;
  const void* arguments_ = nullptr;
  int block_ = 0, thread_ = 0;
  CUresult result_ = CUDA_SUCCESS;
};

const Services Grid::kServices{
    .thread = [] { return current().thread_; },
    .block = [] { return current().block_; },
    .sharedMemory = [] { return current().shared_.data(); },
    .syncBlock = [] { current().pause(State::AtBarrier); },
    .shuffle = shuffle,
    .failAssertion =
        [](const char* message) {
          if (std::exchange(current().result_, CUDA_ERROR_ASSERT) != CUDA_ERROR_ASSERT)
            std::fprintf(stderr, "Assertion `%s` failed.\n", message);
        },
    .failAlignment = [] { current().result_ = CUDA_ERROR_MISALIGNED_ADDRESS; },
};

}  // namespace

CUresult runGrid(const Entry& entry, const void* arguments, int blocks, int threads,
                 int sharedBytes) {
  return Grid::current().run(entry, arguments, blocks, threads, sharedBytes);
}

}  // namespace gk::emulator
