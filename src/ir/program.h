// The IR: one form from tracing to emission, which the calculator can run at every stage.
//
// Values are immutable tensors in SSA form. Buffers are memory, reached only by Load and Store,
// which take effect in program order. Values do not cross the edge of a region; buffers do.
// Outside kernels, a Loop or a When is run by the host, and its symbol is a Size, not a Counter.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "ir/dim_order.h"
#include "ir/index_map.h"
#include "ir/library_call.h"
#include "ir/primitive.h"
#include "ir/recurrence.h"
#include "tegula/error.h"

namespace tegula::ir {

enum class Op : uint8_t {
  // Values.
  Constant,     ///< `bits` everywhere
  Index,        ///< int64: `map.index[0]`; an iota, a size or a run-time scalar
  Mask,         ///< bool: whether `map.conditions` hold
  Elementwise,  ///< `primitive` of operands of this shape
  Reindex,      ///< the operand read through `map`
  Reduce,       ///< the operand's last dim combined by `primitive`, in `order`
  Matmul,       ///< a [..., M, K] times b [..., K, N], added to a third operand [..., M, N] of this
                ///< dtype: a fused multiply-add for each k in turn. Targets may round otherwise.
  Scan,         ///< the running totals by `primitive` along the last dim; see kScanChunk
  Sort,         ///< the first `shape.back()` of each row of a uint64 operand, in order. As int64,
                ///< their positions, stably; as uint64, the keys, which must then all differ.
  Load,         ///< `buffer` read through `map`; the operands, if any, are its `indices()`
  // Effects.
  Store,       ///< writes the operand to `buffer` through `map`, which is one-to-one unless the
               ///< node has `indices()`; see Rivals
  Atomic,      ///< as Store, but joins each element to the old one by `primitive`, indivisibly
  Accumulate,  ///< reduces the operand into all of `buffer` through `map`, in row-major order. Row
               ///< i joins lane i % `order.lanes` of its place, and those fold as a Reduce's do.
  Check,       ///< raises `fault` unless all of the operand is true; or if it is int64, at
               ///< an element that is not kNoCulprit, which is then the first value shown
  Bind,        ///< gives `symbols[0]` the value of a 0-d int64 operand
  Require,     ///< raises `fault` unless `condition` holds, before anything later runs
  Print,       ///< shows the operands, as `message` says; see ir/message.h
  Forget,      ///< `buffer` is new from here on: unwritten, and shared with no earlier iteration
  Barrier,     ///< `buffer` is complete in memory before anything later starts
  // Regions.
  Group,     ///< statements that will be one kernel; see passes/fuse.h
  Parallel,  ///< independent iterations of `symbols` over `shape`; the outermost is a kernel
  Loop,      ///< sequential iterations of one symbol over `shape`, which may be negative
  When,      ///< runs if `condition` holds
  Sweep,     ///< statements over `shape` that share one loop nest; see passes/sweeps.h
  Batch,     ///< Parallels that are independent of each other, and are one launch
};

/// The order of a Reduce. Element i joins lane `(i / run) % lanes`; then the lanes fold into one,
/// as the target's ReductionTree says. The newcomer, or the upper lane, is always the primitive's
/// first operand.
struct Order {
  /// A power of two, or 0 for the whole tree: its lanes over each chunk, and then over the chunks'
  /// results.
  int64_t lanes = 0;
  int64_t run = 1;

  bool is_tree() const { return lanes == 0; }
  bool operator==(const Order&) const = default;
};

/// Of a write with indices: the order of the elements that share a place.
enum class Rivals : uint8_t {
  Any,     ///< none; those of a Store are equal
  Masked,  ///< there are none, since the first index is a Select that gives -1 for all but the last
  InOrder,  ///< that of the last dim, along which alone they differ. One thread writes them all.
};

enum class Fold : uint8_t {
  Halves,      ///< the upper half of the lanes joins the lower, again and again
  Neighbours,  ///< neighbouring lanes join in pairs, again and again
};

/// With the reduced length, this fixes the bits of every reduction on a target.
struct ReductionTree {
  int64_t lanes;
  int64_t chunk;
  Fold fold;
};

/// On every target, a Scan runs through each chunk of this many elements by itself, and then joins
/// each result to the carry: the running total of the chunks before. For f32 that is kept, and
/// joined, in f64, since a long row's total would drift otherwise.
inline constexpr int64_t kScanChunk = 32;

/// A bad index that no test of limits would try; that one is reported as the next.
inline constexpr int64_t kNoCulprit = INT64_MAX - 1;

/// The user's op that a node came from.
struct Origin {
  std::string op;
  std::string file;
  int line = 0;

  /// "[op] message", then the user's line.
  std::string describe(std::string_view message) const;
  /// The line alone, to follow another origin's description.
  std::string also() const;
};

struct Fault {
  ErrorKind kind = ErrorKind::Internal;
  std::string message;

  /// The message, with the first `{}`s showing `values`. A node has two at most, in `map.index`.
  std::string filled(std::span<const int64_t> values) const;
  bool operator==(const Fault&) const = default;
};

struct Message {
  /// The text around each operand.
  std::vector<std::string> pieces;
  /// The text names a file, to which one more operand is written.
  bool is_path = false;

  bool operator==(const Message&) const = default;
};

/// What one launch of a kernel does.
struct Workload {
  /// By buffer, a bound on the elements.
  std::map<int, Expr> read, written;
  /// Arithmetic on floats, and apart from that two for each product of a Matmul.
  Expr operations, product_operations;
  DType product_dtype = float32;
};

/// See ir/schedule.h.
struct KernelNote;
struct Node;
using Value = const Node*;
using Block = std::vector<const Node*>;

struct Node {
  Op op;
  DType dtype = bool_;
  Shape shape = {};
  std::vector<Value> operands = {};

