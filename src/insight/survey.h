#pragma once

#include <string>
#include <vector>

namespace tegula {

struct Finding {
  std::string subject;
  bool is_usable;
  /// What was found, or else why it cannot be used and what to do.
  std::string detail;
};

/// Looks for all that Tegula uses at run time. It compiles nothing.
std::vector<Finding> survey_machine();

}  // namespace tegula
