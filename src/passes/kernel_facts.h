// A group of statements in numbers: all that a target needs to list its schedules, and the cost
// model to rank them.
#pragma once

#include "passes/direction.h"
#include "passes/rows.h"

namespace tegula::passes {

/// One access of a member.
struct Flow {
  int buffer;
  double element_bytes, buffer_bytes;
  bool writes;
  /// It passes between kernels, and so between cores.
  bool is_temporary;
  /// The group makes it and is its only reader, so it never reaches memory.
  bool is_internal;
  /// An earlier access has brought it in.
  bool is_repeat;
  /// Along the row dims, and then the member's own.
  std::vector<Stride> strides;
  /// That member's position.
  size_t part = 0;
  /// It is internal, and goes to or from a recurrence, so only some steps exist at a time.
  bool is_fleeting = false;

  /// Whether elements that would share a cache line each have an index of their own.
  bool picks_elements() const;
};

/// One member.
struct Part {
  /// The dims that each row has whole. If it `reduces`, that is over the last.
  std::vector<double> inner;
  bool reduces, accumulates, is_chunk;
  /// Its Scan or Sort, if any.
  std::optional<ir::Op> routine;
  /// For each vector, if all its accesses are plain.
  double instructions;
  /// The elements of one row.
  ir::Expr row_elements;
  std::vector<Flow> flows;
  /// For each of `inner`, whether it is the same in every call.
  std::vector<bool> is_constant = {};
  /// It takes the last of `inner` one step at a time; see ir/recurrence.h.
  bool recurs = false;
};

struct KernelFacts {
  ir::Schedule::Tiling tiling;
  /// As in Schedule, and the extent of each.
  std::vector<std::vector<int>> dims;
  ir::Shape shape;
  std::vector<double> rows;
  std::vector<Part> parts;
  /// Of one that accumulates: the lanes of the reduction tree that share a partial total.
  double branch = 1;
  /// Of a product, which has no parts: M, N, K and the number of matrices, and what it multiplies.
  ir::Shape product = {};
  DType operand = float32;
  bool b_is_transposed = false;

  /// The flows that bring in or put out a good part of all the data, largest first.
  std::vector<const Flow*> main_flows() const;
  bool has_inner_dims() const;
  bool recurs() const;
  /// The most elements that a member works on in one row.
  double row_elements() const;
};

/// Works out facts for one program at one set of sizes, and remembers each statement's share.
class Surveyor {
 public:
  /// `readers` counts, by buffer, the statements and other steps that read it.
  Surveyor(const ir::Program& program, ir::Sizes sizes, const std::map<int, int>& readers)
      : program_(program), sizes_(std::move(sizes)), readers_(readers) {}

  const ir::Sizes& sizes() const { return sizes_; }

  /// With each row dim by itself, in the order of the program.
  KernelFacts facts_of(std::span<const Member> members);

 private:
  Part part_of(const Member& member, const std::vector<double>& rows);

  const ir::Program& program_;
  ir::Sizes sizes_;
  const std::map<int, int>& readers_;
  std::unordered_map<const ir::Node*, std::vector<std::vector<Stride>>> strides_;
};

/// The orders of the row dims that are worth trying: that of each main flow.
std::vector<std::vector<int>> orders_of(const KernelFacts& facts);

/// `order`, cut between neighbours unless they lie in memory as one dim for every flow.
std::vector<std::vector<int>> joined_where_dense(const KernelFacts& facts,
                                                 const std::vector<int>& order);

/// `facts`, as `facts_of` gave them, with these dims in place of the single ones.
KernelFacts arranged(const KernelFacts& facts, const std::vector<std::vector<int>>& dims);

}  // namespace tegula::passes
