#include "cuda/products.h"

#include <algorithm>
#include <numeric>

#include "cuda/cublas.h"
#include "cuda/homes.h"
#include "cuda/product_forms.h"
#include "passes/direction.h"
#include "support/text.h"

namespace tegula::cuda {

using namespace ir;
using namespace passes;

namespace {

/// Up to this many rows, a thread has time to multiply each weight that it loads by all of them.
constexpr int64_t kMostStreamedRows = 4;
/// Fewer weights than this are read in the time of a launch, by any kernel.
constexpr double kFewestStreamedWeights = 1 << 16;
/// From here on, decoding all the weights once costs less than the library gains.
constexpr int64_t kFewestRowsToDecodeFor = 256;
/// A run-time number of rows may be a block's worth in the next call.
constexpr double kLikelyRows = 128;
/// No operand is stored at more than this many times the size of its data: 4-bit weights may be,
/// but not the windows of a 3x3 convolution.
constexpr double kMostGrowth = 4.5;

struct Form {
  enum class Kind : uint8_t { Stream, Split, Whole, Library };

  Kind kind;
  Expr condition;
  std::string description;
  int64_t rows = 0;
};

/// A view that is stored just before the product.
struct Copy {
  View view;
  Access place;
};

/// The last of the nodes that become part of a product, and what those add to it.
struct Ending {
  Value last;
  std::optional<View> bias = {};
  std::vector<View> scales = {};
};

struct Plan {
  Value matmul;
  std::vector<Form> forms;
  Product product;
  /// Of the operands that are in memory; the others are formulas.
  std::array<std::optional<Access>, 2> places = {};
  /// The second, as the library would take it.
  View weights = {};
  std::vector<Copy> copies = {};
};

class ProductPlanner {
 public:
  ProductPlanner(Builder& builder, const Block& whole, const Block& block, const Target& target)
      : builder_(builder),
        whole_(whole),
        block_(block),
        target_(target),
        sizes_(builder.program().hints),
        homes_(builder.program(), whole, block) {}

  void run() {
    for (const Node* node : block_) {
      if (node->op == Op::Matmul) plan(*node);
    }
    for (const Node* node : block_) {
      if (is_moved(*node)) continue;
      replaced_[node] = add(*node);
      // Left at the end, these would be computed again there.
      for (const Node* user : node->is_value() ? homes_.users_of(node) : Block()) {
        if (is_moved(*user) && !homes_.is_taken(*user)) add(*user);
      }
    }
  }

 private:
  Program& program() { return builder_.program(); }

  // Deciding.

  static bool is_fp8(DType dtype) { return dtype == float8_e4m3fn || dtype == float8_e5m2; }

  /// In the narrowest dtypes that the library multiplies.
  std::array<View, 2> operands_of(const Node& matmul) const {
    const std::array narrow = {homes_.view_of(matmul.operands[0], true),
                               homes_.view_of(matmul.operands[1], true)};
    const DType a = narrow[0].source->dtype, b = narrow[1].source->dtype;
    // The fp8 tensor cores may keep fewer bits than f32 in their sums.
    if (matmul.allows_tf32 && target_.converts_fp8 && matmul.operands[0]->dtype == bfloat16 &&
        is_fp8(a) && is_fp8(b) && library_has(a, b, matmul.dtype))
      return narrow;
    return {homes_.view_of(matmul.operands[0]), homes_.view_of(matmul.operands[1])};
  }

  double bytes_of(const View& view) const {
    return sizes_.count(view.map.domain) * itemsize(view.source->dtype);
  }

  /// Whether the library can read operand `which` at `place`. Bytes must lie along the depth.
  bool suits_library(const Access& place, int which) {
    const std::optional<std::array<Expr, 4>> matrices = as_matrices(program(), place);
    const Shape& shape = place.map.domain;
    const auto is_contiguous = [&](size_t side) {
      return (*matrices)[2 + side] == 1 || shape[shape.size() - 2 + side] == 1;
    };
    return matrices &&
           (is_contiguous(1 - which) ||
            (itemsize(program().buffers[place.buffer].dtype) > 1 && is_contiguous(which)));
  }

  bool is_in_place(const View& view, int which, const Node& reader) {
    const std::optional<Access> place = homes_.place_of(view, reader);
    return place && suits_library(*place, which);
  }

  bool can_store(const View& view, int which, const Node& reader) {
    return is_in_place(view, which, reader) ||
           bytes_of(view) <= kMostGrowth * homes_.source_bytes(view.source);
  }

