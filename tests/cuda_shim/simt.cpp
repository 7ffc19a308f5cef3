// Runs a grid on one host thread: block after block, with a fiber for each GPU thread.
//
// The schedule is the least forgiving one that a GPU allows. Each warp runs alone as far as it can,
// and the order of warps and lanes flips from block to block and from launch to launch, so a read
// that no barrier orders after its write sees garbage in one direction or the other.
#include "simt.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "fibers.h"

namespace {

using std::to_string;
using namespace tegula::shim;

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;
constexpr int64_t kMaxBlocks = 0x7fffffff;
constexpr int kCopyBytes = 16;
constexpr int64_t kMaxSharedBytes = 48 << 10;
constexpr int64_t kSharedAlignment = 16;
/// Watched on each side of a shared array.
constexpr int64_t kSharedMarginBytes = 256;
/// Huge as an integer or a float, so it spoils a sum or a maximum; a NaN could pass for a result.
constexpr char kGarbage = 0x7b;

class SharedArray {
 public:
  SharedArray(const void* declaration, int64_t bytes)
      : declaration_(declaration), storage_(bytes + 2 * kSharedMarginBytes, kGarbage) {}

  const void* declaration() const { return declaration_; }
  char* data() { return storage_.data() + kSharedMarginBytes; }
  bool holds(const void* address, int bytes) const {
    const char* const start = static_cast<const char*>(address);
    return start >= storage_.data() + kSharedMarginBytes &&
           start + bytes <= storage_.data() + storage_.size() - kSharedMarginBytes;
  }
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

enum class State { New, AtBarrier, AtShuffle, AtWarpOperation, Exited };

struct AsyncCopy {
  void* to;
  std::array<char, kCopyBytes> bytes;
  int64_t group;
};

struct Thread {
  Context context;
  char* stack = nullptr;
  State state = State::New;
  /// A barrier's line, a shuffle's distance or an operation. Threads that meet must agree on it.
  intptr_t meeting = 0;
  uint32_t sent = 0, received = 0;
  std::vector<AsyncCopy> copies;
  int64_t groups = 0;
};

std::string describe(const Thread& thread) {
  switch (thread.state) {
    case State::AtBarrier: return "waits at the barrier on line " + to_string(thread.meeting);
    case State::AtShuffle: return "waits at a shuffle of distance " + to_string(thread.meeting);
    case State::AtWarpOperation: return "waits at an instruction for the whole warp";
    default: return "has exited";
  }
}

class Grid;
thread_local Grid* running_grid = nullptr;

class Grid {
 public:
  const char* launch(void (*kernel)(const void*), const void* words, int64_t blocks, int threads,
                     int64_t dynamic_bytes) {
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
    dynamic_bytes_ = dynamic_bytes;
    if (dynamic_bytes > 0) shared_.emplace_back(this, dynamic_bytes);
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

  void wait(State state, intptr_t meeting) {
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

  void meet_warp(TegulaWarpOperation operation, void* operands) {
    operands_[current_ % kWarpSize] = operands;
    wait(State::AtWarpOperation, reinterpret_cast<intptr_t>(operation));
  }

  void require_shared(const void* address, int bytes) {
    tegula::simt::ptx::require_alignment(address, bytes);
    if (is_shared(address, bytes)) return;
    fail_thread("gave an address outside shared memory to an instruction that needs one inside");
    abandon();
  }

  /// A GPU may write at any time from now to the wait, so the old bytes go at once, and the new
  /// ones come as late as they can.
  void copy_async(void* to, const void* from, int bytes) {
    require_shared(to, kCopyBytes);
    tegula::simt::ptx::require_alignment(from, kCopyBytes);
    if (bytes < 0 || bytes > kCopyBytes || is_shared(from, 1)) {
      fail_thread("started a copy that is not of up to 16 bytes of global memory");
      abandon();
    }
    Thread& thread = threads_[current_];
    std::memcpy(thread.copies.emplace_back(AsyncCopy{to, {}, thread.groups}).bytes.data(), from,
                bytes);
    std::memset(to, kGarbage, kCopyBytes);
  }

  void commit_copies() { ++threads_[current_].groups; }

  void wait_for_copies(int pending) {
    Thread& thread = threads_[current_];
    std::erase_if(thread.copies, [&](const AsyncCopy& copy) {
      if (copy.group >= thread.groups - pending) return false;
      std::memcpy(copy.to, copy.bytes.data(), kCopyBytes);
      return true;
    });
  }

  char* dynamic_shared(int64_t bytes) {
    if (bytes < 1 || bytes > dynamic_bytes_) {
      fail_thread("needs " + to_string(bytes) + " bytes of dynamic shared memory, but the launch " +
                  "gave " + to_string(dynamic_bytes_));
      abandon();
    }
    return shared_.front().data();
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
    if (!grid.threads_[grid.current_].copies.empty())
      grid.fail_thread("exited without waiting for a copy");
    grid.abandon();
  }

  void fail(const std::string& what) { error_ = "in block " + to_string(block_) + ", " + what; }

  bool is_shared(const void* address, int bytes) const {
    return std::ranges::any_of(
        shared_, [&](const SharedArray& array) { return array.holds(address, bytes); });
  }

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
      if (warp->state == State::AtBarrier || warp->state == State::Exited) return true;
      if (lanes < kWarpSize) {
        fail("a warp of only " + to_string(lanes) + " threads reached a full-warp instruction");
        return false;
      }
      if (warp->state == State::AtWarpOperation) {
        reinterpret_cast<TegulaWarpOperation>(warp->meeting)(operands_.data());
        continue;
      }
      for (int lane = 0; lane < lanes; ++lane)
        warp[lane].received = warp[lane ^ warp->meeting].sent;
    }
  }

