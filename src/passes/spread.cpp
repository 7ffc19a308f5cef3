#include "passes/spread.h"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

namespace {

/// The kept dim along which most of the statement's data are contiguous, and the one that goes on
/// from there, or -1.
std::optional<std::array<int, 2>> contiguous_pair(const Program& program,
                                                  const Statement& statement, const Sizes& sizes) {
  const Shape& kept = statement.kept();
  const std::optional<int> inner = main_direction(program, statement.reads, sizes);
  if (!inner || *inner >= std::ssize(kept)) return std::nullopt;
  for (const Access& read : statement.reads) {
    if (read.map.broadcasts() || contiguous_dim(program, read) != inner) continue;
    const Expr offset = offset_of(program, read);
    for (const int outer : statement.long_axes()) {
      if (outer != inner && slope(offset, axis(outer, kept[outer])) == kept[*inner])
        return {{outer, *inner}};
    }
  }
  return {{-1, *inner}};
}

}  // namespace

std::vector<Statement> spread_operands(Builder& scratch, CostModel& model, Surveyor& surveyor,
                                       const Statement& statement) {
  Program& program = scratch.program();
  const auto is_small = [&](const Access& read) {
    return read.map.conditions.empty() && read.map.broadcasts();
  };
  if (statement.is_routine() || std::ranges::none_of(statement.reads, is_small)) return {statement};
  const std::optional<std::array<int, 2>> pair =
      contiguous_pair(program, statement, surveyor.sizes());
  if (!pair) return {statement};

  const auto [outer, inner] = *pair;
  const Shape& domain = statement.domain();
  std::vector<Statement> steps;
  std::vector<std::pair<Access, Access>> replaced;
  for (const Access& read : statement.reads) {
    if (!is_small(read)) continue;
    const bool is_result = program.buffers[read.buffer].kind == Buffer::Kind::Temporary;
    if (read.map.uses_axis(inner) ? contiguous_dim(program, read) == inner
                                  : !is_result || outer < 0 || !read.map.uses_axis(outer))
      continue;
    std::vector<int> dims;
    for (int dim = 0; dim < std::ssize(domain); ++dim) {
      if (dim != outer && dim != inner && read.map.uses_axis(dim)) dims.push_back(dim);
    }
    if (outer >= 0 && read.map.uses_axis(outer)) dims.push_back(outer);
    dims.push_back(inner);
    IndexMap to_domain = IndexMap::permutation(domain, dims);
    if (surveyor.sizes().count(to_domain.domain) == surveyor.sizes().count(domain))
      return {statement};
    const IndexMap whole = IndexMap::identity(to_domain.domain);
    // An empty statement reads nothing, so neither may its copy.
    to_domain.require_nonnegative(element_count(domain) - 1);
    scratch.set_origin(statement.root->origin);
    const Value spread = scratch.load(read.buffer, compose(to_domain, read.map));
    Access copy{program.add_buffer(Buffer::Kind::Temporary, spread->dtype, whole.domain), {domain}};
    for (const int dim : dims) copy.map.index.push_back(axis(dim, domain[dim]));
    steps.emplace_back(*scratch.store(copy.buffer, whole, spread));
    replaced.emplace_back(read, copy);
  }
  if (steps.empty()) return {statement};

  const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
    const auto found =
        std::ranges::find(replaced, Access{buffer, map}, &std::pair<Access, Access>::first);
    return found == replaced.end() ? nullptr
                                   : scratch.load(found->second.buffer, found->second.map);
  };
  steps.emplace_back(*Rebuilder(scratch, statement, Rebuilder::Broadcasts::Flatten, forward)
                          .whole(IndexMap::identity(statement.kept())));
  return model.fastest_form(surveyor, statement, {steps});
}

}  // namespace tegula::passes
