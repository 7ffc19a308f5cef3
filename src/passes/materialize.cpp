#include "passes/materialize.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "passes/direction.h"
#include "passes/extents.h"
#include "support/fail.h"

namespace tegula::passes {

using namespace ir;

namespace {

bool is_narrow(const Node& value) { return itemsize(value.dtype) == 1 && value.dtype != bool_; }

/// Whether each source element serves a block of some dim, as the scale of a group does.
bool repeats_in_blocks(const IndexMap& map) {
  return std::ranges::any_of(map.index, [&](const Expr& index) {
    const Atom* quotient = index.atom();
    if (quotient == nullptr || quotient->kind != Atom::Kind::FloorDiv) return false;
    const Expr& position = quotient->operands[0];
    return std::ranges::any_of(axes_of(map.domain), [&](const Expr& coordinate) {
      const auto uses = [&](const Expr& other) { return depends_on(other, coordinate); };
      return !coordinate.is_constant() && slope(position, coordinate) == 1 &&
             std::ranges::count_if(map.index, uses) == 1;
    });
  });
}

/// Whether `map` only shifts its domain, into the last dims.
bool is_window(const IndexMap& map) {
  const std::vector<Expr> axes = axes_of(map.domain);
  std::vector<Expr> corner = map.index;
  if (corner.size() < axes.size()) return false;
  std::transform(axes.rbegin(), axes.rend(), corner.rbegin(), corner.rbegin(),
                 [](const Expr& a, const Expr& i) { return i - a; });
  return std::ranges::none_of(corner, [](const Expr& e) { return contains(e, Atom::Kind::Axis); });
}

/// Whether `offset` is that of contiguous rows, evenly spaced.
bool is_plain_matrix(const Expr& offset, const Shape& shape) {
  const std::vector<Expr> axes = axes_of(shape);
  const std::optional<Expr> row = slope(offset, axes.rbegin()[1]);
  return slope(offset, axes.back()) == 1 && row && !contains(*row, Atom::Kind::Axis);
}

/// The order of the dims in which `map` is a reshape of `source`, if that is not their own.
std::vector<int> order_as_reshape(const IndexMap& map, const Shape& source) {
  if (map.is_reshape || !map.conditions.empty() ||
      element_count(map.domain) != element_count(source))
    return {};
  const Expr position = flatten_index(map.index, source);
  const std::vector<Expr> axes = axes_of(map.domain);
  std::vector<int> left(axes.size());
  std::iota(left.begin(), left.end(), 0);
  std::vector<int> order;
  for (Expr step = 1, found = 0; !left.empty();) {
    const auto next = std::ranges::find_if(left, [&](int dim) {
      return axes[dim].is_constant() || slope(position, axes[dim]) == step;
    });
    if (next == left.end()) return {};
    found = found + axes[*next] * step;
    step = step * map.domain[*next];
    order.insert(order.begin(), *next);
    left.erase(next);
    if (left.empty() && found != position) return {};
  }
  return order;
}

/// The shape that a value is best computed in: its dims in `order`, if that has any, and reshaped.
struct Form {
  const Shape* shape = nullptr;
  std::vector<int> order = {};

  /// From that shape into the value's.
  IndexMap map_into(const Shape& own) const {
    if (order.empty())
      return *shape == own ? IndexMap::identity(own) : IndexMap::reshape(*shape, own);
    const IndexMap permutation = IndexMap::permutation(own, order);
    return compose(IndexMap::reshape(*shape, permutation.domain), permutation);
  }

