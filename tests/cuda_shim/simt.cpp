// Runs a grid on one host thread: block after block, with a fiber for each GPU thread.
//
// The schedule is the least forgiving one that a GPU allows. Each warp runs alone as far as it can,
// and the order of warps and lanes flips from block to block and from launch to launch, so a read
// that no barrier orders after its write sees garbage in one direction or the other.
#include "simt.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#ifdef __x86_64__
// swapcontext makes a system call for the signal mask, which would dominate a test run.
extern "C" void tegula_simt_switch(void** from, void* to);
asm(R"(
  .pushsection .text
  .globl tegula_simt_switch
  .hidden tegula_simt_switch
  .type tegula_simt_switch, @function
tegula_simt_switch:
  .irp saved, rbp, rbx, r12, r13, r14, r15
  push %\saved
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp saved, r15, r14, r13, r12, rbx, rbp
  pop %\saved
  .endr
  ret
  .size tegula_simt_switch, . - tegula_simt_switch
  .popsection
)");
#else
#include <ucontext.h>
#endif

namespace {

using std::to_string;

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr int64_t kMaxBlocks = 0x7fffffff;
constexpr int64_t kMaxSharedBytes = 48 << 10;
constexpr int64_t kSharedAlignment = 16;
/// Watched on each side of a shared array.
constexpr int64_t kSharedMarginBytes = 256;
/// Huge as an integer or a float, so it spoils a sum or a maximum; a NaN could pass for a result.
constexpr char kGarbage = 0x7b;
constexpr size_t kStackBytes = 512 << 10;
constexpr size_t kStackGuardBytes = 64 << 10;

[[noreturn]] void die(const char* message) {
  std::fprintf(stderr, "SIMT shim: %s\n", message);
  std::abort();
}

#ifdef __x86_64__
class Context {
 public:
  void prepare(void (*entry)(), char* stack, size_t bytes) {
    // Six registers, where to resume, and a null return address that ends backtraces.
    void** const frame = reinterpret_cast<void**>(stack + bytes) - 8;
    std::fill_n(frame, 8, nullptr);
    frame[6] = reinterpret_cast<void*>(entry);
    stack_pointer_ = static_cast<void*>(frame);
  }
  void switch_to(Context& other) { tegula_simt_switch(&stack_pointer_, other.stack_pointer_); }

 private:
  void* stack_pointer_ = nullptr;
};
#else
class Context {
 public:
  void prepare(void (*entry)(), char* stack, size_t bytes) {
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = bytes;
    context_.uc_link = nullptr;
    makecontext(&context_, entry, 0);
  }
  void switch_to(Context& other) { swapcontext(&context_, &other.context_); }

 private:
  ucontext_t context_;
};
#endif

/// The last stack returned is the next taken, so threads that never wait all share a warm one.
class StackPool {
 public:
  ~StackPool() {
    for (char* stack : all_) munmap(stack - kStackGuardBytes, kStackGuardBytes + kStackBytes);
  }

  char* take() {
    if (free_.empty()) return allocate();
    char* const stack = free_.back();
    free_.pop_back();
    return stack;
  }
  void give_back(char* stack) { free_.push_back(stack); }
  void reclaim_all() { free_ = all_; }

 private:
  char* allocate() {
    void* const pages = mmap(nullptr, kStackGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages, kStackGuardBytes, PROT_NONE) != 0) {
      die("no memory for a thread's stack");
    }
    return all_.emplace_back(static_cast<char*>(pages) + kStackGuardBytes);
  }

  std::vector<char*> all_, free_;
};

class SharedArray {
 public:
  SharedArray(const void* declaration, int64_t bytes)
      : declaration_(declaration), storage_(bytes + 2 * kSharedMarginBytes, kGarbage) {}

