// Keeps a running result, such as `acc = acc + tile`, from losing data at a ragged tile.
//
// Where valid extents differ an op keeps the smallest box. That is right for a tile beside its bias
// or its shifted neighbour, but drops what earlier tiles added if the operands hold successive
// tiles. Such a cut is an error, unless it cannot show: the result only goes back into the operand,
// or into a window that ends where it does.
#pragma once

#include <unordered_map>

#include "ir/program.h"

namespace tegula {

class RunningResults {
 public:
  /// An operand of the current op, whose dims line up with the last of the result's.
  struct Part {
    ir::Value whole;
    /// What the op uses of it.
    ir::Value kept;
    /// With its padding.
    ir::Shape shape;
    /// To its storage, or null.
    const ir::Node* last_write;
  };

  void note_operand(const Part& part);
  /// `room` is the valid box of the destination.
  void note_write(const ir::Node* write, const ir::Shape& room);

  /// By each effect that would show a loss, the checks that must come before it.
  using Checks = std::unordered_multimap<const ir::Node*, ir::Node>;
  /// Rejects a loss that is sure.
  Checks checks_for(const ir::Block& block) const;
  /// `program` with its checks.
  ir::Program checked(const ir::Program& program) const;

 private:
  struct Loss {
    ir::Expr happens;
    /// The buffer that holds the operand, or -1.
    int home;
    std::shared_ptr<const ir::Origin> origin;
  };

  void compare(const Part& cut, const Part& other);
  void add_checks(const ir::Block& block, Checks& checks) const;

  /// The current op, and its operands so far.
  std::shared_ptr<const ir::Origin> op_;
  std::vector<Part> parts_;
  /// By the kept value.
  std::unordered_multimap<ir::Value, Loss> losses_;
  std::unordered_map<const ir::Node*, ir::Shape> rooms_;
};

}  // namespace tegula
