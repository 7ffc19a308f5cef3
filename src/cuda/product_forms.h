// The ways in which a GPU can run one whole-tensor product. Each adds steps that write its result.
#pragma once

#include "passes/statement.h"
#include "passes/target.h"

namespace tegula::cuda {

/// `result = round(scales * (a @ b) + bias)`. Each access is over the shape of the result.
struct Product {
  /// Nothing behind these mixes elements, so they can be computed anew in any region.
  ir::Value a, b;
  DType sum_dtype;
  bool allows_tf32;
  std::shared_ptr<const ir::Origin> origin;
  passes::Access result;
  std::optional<passes::Access> bias = {};
  std::vector<passes::Access> scales = {};
};

/// The start of an access to a batch of matrices, and the strides of its batch, rows and columns.
std::optional<std::array<ir::Expr, 4>> as_matrices(const ir::Program& program,
                                                   const passes::Access& access);

/// Whether, with that many rows, blocks of the usual size would leave multiprocessors idle, and
/// each have a long depth.
bool has_few_tiles(const ir::Node& matmul, const ir::Expr& rows, const ir::Sizes& sizes,
                   const passes::Machine& machine);

class ProductForms {
 public:
  /// `size_class` is that of the kernels that are added.
  ProductForms(ir::Builder& builder, const Product& product, const passes::Machine& machine,
               ir::SizeClass size_class);

  /// For up to `rows` rows. Each weight is read, and decoded, once, by the thread that multiplies
  /// it.
  void add_stream(int64_t rows);
  /// On the tensor cores, with as many parts of the depth as it takes to fill the machine.
  void add_split();
  /// As a statement, for fuse to make one kernel of.
  void add_whole();
  /// The same behind a call of the library, which reads the operands at `a` and `b`.
  void add_library(const passes::Access& a, const passes::Access& b);

 private:
  /// One iteration's share of the product.
  struct Tile;
  struct StreamShape;

  StreamShape shape_stream() const;
  /// Adds a kernel whose iterations take `rows` by `columns` results, over parts of the depth that
  /// are `depth` long. `sums_of` gives the sums of one.
  void add_tiles(ir::Schedule schedule, const ir::Expr& rows, int64_t columns,
                 const ir::Expr& depth, const std::function<ir::Value(const Tile&)>& sums_of);
  /// Stores what becomes of `sums`, which are those at `window`.
  void finish(ir::Value sums, const ir::IndexMap& window);
  ir::Value rebuilt(ir::Value operand, const ir::IndexMap& map);
  ir::Value multiplied(ir::Value a, ir::Value b);

  ir::Builder& builder_;
  const Product& product_;
  const passes::Machine& machine_;
  ir::SizeClass size_class_;
  ir::Sizes sizes_;
  ir::Shape batch_;
  ir::Expr rows_, columns_, depth_;
};

}  // namespace tegula::cuda
