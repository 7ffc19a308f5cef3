#include "ops/lookalikes.h"

#include <algorithm>

#include "ops/common.h"
#include "ops/footprint.h"
#include "ops/marks.h"

namespace tegula {

using Origin = std::shared_ptr<const ir::Origin>;

struct Element {
  ir::IndexMap place;
  Origin origin;
  /// A later write to it by way of another tensor.
  Origin overwritten = {};
  /// An in-place operator on it that no assignment has followed. This outlives the element.
  std::shared_ptr<Origin> updated = std::make_shared<Origin>();
};

/// What one storage has to do with others.
struct Lookalikes {
  /// Of a copy.
  struct Source {
    std::shared_ptr<Storage> storage;
    ir::IndexMap place;
    ops::ViewIn library;
    Origin origin;
    std::string as_view;
    /// Of a reshape, which is a view only where strides can express it.
    std::optional<ir::Shape> new_shape = {};
  };

  std::optional<Source> source;
  std::vector<std::weak_ptr<Storage>> copies;
  std::vector<std::weak_ptr<Element>> elements;
  /// Set once a write to another storage would have changed this one: the error for reading it.
  std::string ambiguity;
};

namespace ops {
namespace {

Lookalikes& lookalikes_of(Storage& storage) {
  if (!storage.lookalikes) storage.lookalikes = std::make_shared<Lookalikes>();
  return *storage.lookalikes;
}

/// Whether `condition` holds, in which case a guard holds later calls to it.
bool can_rely_on(const Expr& condition) {
  return trace().example(condition) == 1 && trace().decide_equal(condition, 1);
}

/// Whether a dim of the new shape spans two of the source that are not adjacent in memory. Only an
/// argument's strides are known: the caller's library lays out its results in its own way.
bool has_no_view(const Lookalikes::Source& source) {
  const int buffer = source.storage->buffer;
  if (trace().argument_in(buffer) == nullptr) return false;
  const Shape& sizes = source.place.domain;
  const Expr offset = ir::dot(source.place.index, builder().program().buffers[buffer].strides);
  const std::vector<Expr> axes = ir::axes_of(sizes);
  std::optional<Expr> outer_stride;
  Expr outer_count = 1;
  // That each dim so far is 1 or more than that, as in this call.
  Expr is_alike = 1;
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    if (trace().example(sizes[dim]) == 1) {
      is_alike = ir::min(is_alike, ir::equals(sizes[dim], 1));
      continue;
    }
    is_alike = ir::min(is_alike, ir::at_least(sizes[dim], 2));
    const std::optional<Expr> stride = ir::slope(offset, axes[dim]);
    if (outer_stride && stride) {
      Expr spans_gap = ir::min(is_alike, 1 - ir::equals(*outer_stride, *stride * sizes[dim]));
      Expr count = 1;
      for (const Expr& size : *source.new_shape) {
        count = count * size;
        spans_gap = ir::min(spans_gap, 1 - ir::equals(count, outer_count));
      }
      if (can_rely_on(spans_gap)) return true;
    }
    outer_stride = stride;
    outer_count = outer_count * sizes[dim];
  }
  return can_rely_on(ir::equals(outer_count, 0));
}

bool shares_memory(const Lookalikes::Source& source) {
  return (source.library == ViewIn::Both || !trace().follows_numpy()) &&
         !(source.new_shape && has_no_view(source));
}

/// 1 or 0 where that can be told.
std::optional<int64_t> overlap(const IndexMap& a, const IndexMap& b) {
  if (!a.conditions.empty() || !b.conditions.empty()) return std::nullopt;
  const Footprint first(a);
  const Footprint second(b);
  const Expr meet = trace().resolve(first.meets(second));
  if (meet == 0 && !(first.is_whole && second.is_whole)) return std::nullopt;
  return meet.constant();
}

std::string ambiguity_of(const Lookalikes::Source& source) {
  return source.origin->describe(text(
             "this result is a copy here, but in PyTorch",
             source.library == ViewIn::Both ? " and NumPy" : "",
             " it shares memory with its source. One of the two is written and the other is used "
             "afterwards, so say which you mean: ",
             source.as_view, " to share, or .clone() after it for a copy")) +
         OpScope::origin()->also();
}

/// Marks all that would share memory with `storage`, except by way of `from`. `place` is where
/// `storage` was written, if that is known.
void spread_write(const std::shared_ptr<Storage>& storage, const Storage* from,
                  const IndexMap* place) {
  Lookalikes& own = *storage->lookalikes;
  const auto reach = [&](const std::shared_ptr<Storage>& other, const Lookalikes::Source& link) {
    if (other.get() == from || !shares_memory(link)) return;
    const std::shared_ptr<Lookalikes> marked = other->lookalikes;
    // The caller reads an argument, whether or not the function does.
    if (marked->ambiguity.empty() && trace().argument_in(other->buffer) != nullptr) {
      trace().check_at_end([marked] {
        if (!marked->ambiguity.empty()) fail(ErrorKind::Trace, marked->ambiguity);
      });
    }
    marked->ambiguity = ambiguity_of(link);
    spread_write(other, storage.get(), nullptr);
  };
  if (own.source) reach(own.source->storage, *own.source);
  std::erase_if(own.copies, [](const std::weak_ptr<Storage>& copy) { return copy.expired(); });
  for (const std::weak_ptr<Storage>& weak : own.copies) {
    const std::shared_ptr<Storage> copy = weak.lock();
    const Lookalikes::Source& link = *copy->lookalikes->source;
    if (place == nullptr || overlap(*place, link.place) != 0) reach(copy, link);
  }
}

void spread_to_other_arguments(const Storage& written) {
  const ir::ArrayView* array = trace().argument_in(written.buffer);
  if (array == nullptr) return;
  for (const std::weak_ptr<Storage>& weak : trace().copied_arguments()) {
    const std::shared_ptr<Storage> other = weak.lock();
    if (other && other.get() != &written &&
        ir::overlap_of(*array, *trace().argument_in(other->buffer)) != ir::Overlap::Disjoint)
      spread_write(other, nullptr, nullptr);
  }
}

/// Whether `write` puts a copy back where it came from, as in `h = x.float(); h *= 2; x.copy_(h)`.
bool writes_back(const Lookalikes& own, const ir::Node& write) {
  const Value value = write.operands[0];
  return write.op == ir::Op::Store && value->op == ir::Op::Load &&
         std::ranges::any_of(own.copies, [&](const std::weak_ptr<Storage>& weak) {
           const std::shared_ptr<Storage> copy = weak.lock();
           return copy && copy->buffer == value->buffer &&
                  (copy->last_write == nullptr || copy->last_write->id < value->id) &&
                  value->map.is_identity_of(value->shape) &&
                  write.map.index == copy->lookalikes->source->place.index &&
                  write.shape == copy->lookalikes->source->place.domain;
         });
}

[[noreturn]] void reject_element(const Origin& element, std::string_view what, const Origin& by) {
  fail(ErrorKind::Trace,
       element->describe(
           text("this element is a view here, but NumPy copies it, and ", what,
                ". Say which you mean: x[i, ...] for a view, or tg.clone(x[i]) for a copy")),
       by->also());
}

}  // namespace

Tensor as_lookalike(const Tensor& copy, const Tensor& source, ViewIn library,
                    std::string_view as_view) {
  const TensorState& from = source.state();
  if (trace().overlaps_another(from.storage->buffer))
    trace().copied_arguments().push_back(from.storage);
  lookalikes_of(*from.storage).copies.push_back(copy.state().storage);
  lookalikes_of(*copy.state().storage).source = {from.storage, from.view, library,
                                                 OpScope::origin(), std::string(as_view)};
  return copy;
}

void note_reshape(const Tensor& copy, const Tensor& source, ViewIn library) {
  as_lookalike(copy, source, library, "tg.reshape(x, shape, alias=True)");
  copy.state().storage->lookalikes->source->new_shape = copy.state().valid();
}

Tensor as_itself(const Tensor& source) {
  const Tape::Resumed resumed;
  return as_lookalike(clone(source), source, ViewIn::PyTorch, "the tensor itself");
}

Tensor as_itself_or_copy(const Tensor& source) {
  const Tensor itself = as_itself(source);
  if (!tape().is_paused() || !is_float(source.dtype())) return itself;
  const Rule refuses = {[](const Pull&) -> Values {
    reject(ErrorKind::Derivative,
           "under no_grad, PyTorch gives the tensor itself here, with its gradient, or a copy "
           "without one, as its strides have it. Add .detach(), or move this out of the block");
  }};
  Value& elements = itself.state().storage->value;
  elements = with_rule({elements}, {refuses, {elements}})[0];
  return itself;
}

bool may_be_one_tensor(const Tensor& a, const Tensor& b) {
  const auto first_of = [](const Storage* storage) {
    while (storage->lookalikes && storage->lookalikes->source &&
           !storage->lookalikes->source->new_shape)
      storage = storage->lookalikes->source->storage.get();
    return storage;
  };
  const Storage* left = a.state().storage.get();
  const Storage* right = b.state().storage.get();
  return left != nullptr && right != nullptr && left != right &&
         a.state().shape == b.state().shape && first_of(left) == first_of(right);
}

Tensor as_element(const Tensor& view) {
  TensorState state = view.state();
  state.element = std::make_shared<Element>(Element{state.view, OpScope::origin()});
  lookalikes_of(*state.storage).elements.push_back(state.element);
  return Tensor(std::make_shared<const TensorState>(std::move(state)));
}

void note_write_beside_lookalikes(const TensorState& tensor, const ir::Node& write) {
  spread_to_other_arguments(*tensor.storage);
  if (!tensor.storage->lookalikes) return;
  Lookalikes& own = *tensor.storage->lookalikes;
  std::erase_if(own.elements, [](const std::weak_ptr<Element>& e) { return e.expired(); });
  for (const std::weak_ptr<Element>& weak : own.elements) {
    const std::shared_ptr<Element> element = weak.lock();
    if (element != tensor.element && overlap(write.map, element->place) == 1)
      element->overwritten = write.origin;
  }
  if (writes_back(own, write)) return own.ambiguity.clear();
  spread_write(tensor.storage, nullptr, &write.map);
}

void note_update(const TensorState& tensor) {
  if (!tensor.element) return;
  *tensor.element->updated = OpScope::origin();
  trace().check_at_end([origin = tensor.element->origin, updated = tensor.element->updated] {
    if (*updated && trace().follows_numpy())
      reject_element(origin, "it is then updated in place", *updated);
  });
}

void note_assignment(const TensorState& dst, const TensorState& src) {
  if (!src.element || dst.storage != src.storage || dst.view != src.view) return;
  *src.element->updated = src.element->overwritten = nullptr;
}

void require_unambiguous(const TensorState& tensor) {
  const Lookalikes* own = tensor.storage->lookalikes.get();
  if (own != nullptr && !own->ambiguity.empty()) fail(ErrorKind::Trace, own->ambiguity);
  if (tensor.element && tensor.element->overwritten && trace().follows_numpy()) {
    reject_element(tensor.element->origin, "its place is written before it is used",
                   tensor.element->overwritten);
  }
}

}  // namespace ops
}  // namespace tegula