  IndexMap map_from(const Shape& own) const {
    if (order.empty())
      return *shape == own ? IndexMap::identity(own) : IndexMap::reshape(own, *shape);
    IndexMap map = IndexMap::identity(own);
    Shape index, sizes;
    for (const int dim : order) index.push_back(map.index[dim]), sizes.push_back(own[dim]);
    map.index = unflatten_index(flatten_index(index, sizes), *shape);
    return map;
  }
};

struct Facts {
  // From the users.
  /// Names the statement and map under which the value is computed; -1 until a user is seen.
  int context = -1;
  /// Computed under several contexts, or read through a broadcast.
  bool repeated = false;
  /// A broadcast lies somewhere between the value and a user.
  bool feeds_broadcast = false;
  /// Some user leads to an operand of a tiled Matmul, and some user elsewhere.
  bool feeds_product = false;
  bool feeds_other = false;
  int uses = 0;
  /// The same, seen through any Reindex.
  int readers = 0;
  /// Those of its uses that read it at other points than their own, and how much they read in all.
  int shifts = 0;
  Expr shifted_elements;
  const Node* user = nullptr;

  // From the operands, back to loads and stored values.
  int cost = 0;
  int loads = 0;
  bool cost_counted = false;
  /// The value is exact arithmetic on elements of a byte or less, as a dequantised weight is.
  bool decodes_bytes = false;
  /// The value is all that becomes of a Matmul, point by point, so it can be stored in its place.
  bool replaces_product = false;
  int division_depth = 0;
  std::set<int> classes_read;
  /// The id of the newest reduction behind the value, and the shape that it was broadcast in.
  int newest_reduction = -1;
  Form natural;

  bool stored = false;
  /// The buffer to store it in, if the program has one.
  int home = -1;
};

class Materializer {
 public:
  Materializer(Builder& builder, const Storage& storage, CostModel& model)
      : builder_(builder), storage_(storage), model_(model), budget_(model.target().budget) {}

  void run(const Block& block, const std::set<Value>& always_stored) {
    for (const Value value : always_stored) facts_[value].stored = true;
    for (auto it = block.rbegin(); it != block.rend(); ++it) note_uses(**it);
    for (const Node* node : block) decide(*node);
    if (storage_.is_whole_program) find_homes(block);
    rewrite_block(builder_, block, [&](const Node& original, Node node) -> Value {
      if (const auto moved = moved_.find(node.buffer); moved != moved_.end()) {
        if (node.op == Op::Store) return nullptr;
        node.buffer = moved->second;
      }
      if (node.op == Op::Store || node.op == Op::Atomic)
        return add_store(original, std::move(node));
      const Value value = builder_.add(std::move(node));
      const Facts& facts = facts_[&original];
      return facts.stored ? spill(value, facts.natural, facts.home) : value;
    });
  }

 private:
  /// A value that passes to or from a product goes through memory. If the program stores it whole
  /// anyway, as a forward does what it saves, that buffer serves in place of a new one.
  void find_homes(const Block& block) {
    const std::vector<Buffer>& buffers = builder_.program().buffers;
    std::map<int, int> changes;
    for_each_node(block, [&](const Node& node) {
      if (node.op != Op::Load) ++changes[node.buffer];
    });
    // Regions are copied as they are, so what they read must stay where it is.
    std::set<int> in_regions;
    for (const Node* node : block)
      for_each_node(node->body, [&](const Node& inner) { in_regions.insert(inner.buffer); });
    for (const Buffer::Kind kind : {Buffer::Kind::Output, Buffer::Kind::Temporary}) {
      for (const Node* store : block) {
        if (store->op != Op::Store || changes[store->buffer] != 1) continue;
        const Buffer& buffer = buffers[store->buffer];
        const Node& value = *store->operands[0];
        Facts& facts = facts_[&value];
        const bool crosses =
            value.op == Op::Matmul || facts.replaces_product || facts.feeds_product;
        if (buffer.kind != kind || !facts.stored || !crosses ||
            !canonical_order(buffer.order).empty() || !store->map.is_identity_of(buffer.shape) ||
            *facts.natural.shape != buffer.shape || !facts.natural.order.empty() ||
            (facts.home >= 0 &&
             (kind == Buffer::Kind::Output || in_regions.contains(store->buffer))))
          continue;
        if (facts.home < 0) facts.home = store->buffer;
        moved_[store->buffer] = facts.home;
      }
    }
  }

