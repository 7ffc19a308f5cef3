// The object behind `@tg.jit` and behind every op.
#pragma once

#include <unordered_map>

#include "parameters.h"
#include "trees.h"

namespace tegula::python {

class Function {
 public:
  /// Gets the value of each parameter, with stand-ins for the arrays.
  using NativeBody = std::function<nb::object(std::span<const nb::object>)>;

  /// Without a `native` body, the function is the Python object's `__wrapped__`. Keeping it there
  /// lets the garbage collector see it.
  Function(std::string name, Parameters parameters, std::optional<bool> dynamic,
           NativeBody native = {}, bool is_differentiable = false)
      : name_(std::move(name)),
        parameters_(std::move(parameters)),
        dynamic_(dynamic),
        native_(std::move(native)),
        is_differentiable_(is_differentiable) {}

 private:
  friend class Call;

  struct Specialization {
    Key key;
    std::shared_ptr<Dispatcher> dispatcher;
  };

  std::string name_;
  Parameters parameters_;
  std::optional<bool> dynamic_;
  NativeBody native_;
  /// A call on tensors that need gradients goes to `tegula.torch`.
  bool is_differentiable_;
  /// By the hash of the key. Python's lock guards it.
  std::unordered_multimap<size_t, Specialization> specializations_;
  /// Of each argument of the call that was traced last.
  std::vector<Key> last_traced_;
};

}  // namespace tegula::python
