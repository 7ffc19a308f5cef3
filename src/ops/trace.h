// Recording one call of a function: the program, and what was assumed about the arguments.
#pragma once

#include <map>
#include <memory>

#include "ir/builder.h"
#include "ir/signature.h"
#include "ops/running_results.h"
#include "ops/scope.h"
#include "support/fail.h"
#include "support/float_environment.h"
#include "tegula/tensor.h"

namespace tegula {

class Trace;
struct ContiguousCopy;
struct Element;
struct Lookalikes;
namespace ops {
class Tape;
}  // namespace ops

struct ScalarState {
  ir::ScalarKind kind;
  /// For a Real, the bits of the double.
  ir::Expr value;
  /// Null for a constant.
  std::shared_ptr<Trace> trace = {};
  /// A constant of 2^63 or more, which only uint64 and floats can take.
  bool beyond_int64 = false;
  std::shared_ptr<const Scope> scope = {};
};

/// What a tensor and its views share: a value until it is written or used inside a region, and a
/// buffer from then on.
struct Storage {
  ir::Value value = nullptr;
  int buffer = -1;
  std::shared_ptr<Scope> scope = {};
  bool is_plain_reshape = false;
  bool is_packed_argument = false;
  const ir::Node* last_write = nullptr;
  /// See ops/lookalikes.h.
  std::shared_ptr<Lookalikes> lookalikes = {};
};

struct TensorState {
  DType dtype;
  ir::Shape shape;
  /// From the valid box, which is its domain, into the storage.
  ir::IndexMap view = {};
  std::shared_ptr<Storage> storage = {};
  std::shared_ptr<Trace> trace = {};
  /// Set instead of `storage` and `trace` for a real array.
  std::optional<Array> array = {};
  std::shared_ptr<const Scope> scope = {};
  /// See ops/lookalikes.h.
  std::shared_ptr<Element> element = {};
  /// For a view of a real array that is not contiguous, what `Tensor::array` gives.
  std::shared_ptr<ContiguousCopy> contiguous = {};
  /// No gradient reaches the storage by way of this view.
  bool is_detached = false;
  /// Of a detached view, which joins the graph again where it is written, but without its source:
  /// storage of the same shape, which gets those writes for the sake of their gradients.
  std::shared_ptr<const TensorState> shadow = {};

  const ir::Shape& valid() const { return view.domain; }
  int rank() const { return static_cast<int>(shape.size()); }
};

/// Names the user's op and line for the nodes and errors made while it lives. The outermost scope
/// wins, so an error inside a composition speaks of the op that the user called.
class OpScope {
 public:
  explicit OpScope(ir::Origin origin);
  OpScope(std::string_view op, Location where)
      : OpScope({std::string(op), where.file, where.line}) {}
  ~OpScope();
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

  /// `message` with the current op and line.
  static std::string describe(std::string_view message);
  static std::shared_ptr<const ir::Origin> origin();

 private:
  bool outermost_;
};

/// Throws the user's error, with the current op and line.
template <typename... Parts>
[[noreturn]] void reject(ErrorKind kind, const Parts&... parts) {
  throw Error(kind, OpScope::describe(text(parts...)));
}

class Trace : public std::enable_shared_from_this<Trace> {
 public:
  /// Makes a new trace this thread's current one while it lives.
  class Active {
   public:
    /// With `takes_arrays`, a real array that an op meets becomes an argument.
    explicit Active(bool takes_arrays = false);
    ~Active();
    Active(const Active&) = delete;
    Active& operator=(const Active&) = delete;
    Trace* operator->() const { return trace_.get(); }

   private:
    std::shared_ptr<Trace> trace_;
    Trace* outer_;
    DefaultFloatEnvironment environment_;
  };

  Trace();

  static bool is_active();
  static Trace& current();
  /// Rejects a tensor or scalar of any trace but the current one.
  static void require_current(const Trace* owner, std::string_view what);

  /// Rejects one that was made in the body of a region that has ended.
  static void require_open(const Scope* scope, std::string_view what);

  /// The body that this thread is tracing; null outside any region.
  static std::shared_ptr<const Scope> current_body();

  Device device() const { return signature_.device.value_or(Device()); }
  ir::Builder& builder() { return builder_; }
  ops::Tape& tape() { return *tape_; }
  /// What has been assumed so far.
  const ir::Signature& signature() const { return signature_; }
  RunningResults& running_results() { return running_results_; }
  /// Runs `check` when the function has returned.
  void check_at_end(std::function<void()> check) { last_checks_.push_back(std::move(check)); }

  /// The arguments that have lookalikes, and overlap another.
  std::vector<std::weak_ptr<Storage>>& copied_arguments() { return copied_arguments_; }

  void set_follows_numpy(bool follows) { follows_numpy_ = follows; }
  /// As in ir::Arguments. Asking sends callers of the other kind to a trace of their own.
  bool follows_numpy() { return signature_.follows_numpy.emplace(follows_numpy_); }