  int alias_class(int buffer) { return builder_.program().buffers[buffer].alias_class; }

  void note_uses(const Node& user) {
    const Facts above = facts_[&user];
    const bool is_reindex = user.op == Op::Reindex;
    // Each tile of a product reads whole rows and columns, so it computes them anew.
    const bool is_tiled = user.op == Op::Matmul && storage_.kind == Buffer::Kind::Temporary;
    const bool broadcasts =
        is_tiled || (is_reindex && (user.map.broadcasts() || repeats_in_blocks(user.map)));
    const int context = user.op == Op::Elementwise && !above.repeated ? above.context : user.id;
    for (const Value operand : user.operands) {
      Facts& facts = facts_[operand];
      ++facts.uses;
      facts.readers += is_reindex ? above.readers : 1;
      if (is_reindex && !broadcasts) {
        ++facts.shifts;
        facts.shifted_elements = facts.shifted_elements + element_count(user.shape);
      }
      facts.user = &user;
      facts.repeated |= facts.context >= 0 && facts.context != context;
      facts.repeated |= broadcasts || (is_reindex && above.repeated);
      facts.feeds_broadcast |= broadcasts || (!user.mixes_elements() && above.feeds_broadcast);
      facts.context = context;
      const bool passes_on = is_reindex || user.op == Op::Elementwise;
      const bool is_factor = is_tiled && operand != user.operands[2];
      facts.feeds_product |= passes_on ? above.feeds_product : is_factor;
      facts.feeds_other |= passes_on ? above.feeds_other : !is_factor;
    }
  }

  bool must_store_operand(const Node& user, const Node& operand) {
    const Facts& facts = facts_[&operand];
    if (user.op == Op::Print) return true;
    if (user.op == Op::Bind && (operand.op != Op::Load || !operand.operands.empty())) return true;
    if (user.op == Op::Reindex && facts.division_depth >= budget_.deepest_division &&
        user.map.divides())
      return true;
    return std::ranges::any_of(facts.classes_read, [&](int alias_class) {
      const auto write = last_write_.find(alias_class);
      return write != last_write_.end() && write->second > position_[&operand];
    });
  }

  /// Whether the Matmul can add up in the place that it is assigned to.
  bool sums_in_place(const Node& matmul, const Facts& facts) {
    const Node& store = *facts.user;
    if (facts.uses > 1 || store.op != Op::Store || !store.indices().empty()) return false;
    const Buffer& target = builder_.program().buffers[store.buffer];
    const auto reads_target = [&](Value operand) {
      return facts_[operand].classes_read.contains(target.alias_class);
    };
    if (reads_target(matmul.operands[0]) || reads_target(matmul.operands[1])) return false;
    if (target.kind == Buffer::Kind::Local) return is_window(store.map);
    return storage_.sums_anywhere && target.kind != Buffer::Kind::Argument &&
           is_plain_matrix(dot(store.map.index, target.strides), store.shape);
  }

  bool exceeds(double instructions, double price) { return instructions > price * model_.noise(); }

  /// Whether each reader would fetch the same few elements one by one.
  bool is_strided_operand(const Node& node, const Facts& facts) {
    return storage_.prices.keeps_strided && node.op == Op::Load && facts.feeds_broadcast &&
           node.indices().empty() && !proves_nonnegative(1 - element_count(node.shape)) &&
           !contiguous_dim(builder_.program(), {node.buffer, node.map});
  }

