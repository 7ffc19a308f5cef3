#include "cuda/plain_matmul.h"

#include <algorithm>
#include <array>

#include "cuda/cublas.h"
#include "passes/sweeps.h"

namespace tegula::cuda {

using namespace ir;

namespace {

/// One of M, N and K, which a counter takes in blocks.
struct Dim {
  Expr counter, count;
  /// Of one block.
  Expr extent;

  Expr block() const { return passes::capacity_of(extent); }

  /// What the blocks add up to, if they lie side by side.
  std::optional<Expr> total() const {
    Expr whole = counter.is_constant() ? extent : count * block();
    if (const Atom* atom = extent.atom();
        atom != nullptr && atom->kind == Atom::Kind::Min && !counter.is_constant())
      whole = atom->operands[atom->operands[0].is_constant() ? 1 : 0] + counter * block();
    if (varies_in_kernel(whole)) return std::nullopt;
    if (counter.is_constant()) return whole;
    const bool tiles_it =
        count == ceil_div(whole, block()) && extent == min(block(), whole - counter * block());
    return tiles_it ? std::optional(whole) : std::nullopt;
  }
};

/// The start, and the strides of the batch, the rows and the columns, of the whole of what `access`
/// takes one block of.
std::optional<std::array<Expr, 4>> whole_matrices(const Program& program, const Node& access,
                                                  const IndexMap& place, const Node& parallel,
                                                  const std::array<Dim, 2>& dims) {
  // `place` is the block's index in its Local buffer, which tells which axis is which dim.
  const std::optional<Strided> strided = as_strided(program, access);
  const std::vector<Expr> axes = axes_of(access.shape);
  if (!strided || place.index.size() != 2) return std::nullopt;
  std::array<Expr, 4> result = {strided->start};
  for (size_t dim = 0; dim < 2; ++dim) {
    const size_t position = std::ranges::find(axes, place.index[dim]) - axes.begin();
    if (place.index[dim] == 0 && dims[dim].extent == 1) continue;
    if (position == axes.size() || access.shape[position] != dims[dim].extent) return std::nullopt;
    result[2 + dim] = strided->strides[position];
    result[0] = result[0] - dims[dim].counter * dims[dim].block() * result[2 + dim];
  }
  const std::vector<Expr> batch(parallel.symbols.begin(), parallel.symbols.end() - 2);
  for (const Expr& counter : batch) {
    if (!counter.is_constant()) result[1] = slope(result[0], counter).value_or(0);
  }
  result[0] = result[0] -
              result[1] * flatten_index(batch, {parallel.shape.begin(), parallel.shape.end() - 2});
  if (std::ranges::any_of(result, varies_in_kernel)) return std::nullopt;
  return result;
}

}  // namespace

void note_plain_matmul(const Program& program, const Node& parallel, const BlockSchedule& schedule,
                       codegen::KernelCode& code) {
  // Either two copies, a Matmul and the result; or zeros, a Loop over the depth, and the result.
  const Block& body = parallel.body;
  const Node* loop = body.size() == 3 && body[1]->op == Op::Loop ? body[1] : nullptr;
  const Block& steps = loop != nullptr ? loop->body : body;
  if (parallel.shape.size() < 2 || steps.size() != (loop != nullptr ? 3 : 4) ||
      body.back()->op != Op::Sweep)
    return;
  const Value matmul = passes::matmul_in(*steps[2]);
  if (matmul == nullptr || !schedule.copies.tiles.contains(steps[0]) ||
      !schedule.copies.tiles.contains(steps[1]))
    return;
  const Node& sums = *steps[2]->body.back();
  if (!sums.map.is_identity_of(sums.shape)) return;
  if (loop == nullptr && !is_zero(matmul->operands[2])) return;
  // A loop that the user wrote runs as written.
  if (loop != nullptr &&
      (loop->origin != matmul->origin || body[0]->op != Op::Sweep || body[0]->body.size() != 2 ||
       !is_zero(body[0]->body[0]) || body[0]->body[1]->buffer != sums.buffer ||
       element_count(body[0]->shape) != element_count(sums.shape) ||
       matmul->operands[2]->op != Op::Load))
    return;

  const Block& finish = body.back()->body;
  const bool is_rounded =
      finish.size() == 3 && finish[1]->is(Primitive::Cast) && finish[2]->operands[0] == finish[1];
  const Node& result = *finish.back();
  if (finish.size() != (is_rounded ? 3 : 2) || finish[0]->buffer != sums.buffer ||
      result.op != Op::Store || program.buffers[result.buffer].kind == Buffer::Kind::Local ||
      !library_has(matmul->operands[0]->dtype, matmul->operands[1]->dtype, result.dtype))
    return;

  const size_t batch_rank = parallel.shape.size() - 2;
  const Dim rows{parallel.symbols[batch_rank], parallel.shape[batch_rank], matmul->shape[0]};
  const Dim columns{parallel.symbols.back(), parallel.shape.back(), matmul->shape[1]};
  const Dim depth{loop != nullptr ? loop->symbols[0] : 0, loop != nullptr ? loop->shape[0] : 1,
                  matmul->operands[0]->shape[1]};
  std::vector<Expr> parameters = {element_count(std::span(parallel.shape).first(batch_rank))};
  for (const Dim* dim : {&rows, &columns, &depth}) {
    if (!dim->total()) return;
    parameters.push_back(*dim->total());
  }

  codegen::PlainMatmul plain{matmul->operands[0]->dtype, result.dtype, matmul->allows_tf32};
  const std::array<std::array<Dim, 2>, 3> dims = {
      {{rows, depth}, {depth, columns}, {rows, columns}}};
  for (size_t which = 0; which < 3; ++which) {
    const bool is_first = which < 2 && steps[0]->body[1]->buffer == matmul->operands[which]->buffer;
    const Block& copy = steps[is_first ? 0 : 1]->body;
    const Node& access = which < 2 ? *copy[0] : result;
    const auto matrices = whole_matrices(program, access, (which < 2 ? copy[1] : finish[0])->map,
                                         parallel, dims[which]);
    if (!matrices) return;
    parameters.insert(parameters.end(), matrices->begin(), matrices->end());
    plain.buffers[which] = access.buffer;
  }
  std::ranges::copy(parameters, plain.sizes.begin());
  code.plain_matmul = plain;
}

}  // namespace tegula::cuda
