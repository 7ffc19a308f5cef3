// Stacks, and switching between them on one host thread.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#ifdef __x86_64__
extern "C" void tegula_simt_switch(void** from, void* to);
#else
#include <ucontext.h>
#endif

namespace tegula::shim {

inline constexpr size_t kStackBytes = 512 << 10;
inline constexpr size_t kStackGuardBytes = 64 << 10;

[[noreturn]] inline void die(const char* message) {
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

}  // namespace tegula::shim