  void resume(int index) {
    Thread& thread = threads_[index];
    if (thread.state == State::New) {
      thread.stack = stacks_.take();
      thread.copies.clear();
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
  int64_t launches_ = 0, block_count_ = 0, block_ = 0, shared_bytes_ = 0, dynamic_bytes_ = 0;
  int thread_count_ = 0, current_ = 0;
  bool reversed_ = false;
  std::string error_;
  Context scheduler_;
  StackPool stacks_;
  std::vector<SharedArray> shared_;
  std::array<Thread, kMaxThreads> threads_;
  std::array<void*, kWarpSize> operands_ = {};
};

Grid& grid() {
  if (running_grid == nullptr) die("a GPU-only call or a misaligned access outside a launch");
  return *running_grid;
}

}  // namespace

const char* tegula_simt_launch(void (*kernel)(const void*), const void* words, int64_t blocks,
                               int threads, int64_t dynamic_shared_bytes) {
  thread_local const auto own_grid = std::make_unique<Grid>();
  return own_grid->launch(kernel, words, blocks, threads, dynamic_shared_bytes);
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

char* tegula_simt_dynamic_shared(int64_t bytes) { return grid().dynamic_shared(bytes); }
void tegula_simt_require_shared(const void* address, int bytes) {
  grid().require_shared(address, bytes);
}

void tegula_simt_meet_warp(TegulaWarpOperation operation, void* operands) {
  grid().meet_warp(operation, operands);
}

void tegula_simt_copy_async(void* to, const void* from, int bytes) {
  grid().copy_async(to, from, bytes);
}
void tegula_simt_commit_copies() { grid().commit_copies(); }
void tegula_simt_wait_for_copies(int pending) { grid().wait_for_copies(pending); }

void tegula_simt_misaligned(const void* address, int bytes) {
  grid().fail_thread("made a misaligned access of " + to_string(bytes) + " bytes, " +
                     to_string(reinterpret_cast<uintptr_t>(address) % bytes) + " past a boundary");
  grid().abandon();
}
