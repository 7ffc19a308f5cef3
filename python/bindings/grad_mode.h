// PyTorch's grad mode, as a trace sees it. Nothing here imports PyTorch.
#pragma once

#include "python.h"

namespace tegula::python {

bool is_grad_mode_off();

/// Says whether the mode has been turned off since now. Empty if it cannot be.
std::function<bool()> no_grad_test();

/// Turns the mode on while it lives, so that a `no_grad` in a differentiated function shows.
class GradMode {
 public:
  GradMode();
  ~GradMode();
  GradMode(const GradMode&) = delete;
  GradMode& operator=(const GradMode&) = delete;

  /// Whether one of these, and not the user, has turned it on.
  static bool is_forced();

 private:
  bool was_off_ = is_grad_mode_off();
};

}  // namespace tegula::python
