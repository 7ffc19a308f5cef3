// State that all threads share. It cannot be a plain static, whose destructor runs while exit
// handlers and other threads may still call Tegula; nor can it be left on the heap, where a plugin
// would leave a copy each time that it is unloaded.
#pragma once

#include <mutex>

namespace tegula {

class LastingBase {
 public:
  /// For waiting on a condition.
  std::unique_lock<std::mutex>& lock() { return lock_; }

  /// Frees each state that is not needed.
  static void release_all();

 protected:
  struct Holder {
    virtual ~Holder() = default;
    virtual bool is_needed() const = 0;

    Holder** home = nullptr;
    Holder* next = nullptr;
  };

  LastingBase();
  static void enlist(Holder* holder, Holder*& home);

 private:
  static inline Holder* first_ = nullptr;

  std::unique_lock<std::mutex> lock_;
};

/// The process's one `State`, locked while this lives. All states share the lock, which `fork`
/// waits for, so hold only one at a time, and neither load nor unload a library meanwhile.
///
/// A state is made on first use. It is freed after the static destructors of the program or plugin
/// that Tegula is linked into, and made again if a call comes later still. One that must not be
/// forgotten says so with `bool is_needed() const`.
template <typename State>
class Lasting : public LastingBase {
 public:
  State* operator->() const {
    static Holder* holder = nullptr;
    if (holder == nullptr) enlist(new Held, holder);
    return &static_cast<Held*>(holder)->state;
  }

 private:
  struct Held final : Holder {
    State state;

    bool is_needed() const override {
      if constexpr (requires { state.is_needed(); }) return state.is_needed();
      return false;
    }
  };
};

/// For `[[gnu::destructor]]`: after every static destructor and exit handler of the same file.
inline constexpr int kLastDestructor = 101;

}  // namespace tegula