  /// For each class of sizes. Nothing if the product is best left to fuse.
  std::vector<Form> forms_for(const Node& matmul, const std::array<View, 2>& operands) {
    const Expr& rows = matmul.shape.rbegin()[1];
    const Expr& depth = matmul.operands[0]->shape.back();
    const View& b = operands[1];
    const bool has_a = can_store(operands[0], 0, matmul), has_b = can_store(b, 1, matmul);
    const bool is_formula = homes_.is_formula(b.source, matmul);
    const double weights = sizes_.count(matmul.operands[1]->shape);

    // The fuzzer's small products take each form in turn.
    const auto is_forced = [&](int bit) { return target_.seed && (*target_.seed >> bit & 1) != 0; };

    std::vector<Form> forms;
    Expr rest = 1;
    const auto add_form = [&](Form::Kind kind, const Expr& condition, const std::string& words,
                              int64_t count = 0) {
      if (condition != 0) forms.push_back({kind, condition, text(rows, words), count});
      rest = rest - condition;
    };
    if (has_a && (has_b || is_formula) && (weights >= kFewestStreamedWeights || is_forced(1))) {
      add_form(Form::Kind::Stream, equals(rows, 1), " = 1", 1);
      add_form(Form::Kind::Stream, at_least(rows, 2) * at_least(kMostStreamedRows, rows),
               text(" is 2 to ", kMostStreamedRows), rows.constant().value_or(kMostStreamedRows));
    }
    const double likely_rows = std::max(sizes_.extent(rows), rows.is_constant() ? 0 : kLikelyRows);
    const bool may_be_large = is_worth_the_library(likely_rows * weights, sizes_.of(depth)) ||
                              !(depth * matmul.shape.back()).is_constant() || is_forced(2);
    const bool is_packed =
        is_formula && !is_in_place(b, 1, matmul) &&
        (homes_.source_bytes(b.source) < bytes_of(b) || itemsize(b.source->dtype) == 1);
    if (has_a && has_b && may_be_large &&
        library_has(operands[0].source->dtype, b.source->dtype, matmul.dtype)) {
      add_form(Form::Kind::Library, is_packed ? at_least(rows, kFewestRowsToDecodeFor) : rest,
               is_packed ? text(" >= ", kFewestRowsToDecodeFor) : " is any other");
    }
    // Beside streams, this is for few rows, whatever the traced call had.
    const bool splits =
        is_forced(3) || has_few_tiles(matmul, forms.empty() || rows.is_constant() ? rows : 1,
                                      sizes_, target_.machine);
    if (forms.empty() && !splits) return {};
    add_form(splits ? Form::Kind::Split : Form::Kind::Whole, rest, " is any other");
    return forms;
  }

  /// `value` over the shape of `matmul`, of which it is a reshape.
  View view_for(const Node& matmul, Value value) const {
    View view = homes_.view_of(value, true);
    if (value->shape != matmul.shape)
      view.map = compose(IndexMap::reshape(matmul.shape, value->shape), view.map);
    return view;
  }

  /// Whether it differs along no dim but the last `count`.
  static bool is_same_but_for(const View& view, size_t count) {
    for (size_t dim = 0; dim + count < view.map.domain.size(); ++dim) {
      if (view.map.uses_axis(dim)) return false;
    }
    return true;
  }

  std::vector<View> scales_in(const Node& matmul, Value factor) const {
    const View whole = view_for(matmul, factor);
    if (!is_same_but_for(whole, 0) || whole.source->dtype != float32) return {};
    if (!whole.source->is(Primitive::Mul)) return {whole};
    std::vector<View> parts;
    for (const Value operand : whole.source->operands) {
      const View part = homes_.view_of(operand);
      parts.push_back({part.source, compose(whole.map, part.map)});
    }
    return parts;
  }

  /// As much of a scale, a bias and a rounding, in that order, as the library does too.
  Ending ending_of(const Node& matmul, DType a, DType b) {
    Ending ending{&matmul};
    const auto next = [&](Value value, Primitive primitive) -> std::pair<Value, Value> {
      for (;;) {
        const Block& users = homes_.users_of(value);
        if (users.size() != 1) return {};
        const Node& user = *users[0];
        if (user.is(primitive))
          return {&user, user.operands[user.operands.back() == value ? 0 : 1]};
        if (user.op != Op::Reindex || !user.map.is_reshape) return {};
        value = &user;
      }
    };
    if (!is_zero(matmul.operands[2]) || !is_float(matmul.dtype)) return ending;
    if (const auto [scaled, factor] = next(ending.last, Primitive::Mul); scaled && is_fp8(a)) {
      ending.scales = scales_in(matmul, factor);
      if (!ending.scales.empty()) ending.last = scaled;
    }
    const auto with_rounding = [&](Ending so_far) {
      const Value cast = next(so_far.last, Primitive::Cast).first;
      if (cast && cast->rounding == Rounding::NearestEven && !cast->saturate &&
          library_has(a, b, cast->dtype))
        so_far.last = cast;
      return so_far;
    };
    if (const auto [sum, term] = next(ending.last, Primitive::Add); sum) {
      const View bias = view_for(matmul, term);
      Ending longer = with_rounding({sum, bias, ending.scales});
      const DType dtype = bias.source->dtype;
      if (is_same_but_for(bias, 1) && dtype == longer.last->dtype &&
          (is_fp8(a) ? itemsize(dtype) == 2 : dtype == a))
        return longer;
    }
    return with_rounding(ending);
  }

