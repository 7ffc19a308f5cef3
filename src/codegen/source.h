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
  void block(const std::string& head, const std::function<void()>& body,
             std::string_view after = "") {
    line(head, head.empty() ? "{" : " {");
    ++depth_;
    body();
    --depth_;
    line("}", after);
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
  size_t record_of(const ir::Node& print);
  std::string log();

 private:
  KernelCode& code_;
  std::vector<int> counters_;
  std::vector<const ir::Node*> checks_;
  std::vector<const ir::Node*> prints_;
};

/// The state and the steps that every emitter needs for one kernel.
class KernelWriter {
 public:
  KernelWriter(const ir::Program& kernel_program, const ir::Node& kernel, KernelCode& code);

  std::string print(const ir::Expr& e) { return names.expr(e); }
  std::string pointer(int buffer) {
    return locals.contains(buffer) ? locals.at(buffer) : names.buffer(buffer);
  }
  ir::Expr offset_of(const ir::Node& access) const {
    return dot(access.map.index, program.buffers[access.buffer].strides);
  }

  /// A loop of `counter` over [0, extent), or just `body` if the counter is a constant.
  void count_up(const ir::Expr& counter, const ir::Expr& extent, const std::function<void()>& body);
  /// Defines `variables` as the coordinates of `position` in `shape`, the last varying fastest.
  void unflatten(const std::string& position, std::span<const ir::Expr> variables,
                 const ir::Shape& shape);
  /// Names a Local buffer, which lies at `address`.
  void declare_local(int buffer, const std::string& address);

  /// Defines the symbol of a Bind.
  void bind(const ir::Node& bind, const std::string& value);

  /// Calls the prelude for a Sweep that is a Scan or a Sort. `parameters` end its template's list.
  void run_row_routine(const ir::Node& sweep, const std::vector<std::string>& parameters);
  /// The two values that the message of a Check or a Require may show, as arguments.
  std::string fault_values(const ir::Node& check, const std::string& culprit);

  /// The pointer type of a buffer: const unless the kernel writes it.
  std::string pointer_type(int buffer) const;

  const ir::Program& program;
  const ir::Node& parallel;
  Names names;
  Source out{1};
  std::map<int, std::string> locals;
};

/// A condition on the sizes alone, under which `offset` is a multiple of `count` whenever the
/// `coordinate` in it is.
ir::Expr alignment_condition(const ir::Expr& offset, const ir::Expr& coordinate, int count);

}  // namespace tegula::codegen