  Primitive primitive = Primitive::Add;
  Rounding rounding = Rounding::NearestEven;  ///< of a Cast
  bool saturate = false;                      ///< of a Cast
  bool allows_tf32 = false;                   ///< of a Matmul
  /// A Scan with one lane has no chunks: each total follows from the one before.
  Order order = {};
  /// Of a Reduce or a Scan of one lane: what it does in place of `primitive`, and which of the
  /// totals it gives. Such a Reduce needs an element.
  Recurrence recurrence = {};
  int total = 0;
  Bits bits = 0;
  IndexMap map = {};
  int buffer = -1;
  Expr condition = {};
  Fault fault = {};
  Message message = {};
  /// Only the calculator checks this: a Check, or that a write's indices name no place twice.
  bool is_promise = false;
  Rivals rivals = Rivals::Any;

  std::vector<Expr> symbols = {};
  Block body = {};
  /// Of a Group: for each statement, the dims of its domain that number the group's rows.
  std::vector<std::vector<int>> row_axes = {};
  /// Of a Parallel: its iterations may differ in cost.
  bool is_uneven = false;
  /// Of a When outside kernels: what a library may do in place of its body.
  std::shared_ptr<const LibraryCall> library = {};
  /// Of a Group or a kernel; or of a When, for the size class of the kernels in it.
  std::shared_ptr<const KernelNote> note = {};
  /// Of a Sweep: the dim that lies across SIMD lanes.
  int vector_axis = -1;

  std::shared_ptr<const Origin> origin = {};
  int id = 0;

  bool is_value() const { return op <= Op::Load; }
  bool is_region() const { return op >= Op::Group; }
  /// Of a step of the host.
  bool is_launch() const { return op == Op::Parallel || op == Op::Batch; }
  bool writes() const { return op >= Op::Store && op <= Op::Accumulate; }
  /// Whether this is an effect that, with the values behind it, makes a passes::Statement.
  bool is_statement() const { return writes() || op == Op::Check; }
  bool mixes_elements() const { return op >= Op::Reduce && op <= Op::Sort; }
  /// Whether a user would think of it as their op's work, and not as moving data to it.
  bool computes() const { return op == Op::Elementwise || mixes_elements() || !indices().empty(); }
  bool takes_whole_rows() const { return op == Op::Scan || op == Op::Sort; }
  bool recurs() const { return !recurrence.results.empty(); }
  /// The int64 values of the indexed axes in `map`. Where one is negative, there is no access.
  std::span<const Value> indices() const {
    return op == Op::Load || writes() ? std::span(operands).subspan(writes() ? 1 : 0)
                                      : std::span<const Value>();
  }
  bool is(Primitive which) const { return op == Op::Elementwise && primitive == which; }
};

inline bool is_constant(Value value) { return value->op == Op::Constant; }
/// A negative zero is not.
inline bool is_zero(Value value) { return is_constant(value) && value->bits == 0; }

/// Whether the two do the same, given the same operands and body.
bool have_same_meaning(const Node& a, const Node& b);

struct Buffer {
  enum class Kind : uint8_t {
    Argument,   ///< the caller's array `position`
    Output,     ///< new array `position` of the result; dense in `order`
    Temporary,  ///< workspace that lives for one call
    Local,      ///< private to one parallel iteration
  };

  Kind kind;
  DType dtype;
  Shape shape;
  std::vector<Expr> strides;  ///< in elements
  int position = -1;
  /// Buffers with different values here share no memory that anything writes.
  int alias_class = -1;
  /// Of any but an Argument: empty unless a dim order was asked for. The passes need only the
  /// strides.
  DimOrder order = {};

  void lay_out(DimOrder dims) {
    strides = dense_strides(shape, dims);
    order = std::move(dims);
  }
};

/// Owns the nodes of a program and of those that passes make from it.
struct Arena {
  std::deque<Node> nodes;
  /// Ids grow along a line of arenas, so a newer node has a higher one.
  int next_id = 0;
  std::shared_ptr<const Arena> parent;
};

struct Hints {
  /// By symbol, its value in the call that was traced.
  std::vector<std::optional<int64_t>> values;
  /// By its symbol, the count of each loop that the host runs.
  std::map<int, Expr> loops;
  /// Those of the signature. They hold in that call, and in nearly all that follow.
  std::vector<Expr> preferences = {};

  bool operator==(const Hints&) const = default;
};

struct Program {
  std::vector<Buffer> buffers;
  Block body;
  int symbol_count = 0;
  std::shared_ptr<Arena> arena = std::make_shared<Arena>();
  /// What the host evaluates after the last step.
  std::vector<Expr> returned_scalars = {};
  Hints hints = {};

  /// A contiguous buffer that aliases nothing.
  int add_buffer(Buffer::Kind kind, DType dtype, const Shape& shape);
  Expr add_counter(const Expr& extent) { return counter_symbol(symbol_count++, extent); }
  /// The same buffers and symbols, with no body: where a pass starts.
  Program empty_copy() const;
  /// A copy whose new nodes go to an arena of its own, so that threads can share the original.
  Program fork() const;
};

/// Calls `visit` on every node of `block` and of the regions in it, in order.
void for_each_node(const Block& block, const std::function<void(const Node&)>& visit);

bool any_node(const Block& block, const std::function<bool(const Node&)>& test);
bool any_node(const Block& block, Op op);

/// One element of an Elementwise node, from the elements of its operands.
Bits evaluate_element(const Node& node, Bits a, Bits b, Bits c);
/// The same for a step whose first operand is of dtype `from`.
Bits evaluate_element(const Recurrence::Step& step, DType from, Bits a, Bits b, Bits c);

std::string to_string(const Program& program);

}  // namespace tegula::ir