  /// A new temporary for `view`, which is contiguous along `inner`.
  Access temporary_for(const View& view, int inner) {
    const Shape& shape = view.map.domain;
    const int buffer = program().add_buffer(Buffer::Kind::Temporary, view.source->dtype, shape);
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[inner], order.back());
    program().buffers[buffer].lay_out(canonical_order(order));
    return {buffer, IndexMap::identity(shape)};
  }

  /// As the operand's source lies, if the library allows that.
  Access temporary_for_operand(const View& view, int which) {
    const int columns = static_cast<int>(view.map.domain.size()) - 1;
    const Expr position =
        view.source->op == Op::Load
            ? offset_of(program(), {view.source->buffer, compose(view.map, view.source->map)})
            : flatten_index(view.map.index, view.source->shape);
    const Expr row = axis(columns - 1, view.map.domain[columns - 1]);
    const bool is_turned =
        itemsize(view.source->dtype) == 1 ? which == 1 : slope(position, row) == 1;
    return temporary_for(view, is_turned ? columns - 1 : columns);
  }

  Access place_operand(Plan& plan, const View& view, int which, const Node& reader) {
    const auto suits = [&](const Access& home) {
      return suits_library({home.buffer, compose(view.map, home.map)}, which);
    };
    const auto is_unknown = [&](const Expr& e) { return homes_.depends_on_data(e); };
    if (!is_in_place(view, which, reader) && view.source->op != Op::Load &&
        sizes_.count(view.source->shape) <= sizes_.count(view.map.domain) &&
        std::ranges::none_of(view.source->shape, is_unknown))
      homes_.settle(view.source, suits);
    if (is_in_place(view, which, reader)) return homes_.place_of(view, reader).value();
    return plan.copies.emplace_back(Copy{view, temporary_for_operand(view, which)}).place;
  }

  /// Of a bias, which has one dim, or of a scale, which has none.
  Access place_vector(Plan& plan, const View& view, size_t rank, const Node& reader) {
    const std::optional<Access> place = homes_.place_of(view, reader);
    const auto matrices = place ? as_matrices(program(), *place) : std::nullopt;
    if (matrices && (rank == 0 || (*matrices)[3] == 1)) return *place;
    const Shape& shape = view.map.domain;
    const std::vector<int> kept(rank, static_cast<int>(shape.size()) - 1);
    const View own{view.source, compose(IndexMap::permutation(shape, kept), view.map)};
    const int buffer =
        program().add_buffer(Buffer::Kind::Temporary, view.source->dtype, own.map.domain);
    plan.copies.push_back({own, {buffer, IndexMap::identity(own.map.domain)}});
    return {buffer, {shape, std::vector(rank, axes_of(shape).back())}};
  }

  void plan(const Node& matmul) {
    Shape dims = matmul.shape;
    dims.push_back(matmul.operands[0]->shape.back());
    if (element_count(dims) == 0 ||
        std::ranges::any_of(dims, [&](const Expr& e) { return homes_.depends_on_data(e); }))
      return;
    const std::array<View, 2> operands = operands_of(matmul);
    Plan plan{&matmul, forms_for(matmul, operands), {}, {}, operands[1]};
    if (plan.forms.empty()) return;
    const Ending ending = ending_of(matmul, operands[0].source->dtype, operands[1].source->dtype);
    const Node& last = *ending.last;
    const auto count = [&](Form::Kind kind) {
      return std::ranges::count(plan.forms, kind, &Form::kind);
    };

    // A stream reads the left operand once for each column.
    const bool needs_memory = count(Form::Kind::Stream) + count(Form::Kind::Library) > 0;
    const bool is_only_library = count(Form::Kind::Library) == std::ssize(plan.forms);
    for (const int which : {0, 1}) {
      const View& view = operands[which];
      const bool may_compute =
          which == 1 && !is_only_library && homes_.is_formula(view.source, last);
      if (is_in_place(view, which, last) || (needs_memory && !may_compute)) {
        plan.places[which] = place_operand(plan, view, which, last);
      } else {
        homes_.settle_inputs(matmul.operands[which], last);
      }
    }
    Product& product = plan.product;
    product = {nullptr, nullptr, matmul.dtype, matmul.allows_tf32, matmul.origin, {}};
    if (ending.bias) product.bias = place_vector(plan, *ending.bias, 1, last);
    for (const View& scale : ending.scales)
      product.scales.push_back(place_vector(plan, scale, 0, last));

    const IndexMap to_last = last.shape == matmul.shape
                                 ? IndexMap::identity(last.shape)
                                 : IndexMap::reshape(matmul.shape, last.shape);
    const auto take_result = [&](const Access& home) {
      product.result = {home.buffer, compose(to_last, home.map)};
      const auto matrices = as_matrices(program(), product.result);
      return matrices && ((*matrices)[3] == 1 || matmul.shape.back() == 1);
    };
    if (!is_zero(matmul.operands[2]) || !homes_.settle(&last, take_result)) {
      product.result = {program().add_buffer(Buffer::Kind::Temporary, last.dtype, matmul.shape),
                        IndexMap::identity(matmul.shape)};
    }
    plans_.emplace(&last, std::move(plan));
  }