  const void* declaration() const { return declaration_; }
  char* data() { return storage_.data() + kSharedMarginBytes; }
  void fill_with_garbage() { std::memset(storage_.data(), kGarbage, storage_.size()); }
  bool was_overrun() const {
    const auto is_written = [](char byte) { return byte != kGarbage; };
    return std::any_of(storage_.begin(), storage_.begin() + kSharedMarginBytes, is_written) ||
           std::any_of(storage_.end() - kSharedMarginBytes, storage_.end(), is_written);
  }

 private:
  static_assert(__STDCPP_DEFAULT_NEW_ALIGNMENT__ >= kSharedAlignment);

  const void* declaration_;
  std::vector<char> storage_;
};

enum class State { New, AtBarrier, AtShuffle, Exited };

struct Thread {
  Context context;
  char* stack = nullptr;
  State state = State::New;
  /// A barrier's line or a shuffle's distance. Threads that meet must agree on it.
  int meeting = 0;
  uint32_t sent = 0, received = 0;
};

std::string describe(const Thread& thread) {
  switch (thread.state) {
    case State::AtBarrier: return "waits at the barrier on line " + to_string(thread.meeting);
    case State::AtShuffle: return "waits at a shuffle of distance " + to_string(thread.meeting);
    default: return "has exited";
  }
}

class Grid;
thread_local Grid* running_grid = nullptr;

class Grid {
 public:
  const char* launch(void (*kernel)(const void*), const void* words, int64_t blocks, int threads) {
    if (blocks < 1 || blocks > kMaxBlocks || threads < 1 || threads > kMaxThreads) {
      error_ = "cannot launch " + to_string(blocks) + " blocks of " + to_string(threads);
      return error_.append(" threads").c_str();
    }
    kernel_ = kernel;
    words_ = words;
    block_count_ = blocks;
    thread_count_ = threads;
    error_.clear();
    shared_.clear();
    shared_bytes_ = 0;
    running_grid = this;
    for (block_ = 0; block_ < blocks && error_.empty(); ++block_) {
      reversed_ = (launches_ + block_) % 2 != 0;
      run_block();
    }
    running_grid = nullptr;
    ++launches_;
    if (error_.empty()) return nullptr;
    stacks_.reclaim_all();
    return error_.c_str();
  }

  // The rest of the public part is called on a fiber.

  int thread_index() const { return current_; }
  int64_t block_index() const { return block_; }
  int64_t block_count() const { return block_count_; }

  void wait(State state, int meeting) {
    Thread& thread = threads_[current_];
    thread.state = state;
    thread.meeting = meeting;
    thread.context.switch_to(scheduler_);
  }

  uint32_t shuffle_xor(uint32_t value, int distance) {
    if (distance < 0 || distance >= kWarpSize) {
      fail_thread("shuffles over a distance of " + to_string(distance));
      abandon();
    }
    Thread& thread = threads_[current_];
    thread.sent = value;
    wait(State::AtShuffle, distance);
    return thread.received;
  }

  char* shared(const void* declaration, int64_t bytes) {
    for (SharedArray& array : shared_) {
      if (array.declaration() == declaration) return array.data();
    }
    shared_bytes_ += (bytes + kSharedAlignment - 1) / kSharedAlignment * kSharedAlignment;
    if (bytes < 1 || shared_bytes_ > kMaxSharedBytes) {
      fail_thread("declares " + to_string(bytes) + " bytes of shared memory; an array needs at " +
                  "least 1, and a block has " + to_string(kMaxSharedBytes) + " in all");
      abandon();
    }
    return shared_.emplace_back(declaration, bytes).data();
  }

  void fail_thread(const std::string& what) { fail("thread " + to_string(current_) + " " + what); }

  /// Leaves the fiber for good. Nothing on its stack is destroyed.
  void abandon() { wait(State::Exited, 0); }

 private:
  static void run_thread() {
    Grid& grid = *running_grid;
    grid.kernel_(grid.words_);
    grid.abandon();
  }

  void fail(const std::string& what) { error_ = "in block " + to_string(block_) + ", " + what; }

  int in_order(int step, int count) const { return reversed_ ? count - 1 - step : step; }

