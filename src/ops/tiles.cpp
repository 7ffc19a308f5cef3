// Control flow, and the ops that write tiles.
#include <array>

#include "ops/elementwise.h"
#include "ops/region.h"

namespace tegula {

using namespace ops;

namespace {

/// No op is current while `body` runs, so that each of its ops names its own line.
void run_region(std::string_view op, Location where, const std::function<Region()>& make,
                const std::function<void(const Sizes&)>& body) {
  Region region = [&] {
    const OpScope scope(op, where);
    return make();
  }();
  while (region.next()) body(region.indices());
}

/// The part of `dst` that `src` covers at `offsets`, and the elements that go there.
struct Piece {
  TensorState window;
  Shape offsets;
  Value elements;
  /// How much of the window `dst` has, whether or not `src` fills it.
  Shape room;

  void write(std::optional<Primitive> atomic = {}) const {
    trace().running_results().note_write(ops::write(window, elements, atomic), room);
  }
};

Piece piece_of(In dst, In src, const Sizes& offsets) {
  if (dst.tensor() == nullptr || src.tensor() == nullptr)
    reject(ErrorKind::Type, "dst and src must be tensors, got a scalar");
  const TensorState target = traced(dst);
  const TensorState source = traced(src);
  if (source.dtype != target.dtype) {
    reject(ErrorKind::Type, "src is ", source.dtype, " but dst is ", target.dtype,
           ". Cast src first");
  }
  const Shape starts = offsets_of(offsets);
  if (source.rank() != target.rank() || starts.size() != target.shape.size()) {
    reject(ErrorKind::Value, "src needs a dim, and offsets an entry, for each dim of dst ",
           describe(target), "; got ", describe(source), " and offsets ", trace().show(starts));
  }
  const TensorState window = window_onto(target, source.shape, starts, source.valid()).state();
  return {window, starts, builder().reindex(read(source), IndexMap::identity(window.valid())),
          window_onto(target, source.shape, starts, source.shape).state().valid()};
}

void require_apart(const std::vector<Piece>& pieces, size_t first, size_t second) {
  Expr overlap = 1;
  const Piece& a = pieces[first];
  const Piece& b = pieces[second];
  for (size_t dim = 0; dim < a.offsets.size(); ++dim) {
    const Expr end =
        ir::min(a.offsets[dim] + a.window.valid()[dim], b.offsets[dim] + b.window.valid()[dim]);
    overlap = overlap * ir::at_least(end - 1, ir::max(a.offsets[dim], b.offsets[dim]));
  }
  trace().expect(1 - overlap, ErrorKind::Value,
                 text("parallel=True promises that no pieces overlap, but pieces ", first, " and ",
                      second, " do"));
}

/// Two sizes that were checked to be equal are one from then on, which simplifies ragged tiles.
void unify_sizes(const Expr& holds) {
  const ir::Atom* test = holds.atom();
  if (test == nullptr || test->kind != ir::Atom::Kind::IsZero || trace().example(holds) != 1)
    return;
  const Expr first({test->operands[0].terms().front()}, 0);
  trace().decide_equal(first, first - test->operands[0]);
}

}  // namespace

void parallel(const Sizes& sizes, const Sizes& step, const std::function<void(const Sizes&)>& body,
              Location where) {
  run_region("parallel", where, [&] { return Region::parallel(sizes, step); }, body);
}

void parallel(const Scalar& size, const Scalar& step,
              const std::function<void(const Scalar&)>& body, Location where) {
  parallel(Sizes{size}, Sizes{step}, [&](const Sizes& indices) { body(indices[0]); }, where);
}

void loop(const Scalar& start, const Scalar& stop, const Scalar& step,
          const std::function<void(const Scalar&)>& body, Location where) {
  run_region(
      "loop", where, [&] { return Region::loop(start, stop, step); },
      [&](const Sizes& indices) { body(indices[0]); });
}

void when(In cond, const std::function<void()>& body) {
  run_region(
      "when", cond.where(), [&] { return Region::when(cond); },
      [&](const Sizes& /*none*/) { body(); });
}

void check(In cond, const std::string& message) {
  record("check", cond.where(), [&] {
    if (const Scalar* scalar = cond.scalar()) {
      const Expr holds = expr_of(scalar->is_bool() ? *scalar : *scalar != 0);
      trace().expect(holds, ErrorKind::Value, message);
      unify_sizes(holds);
    } else {
      const Value holds = builder().cast(read(traced(cond)), bool_);
      builder().add({.op = ir::Op::Check,
                     .shape = holds->shape,
                     .operands = {holds},
                     .fault = {ErrorKind::Value, message}});
    }
    return std::vector<Tensor>();
  });
}

void depend(const OperandList& tensors) {
  record("depend", where_of(tensors), [&] {
    for (const Operand& operand : tensors)
      builder().add({.op = ir::Op::Barrier, .buffer = buffer_of(traced(operand))});
    return std::vector<Tensor>();
  });
}

Tensor assemble_(In dst, In src, const Sizes& offsets) {
  return assemble_(dst, std::vector{Placed{src, offsets}});
}

Tensor assemble_(In dst, const std::vector<Placed>& pieces, bool parallel) {
  return record("assemble_", dst.where(), [&] {
    std::vector<Piece> placed;
    for (const auto& [src, offsets] : pieces) placed.push_back(piece_of(dst, src, offsets));
    for (size_t second = 0; parallel && second < placed.size(); ++second) {
      for (size_t first = 0; first < second; ++first) require_apart(placed, first, second);
    }
    for (const Piece& piece : placed) piece.write();
    return written(dst);
  });
}

Tensor atomic_(In dst, In src, const Sizes& offsets, Atomic op) {
  return record("atomic_", dst.where(), [&] {
    const Piece piece = piece_of(dst, src, offsets);
    accepted_dtype(piece.window.dtype, Takes::Numbers);
    constexpr std::array kPrimitives = {Primitive::Add, Primitive::Maximum, Primitive::Minimum};
    piece.write(kPrimitives.at(static_cast<size_t>(op)));
    return written(dst);
  });
}

}  // namespace tegula