  // Rewriting.

  bool is_moved(const Node& node) const { return !plans_.empty() && homes_.is_free_store(node); }

  Value value_of(const View& view) { return builder_.reindex(replaced_.at(view.source), view.map); }

  void add_form(const Plan& plan, const Product& product, const Form& form) {
    ProductForms forms(builder_, product, target_.machine, {.condition = form.condition});
    if (form.kind == Form::Kind::Stream) return forms.add_stream(form.rows);
    if (form.kind == Form::Kind::Split) return forms.add_split();
    if (form.kind == Form::Kind::Whole) return forms.add_whole();
    std::optional<Access> weights = plan.places[1];
    if (!weights) {
      weights = temporary_for_operand(plan.weights, 1);
      builder_.store(weights->buffer, weights->map,
                     Rebuilder(builder_, Rebuilder::Broadcasts::Keep)
                         .at(replaced_.at(plan.weights.source), plan.weights.map));
    }
    forms.add_library(plan.places[0].value(), *weights);
  }

  /// Gives what stands for `last`.
  Value add_product(const Plan& plan, const Node& last) {
    const Node& matmul = *plan.matmul;
    builder_.set_origin(matmul.origin);
    for (const Copy& copy : plan.copies)
      builder_.store(copy.place.buffer, copy.place.map, value_of(copy.view));
    const auto operand = [&](int which) {
      const std::optional<Access>& place = plan.places[which];
      if (!place) return replaced_.at(matmul.operands[which]);
      return builder_.cast(builder_.load(place->buffer, place->map), matmul.operands[which]->dtype);
    };
    Product product = plan.product;
    product.a = operand(0);
    product.b = operand(1);
    for (const Form& form : plan.forms) {
      if (form.condition == 1) {
        add_form(plan, product, form);
        continue;
      }
      const SizeClass size_class{.condition = form.condition, .description = form.description};
      builder_.add_region({.op = Op::When,
                           .condition = form.condition,
                           .note = std::make_shared<KernelNote>(KernelNote{{}, {}, size_class})},
                          [&] { add_form(plan, product, form); });
    }
    builder_.set_origin(last.origin);
    const Access* home = homes_.home_of(&last);
    if (home != nullptr && home->buffer == product.result.buffer)
      return builder_.load(home->buffer, home->map);
    Value sums = builder_.load(product.result.buffer, product.result.map);
    if (last.shape != matmul.shape)
      sums = builder_.reindex(sums, IndexMap::reshape(last.shape, matmul.shape));
    if (is_zero(matmul.operands[2])) return at_home(last, sums);
    return at_home(last, builder_.apply(Primitive::Add, {sums, replaced_.at(matmul.operands[2])}));
  }

  Value at_home(const Node& original, Value value) {
    const Access* home = homes_.home_of(&original);
    if (home == nullptr) return value;
    builder_.store(home->buffer, home->map, value);
    return builder_.load(home->buffer, home->map);
  }

  Value add(const Node& original) {
    if (const auto plan = plans_.find(&original); plan != plans_.end())
      return add_product(plan->second, original);
    Node node = original;
    for (Value& operand : node.operands) operand = replaced_.at(operand);
    builder_.set_origin(original.origin);
    if (node.op != Op::Loop && node.op != Op::When)
      return at_home(original, builder_.add(std::move(node)));
    return builder_.add_region(
        std::move(node), [&] { ProductPlanner(builder_, whole_, original.body, target_).run(); });
  }

  Builder& builder_;
  const Block& whole_;
  const Block& block_;
  const Target& target_;
  Sizes sizes_;
  Homes homes_;
  /// By the last node of each.
  std::unordered_map<const Node*, Plan> plans_;
  std::unordered_map<const Node*, Value> replaced_;
};

}  // namespace

Program plan_products(const Program& program, const Target& target) {
  if (!any_node(program.body, Op::Matmul)) return program;
  Builder builder(program.empty_copy());
  ProductPlanner(builder, program.body, program.body, target).run();
  return builder.finish();
}

}  // namespace tegula::cuda
