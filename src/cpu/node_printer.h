// Prints the nodes of a Sweep for one vector.
#pragma once

#include <unordered_map>

#include "cpu/sweep_body.h"
#include "cpu/sweep_emitter.h"
#include "cpu/vector_access.h"

namespace tegula::cpu {

class NodePrinter {
 public:
  NodePrinter(Context& context, const ir::Node& sweep);

  /// `nodes` are some of those of `body`.
  void print(const ir::Block& nodes, const SweepBody& body, const VectorAccess& access);
  /// Prints what is the same for all vectors of `body`, but not for all those of `whole`.
  void print_newly_fixed(const SweepBody& body, const SweepBody& whole, const VectorAccess& access);
  /// Prints a Store or an Atomic of `value`.
  void store(const ir::Node& node, const SweepBody& body, const VectorAccess& access,
             const std::string& value);
  /// If `body` only copies a row: an `if` that does so in whole registers, or by memcpy, where it
  /// can.
  std::optional<std::string> copy_of_row(const SweepBody& body, const VectorAccess& access);
  std::string name(ir::Value value);
  std::string type_of(const ir::Node& node) const;

 private:
  DType seen_as(const ir::Node& node) const;
  bool is_of_stencil(const ir::Node& node);
  std::string pointer_for(const ir::Node& access);
  /// Gives the name of an array that holds the lanes of `index`.
  std::string declare_lanes(const ir::Node& index, const SweepBody& body);
  /// Prints the indices of an access, and puts them into `place` or the result.
  VectorAccess take_indices(const ir::Node& node, const SweepBody& body, const VectorAccess& access,
                            Place& place);
  std::string load(const ir::Node& node, const SweepBody& body, const VectorAccess& access);
  std::string to_bfloat(const ir::Node& cast, const SweepBody& body, bool is_stored);
  std::string value_text(const ir::Node& node, const SweepBody& body, const VectorAccess& access);
  void check(const ir::Node& node, const SweepBody& body, const VectorAccess& access);

  Context& c_;
  const ir::Node& sweep_;
  std::set<ir::Value> indices_;
  /// How many take each value.
  std::unordered_map<ir::Value, int> multiply_adds_;
  bool computes_with_bfloat_ = false;
  std::unordered_map<ir::Value, size_t> numbers_;
};

}  // namespace tegula::cpu