  bool is_worth_storing(const Node& node, const Facts& facts) {
    const StoragePrices& prices = storage_.prices;
    if (node.op == Op::Matmul) return !sums_in_place(node, facts);
    if (node.mixes_elements() || facts.cost > budget_.largest_statement) return true;
    // Quantising for a product is done once, and widening again in each of its tiles: stored wide,
    // the operand would cost the memory traffic that quantising was meant to save.
    if (facts.feeds_product && is_narrow(node) && !facts.decodes_bytes)
      return node.op == Op::Elementwise && exceeds(facts.cost, prices.shared);
    if (facts.decodes_bytes && !facts.feeds_other) return false;
    if (is_strided_operand(node, facts)) return true;
    if (node.op != Op::Elementwise || !facts.repeated) return false;
    // Each term of a stencil would compute it anew, unlike the parts of a `split`.
    if (facts.shifts > 2 && exceeds((facts.cost - 1.0) * (facts.shifts - 1), prices.shared) &&
        !proves_nonnegative(2 * element_count(node.shape) - facts.shifted_elements))
      return true;
    // Neither costs a kernel. The first ends a residual stream, which would otherwise be summed
    // anew from all its terms; the second spares each tile of a product the norm before it.
    if (facts.replaces_product || (facts.feeds_product && facts.newest_reduction >= 0)) return true;
    if (facts.newest_reduction >= 0)
      return exceeds(facts.cost, facts.feeds_broadcast ? prices.row_value : prices.shared);
    // A lone scalar is computed outside the loops anyway.
    if (proves_nonnegative(1 - element_count(node.shape))) return false;
    // Each reader of a table, such as a model's rotary angles, would compute it anew.
    return exceeds(facts.cost, prices.shared) &&
           (!facts.feeds_broadcast ||
            exceeds(facts.cost * std::max(facts.readers, 1), prices.broadcast));
  }

  void decide(const Node& node) {
    const int position = static_cast<int>(position_.size());
    position_[&node] = position;
    Facts& facts = facts_[&node];
    facts.natural = {&node.shape};
    if (node.op == Op::Elementwise) facts.cost = info(node.primitive).cost;
    if (node.op == Op::Load) {
      facts.cost = facts.loads = 1;
      facts.decodes_bytes = is_narrow(node);
      facts.classes_read = {alias_class(node.buffer)};
      facts.replaces_product = products_.contains(node.buffer);
    }

    for (const Value operand : node.operands) {
      Facts& from = facts_[operand];
      from.stored = from.stored || must_store_operand(node, *operand);
      if (node.op == Op::Bind || node.op == Op::Print) from.natural = {&operand->shape};
      const bool is_product = operand->op == Op::Matmul && storage_.kind == Buffer::Kind::Temporary;
      // A convolution's result is its product, turned about.
      const std::vector<int> order = is_product && node.op == Op::Reindex
                                         ? order_as_reshape(node.map, operand->shape)
                                         : std::vector<int>();
      if (from.newest_reduction > facts.newest_reduction) {
        facts.newest_reduction = from.newest_reduction;
        if (node.op == Op::Elementwise || (node.map.is_reshape && from.natural.order.empty()))
          facts.natural = from.natural;
        if (!order.empty()) facts.natural = {&operand->shape, order};
      }
      const bool is_pointwise = node.op == Op::Elementwise ||
                                (node.op == Op::Reindex && node.map.is_reshape) || !order.empty();
      facts.replaces_product |=
          is_pointwise && !from.repeated && (is_product || (from.replaces_product && !from.stored));
      facts.decodes_bytes |= from.stored ? is_narrow(*operand) : from.decodes_bytes;
      if (from.stored) {
        ++facts.cost;
        ++facts.loads;
        continue;
      }
      if (from.repeated || !from.cost_counted) {
        facts.cost += from.cost;
        facts.loads += from.loads;
      }
      from.cost_counted = true;
      facts.division_depth = std::max(facts.division_depth, from.division_depth);
      facts.classes_read.insert(from.classes_read.begin(), from.classes_read.end());
    }

    // Fields are cut from wider words too.
    if (node.is(Primitive::ShiftRight) && facts.loads > 0) facts.decodes_bytes = true;
    if (node.op == Op::Elementwise && !info(node.primitive).exact) facts.decodes_bytes = false;
    // A product's operand is copied tile by tile anyway, and a convolution's would be stored as
    // windows.
    if (node.op == Op::Reindex && !node.map.conditions.empty() && !facts.feeds_product)
      facts.cost += facts.loads * storage_.prices.masked_load;
    if (node.op == Op::Reindex && node.map.divides()) ++facts.division_depth;
    if (node.mixes_elements()) facts.newest_reduction = node.id;
    for_each_node({&node}, [&](const Node& inner) {
      if (inner.writes()) last_write_[alias_class(inner.buffer)] = position;
      if (inner.library) products_.insert(inner.library->buffers.back());
      const bool is_planned = inner.op == Op::Parallel && inner.note;
      for (const Node* write : is_planned ? inner.body : Block()) {
        if (write->writes()) products_.insert(write->buffer);
      }
    });
    facts.stored = facts.stored || (node.is_value() && is_worth_storing(node, facts));
  }