  void run_block() {
    for (SharedArray& array : shared_) array.fill_with_garbage();
    for (int index = 0; index < thread_count_; ++index) threads_[index].state = State::New;
    const int warps = (thread_count_ + kWarpSize - 1) / kWarpSize;
    do {
      for (int step = 0; step < warps; ++step) {
        if (!run_warp(in_order(step, warps) * kWarpSize)) return;
      }
      if (!have_met(0, thread_count_)) return;
    } while (threads_[0].state == State::AtBarrier);
    for (const SharedArray& array : shared_) {
      if (array.was_overrun()) fail("a thread wrote outside a shared array");
    }
  }

  /// Runs a warp to its next barrier or its end. False after an error.
  bool run_warp(int first) {
    const int lanes = std::min(kWarpSize, thread_count_ - first);
    Thread* const warp = &threads_[first];
    while (true) {
      for (int step = 0; step < lanes; ++step) {
        resume(first + in_order(step, lanes));
        if (!error_.empty()) return false;
      }
      if (!have_met(first, lanes)) return false;
      if (warp->state != State::AtShuffle) return true;
      if (lanes < kWarpSize) {
        fail("a warp of only " + to_string(lanes) + " threads reached a full-warp shuffle");
        return false;
      }
      for (int lane = 0; lane < lanes; ++lane)
        warp[lane].received = warp[lane ^ warp->meeting].sent;
    }
  }

  void resume(int index) {
    Thread& thread = threads_[index];
    if (thread.state == State::New) {
      thread.stack = stacks_.take();
      // Staggered, or the tops of all the stacks would compete for the same cache sets.
      thread.context.prepare(run_thread, thread.stack, kStackBytes - index % kWarpSize * 384);
    }
    current_ = index;
    scheduler_.switch_to(thread.context);
    if (thread.state == State::Exited) stacks_.give_back(thread.stack);
  }

  /// Whether these threads all stopped at the same place. It is an error if not.
  bool have_met(int first, int count) {
    const Thread& leader = threads_[first];
    for (int index = first + 1; index < first + count; ++index) {
      const Thread& other = threads_[index];
      if (other.state == leader.state && other.meeting == leader.meeting) continue;
      fail("thread " + to_string(first) + " " + describe(leader) + ", but thread " +
           to_string(index) + " " + describe(other));
      return false;
    }
    return true;
  }

  void (*kernel_)(const void*) = nullptr;
  const void* words_ = nullptr;
  int64_t launches_ = 0, block_count_ = 0, block_ = 0, shared_bytes_ = 0;
  int thread_count_ = 0, current_ = 0;
  bool reversed_ = false;
  std::string error_;
  Context scheduler_;
  StackPool stacks_;
  std::vector<SharedArray> shared_;
  std::array<Thread, kMaxThreads> threads_;
};

Grid& grid() {
  if (running_grid == nullptr) die("a GPU-only call or a misaligned access outside a launch");
  return *running_grid;
}

}  // namespace

const char* tegula_simt_launch(void (*kernel)(const void*), const void* words, int64_t blocks,
                               int threads) {
  thread_local const auto own_grid = std::make_unique<Grid>();
  return own_grid->launch(kernel, words, blocks, threads);
}

int tegula_simt_thread_index() { return grid().thread_index(); }
int64_t tegula_simt_block_index() { return grid().block_index(); }
int64_t tegula_simt_block_count() { return grid().block_count(); }
void tegula_simt_barrier(int line) { grid().wait(State::AtBarrier, line); }

uint32_t tegula_simt_shuffle_xor(uint32_t value, int distance) {
  return grid().shuffle_xor(value, distance);
}

char* tegula_simt_shared(const void* declaration, int64_t bytes) {
  return grid().shared(declaration, bytes);
}

void tegula_simt_misaligned(const void* address, int bytes) {
  grid().fail_thread("made a misaligned access of " + to_string(bytes) + " bytes, " +
                     to_string(reinterpret_cast<uintptr_t>(address) % bytes) + " past a boundary");
  grid().abandon();
}
