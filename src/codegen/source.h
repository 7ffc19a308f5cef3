// The parts of printing a kernel that all C-like targets share.
#pragma once

#include <map>

#include "codegen/backend.h"
#include "support/text.h"

namespace tegula::codegen {

/// Indented lines.
class Source {
 public:
  explicit Source(int depth = 0) : depth_(depth) {}

  template <typename... Parts>
  void line(const Parts&... parts) {
    text_.append(2 * static_cast<size_t>(depth_), ' ');
    text_ += text(parts..., "\n");
  }

  /// `head {`, what `body` prints, and `}`.
  void block(const std::string& head, const std::function<void()>& body) {
    line(head, head.empty() ? "{" : " {");
    ++depth_;
    body();
    --depth_;
    line("}");
  }

  const std::string& str() const { return text_; }

 private:
  std::string text_;
  int depth_;
};

/// Numbers a kernel's buffers, parameters, counters and checks in the order of their first use, and
/// records them in its KernelCode. Kernels that do the same thing thus get the same source, and
/// nothing that a user wrote reaches it.
class Names {
 public:
  explicit Names(KernelCode& code) : code_(code) {}

  std::string buffer(int id);
  /// Axis k is `jk`, unless `axis_names` says otherwise.
  std::string expr(const ir::Expr& e, const std::map<int, std::string>& axis_names = {});
  int status_of(const ir::Node& check);

 private:
  KernelCode& code_;
  std::vector<int> counters_;
};

}  // namespace tegula::codegen