  /// Whether results will lie as their operands do; see kept_order.h.
  bool keeps_dim_orders() const { return keeps_dim_orders_; }
  void set_keeps_dim_orders(bool keeps) { keeps_dim_orders_ = keeps; }

  const std::shared_ptr<Scope>& scope() const { return scope_; }
  void enter(std::shared_ptr<Scope> scope);
  /// Ends `scope`, which must be the innermost, and returns its nodes.
  ir::Block leave(const Scope& scope);
  /// An id for a symbol that has no example value.
  int take_symbol();
  /// An unwritten buffer that belongs to `owner`, which is open.
  int add_buffer(Scope& owner, DType dtype, const ir::Shape& shape);

  /// Bit d of `constant_dims` specialises the program on size d.
  Tensor add_array(const ir::ArrayView& array, unsigned constant_dims);
  Scalar add_scalar(ir::ScalarKind kind, int64_t bits);
  /// The stand-in for a real array that an op was given.
  Tensor adopt(const Tensor& real);
  const std::vector<Tensor>& adopted() const { return adopted_; }
  /// A symbol for the value of a 0-d int64 tensor. It has no example value to guard on.
  ir::Expr bind(ir::Value value);
  /// `e`, or if it is long a symbol that each call works out once. An expression that a loop feeds
  /// back into itself would otherwise double in size with each turn. `is_size` says `e >= 0`.
  ir::Expr abbreviate(const ir::Expr& e, bool is_size);
  /// The array of the call being traced that `buffer` stands for, or null.
  const ir::ArrayView* argument_in(int buffer) const;
  /// Rejects a write to an argument that cannot take it.
  void note_write(int buffer);
  /// Whether `buffer` is an argument that shares memory with another. If it is written, the answer
  /// holds for later calls.
  bool overlaps_another(int buffer) const;

  /// By symbol, the size that it was found to equal.
  using EqualSizes = std::map<int, ir::Expr>;
  const EqualSizes& equal_sizes() const { return unified_; }
  /// Goes back to what was known earlier. The guards stay.
  void set_equal_sizes(EqualSizes earlier) { unified_ = std::move(earlier); }
  /// `e` in terms of the symbols left after unifying equal sizes.
  ir::Expr resolve(const ir::Expr& e) const;
  /// The value of `e` in the call being traced, unless it depends on tensor data.
  std::optional<int64_t> example(const ir::Expr& e) const;
  /// Example values, for error messages.
  std::string show(const ir::Expr& e) const;
  std::string show(const ir::Shape& shape) const;

  /// The example value of `e`, which a guard holds later calls to.
  int64_t specialize(const ir::Expr& e);
  /// Whether `a` equals `b`, guarded either way. From then on equal sizes are one.
  bool decide_equal(const ir::Expr& a, const ir::Expr& b);
  /// Sends later calls that fail `condition` to a new trace, where they may compile.
  void prefer(const ir::Expr& condition);
  /// Rejects with `message()` unless `condition` holds: now if it can be known, else at run time.
  /// In a body that may not run, it fails only when reached.
  void require(const ir::Expr& condition, ErrorKind kind,
               const std::function<std::string()>& message);
  /// As `require`, for a condition that later ops do not rely on while they are traced, so that one
  /// program serves either answer. Each `{}` in `message` shows one of `values`.
  void expect(const ir::Expr& condition, ErrorKind kind, const std::string& message,
              const std::vector<ir::Expr>& values = {});
  void require_equal(const ir::Expr& a, const ir::Expr& b,
                     const std::function<std::string()>& message);

  ir::Traced finish(const std::vector<Operand>& returned, bool packs_results = true);

 private:
  ir::Expr new_symbol(bool is_size, std::optional<int64_t> example);
  void guard(const ir::Expr& condition);
  void require_innermost(const Scope* scope) const;
  ir::Replacement resolver() const;
  /// Adds `block` to `builder` with its sizes resolved, and buffer k replaced by `buffers[k]`.
  void add_resolved(ir::Builder& builder, const ir::Block& block,
                    std::span<const int> buffers) const;
  ir::Result result_for(const TensorState& tensor, int& output_count);
  std::vector<int> settle_aliasing();

  ir::Builder builder_{ir::Program{}};
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
  ir::Signature signature_;
  std::vector<ir::ArrayView> arrays_;
  std::vector<int> argument_buffers_;
  bool takes_arrays_ = false;
  std::vector<Tensor> adopted_;
  bool follows_numpy_ = false;
  bool keeps_dim_orders_ = false;
  RunningResults running_results_;
  std::shared_ptr<ops::Tape> tape_;
  std::vector<std::function<void()>> last_checks_;
  std::vector<std::weak_ptr<Storage>> copied_arguments_;

  std::vector<int64_t> examples_;
  std::vector<bool> has_example_;
  EqualSizes unified_;
  std::map<ir::Expr, ir::Expr, ir::ExprOrder> abbreviations_;
};

}  // namespace tegula
