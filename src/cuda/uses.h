// Questions about what a kernel's body touches, and where.
#pragma once

#include <map>
#include <set>

#include "ir/program.h"

namespace tegula::cuda {

struct Use {
  /// The Sweep that holds the access, or the access itself if a Bind or a Print takes it.
  const ir::Node* step;
  const ir::Node* access;
  /// The Loops and Whens around the step, outermost first.
  ir::Block regions;

  /// Whether this comes within all of the regions that `other` does.
  bool is_within_scope_of(const Use& other) const;
};

/// By Local buffer, its accesses in program order.
using Uses = std::map<int, std::vector<Use>>;
Uses local_uses(const ir::Program& program, const ir::Block& body);

/// Whether `e` depends on a symbol that a Loop or a Bind in `block` defines, at any depth.
bool varies_within(const ir::Block& block, const ir::Expr& e);

/// Whether anything in `block` may write to `buffer`.
bool is_written_in(const ir::Program& program, const ir::Block& block, int buffer);

/// All that a node itself computes from symbols and coordinates.
std::vector<ir::Expr> expressions_of(const ir::Node& node);

/// The buffers that the Matmuls in `body` take as their two factors.
std::set<int> staged_buffers(const ir::Block& body);

/// Whether each point of an access lies within its buffer, even where its conditions fail.
bool stays_inside(const ir::Program& program, const ir::Node& access);

/// An access whose offset is linear in the coordinates.
struct Strided {
  ir::Expr start;
  /// For each dim of the access; 0 if its extent is 1.
  std::vector<ir::Expr> strides;
};
std::optional<Strided> as_strided(const ir::Program& program, const ir::Node& access);

}  // namespace tegula::cuda