  /// Statements run in the shape that their reduction was broadcast in, whatever reshapes follow:
  /// there, rows are plain dims, so fuse can match them with the reduction's.
  Value in_form(Value value, const Form& form) {
    return builder_.reindex(value, form.map_into(value->shape));
  }

  Value spill(Value value, const Form& form, int home = -1) {
    const Shape& shape = *form.shape;
    const bool is_local = storage_.kind == Buffer::Kind::Local;
    const int buffer = home >= 0
                           ? home
                           : builder_.program().add_buffer(storage_.kind, value->dtype,
                                                           is_local ? capacity_of(shape) : shape);
    builder_.store(buffer, IndexMap::identity(shape), in_form(value, form));
    return builder_.reindex(builder_.load(buffer, IndexMap::identity(shape)),
                            form.map_from(value->shape));
  }

  /// That of the value, unless the store would then have to transpose.
  Form form_of(const Node& store, const Form& natural) {
    if (store.rivals == Rivals::InOrder) return {&store.shape};
    if (natural.order.empty()) return natural;
    const Access write{store.buffer, compose(natural.map_into(store.shape), store.map)};
    const bool is_contiguous =
        store.indices().empty() &&
        contiguous_dim(builder_.program(), write) == std::ssize(*natural.shape) - 1;
    return is_contiguous ? natural : Form{&store.shape};
  }

  Value add_store(const Node& original, Node store) {
    const Form form = form_of(original, facts_[original.operands[0]].natural);
    const auto reads_target = [&](Value operand) {
      return !facts_[operand].stored &&
             facts_[operand].classes_read.contains(alias_class(store.buffer));
    };
    if (std::ranges::any_of(original.operands, reads_target)) {
      const Statement statement(store);
      const auto is_elsewhere = [&](const Access& read) {
        return alias_class(read.buffer) == alias_class(store.buffer) &&
               (read.buffer != store.buffer || read.map.index != store.map.index ||
                !store.indices().empty());
      };
      for (size_t k = 0; k < store.operands.size(); ++k) {
        if (reads_target(original.operands[k]) &&
            std::ranges::any_of(statement.reads, is_elsewhere))
          store.operands[k] = spill(store.operands[k], form);
      }
    }
    if (*form.shape != store.shape || !form.order.empty()) {
      store.map = compose(form.map_into(store.shape), store.map);
      for (Value& operand : store.operands) operand = in_form(operand, form);
      store.shape = *form.shape;
    }
    return builder_.add(std::move(store));
  }

  Builder& builder_;
  const Storage& storage_;
  CostModel& model_;
  const Budget& budget_;
  std::unordered_map<const Node*, Facts> facts_;
  std::unordered_map<const Node*, int> position_;
  std::unordered_map<int, int> last_write_;
  /// The buffers in which steps that were planned earlier leave their products.
  std::set<int> products_;
  /// By buffer, the home of the value that was stored to it.
  std::map<int, int> moved_;
};

}  // namespace

void materialize(Builder& builder, const Block& block, const Storage& storage, CostModel& model,
                 const std::set<Value>& always_stored) {
  Materializer(builder, storage, model).run(block, always_stored);
}

}  // namespace tegula::passes
