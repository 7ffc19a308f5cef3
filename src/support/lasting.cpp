#include "support/lasting.h"

#include "support/fork.h"

namespace tegula {
namespace {

std::mutex mutex;
[[maybe_unused]] const bool fork_safe = hold_across_fork<mutex>();

[[gnu::destructor(kLastDestructor)]] void release_lasting_state() { LastingBase::release_all(); }

}  // namespace

LastingBase::LastingBase() : lock_(mutex) {}

void LastingBase::enlist(Holder* holder, Holder*& home) {
  holder->home = &home;
  holder->next = first_;
  first_ = home = holder;
}

/// Freeing one state may use another, or end the need for it, so each search starts afresh.
void LastingBase::release_all() {
  while (true) {
    std::unique_lock lock(mutex);
    Holder** link = &first_;
    while (*link != nullptr && (*link)->is_needed()) link = &(*link)->next;
    Holder* const holder = *link;
    if (holder == nullptr) return;
    *link = holder->next;
    *holder->home = nullptr;
    lock.unlock();
    delete holder;
  }
}

}  // namespace tegula
