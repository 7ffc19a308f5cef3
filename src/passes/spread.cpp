#include "passes/spread.h"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

namespace {

bool is_small(const Access& read) { return read.map.conditions.empty() && read.map.broadcasts(); }

/// The kept dim along which most of the statement's data are contiguous, then the one that goes on
/// from there, and so on.
std::vector<int> dense_dims(const Program& program, const Statement& statement,
                            const Sizes& sizes) {
  const Shape& kept = statement.kept();
  const std::optional<int> inner = main_direction(program, statement.reads, sizes);
  if (!inner || *inner >= std::ssize(kept)) return {};
  std::vector<int> dims = {*inner};
  for (const Access& read : statement.reads) {
    if (dims.size() > 1 || read.map.broadcasts() || contiguous_dim(program, read) != inner)
      continue;
    const Expr offset = offset_of(program, read);
    std::vector<int> rest = statement.long_axes();
    for (Expr run = kept[*inner]; std::erase(rest, dims.back()) > 0;) {
      const auto next = std::ranges::find_if(
          rest, [&](int dim) { return slope(offset, axis(dim, kept[dim])) == run; });
      if (next == rest.end()) break;
      dims.push_back(*next);
      run = run * kept[*next];
    }
  }
  return dims;
}

/// `statement` after copies of its small reads. `inner_dims` says with which dims each copy ends,
/// the last first; none leaves the read as it is. Empty if no copy is wanted, or one is not small.
std::vector<Statement> with_copies(
    Builder& scratch, const Statement& statement, const Sizes& sizes,
    const std::function<std::vector<int>(const Access&)>& inner_dims) {
  Program& program = scratch.program();
  const Shape& domain = statement.domain();
  std::vector<Statement> steps;
  std::vector<std::pair<Access, Access>> replaced;
  for (const Access& read : statement.reads) {
    std::vector<int> dims = is_small(read) ? inner_dims(read) : std::vector<int>();
    if (dims.empty()) continue;
    for (int dim = static_cast<int>(domain.size()); dim-- > 0;) {
      if (read.map.uses_axis(dim) && std::ranges::count(dims, dim) == 0) dims.push_back(dim);
    }
    std::ranges::reverse(dims);
    IndexMap to_domain = IndexMap::permutation(domain, dims);
    if (sizes.count(to_domain.domain) == sizes.count(domain)) return {};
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
  if (steps.empty()) return {};

  const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
    const auto found =
        std::ranges::find(replaced, Access{buffer, map}, &std::pair<Access, Access>::first);
    return found == replaced.end() ? nullptr
                                   : scratch.load(found->second.buffer, found->second.map);
  };
  steps.emplace_back(*Rebuilder(scratch, statement, Rebuilder::Broadcasts::Flatten, forward)
                          .whole(IndexMap::identity(statement.kept())));
  return steps;
}

}  // namespace

std::vector<Statement> spread_operands(Builder& scratch, CostModel& model, Surveyor& surveyor,
                                       const Statement& statement) {
  if (statement.is_routine() || std::ranges::none_of(statement.reads, is_small)) return {statement};
  const Program& program = scratch.program();
  const Sizes& sizes = surveyor.sizes();
  const std::vector<int> dense = dense_dims(program, statement, sizes);
  if (dense.empty()) return {statement};

  std::vector<std::vector<Statement>> forms;
  forms.push_back(with_copies(scratch, statement, sizes, [&](const Access& read) {
    std::vector<int> dims = {dense[0]};
    if (dense.size() > 1 && read.map.uses_axis(dense[1])) dims.push_back(dense[1]);
    const bool is_result = program.buffers[read.buffer].kind == Buffer::Kind::Temporary;
    const bool is_wanted = read.map.uses_axis(dense[0]) ? contiguous_dim(program, read) != dense[0]
                                                        : is_result && dims.size() > 1;
    return is_wanted ? dims : std::vector<int>();
  }));
  // While the dims so far make only a short run, all operands may be repeated along one more.
  std::vector<int> run = {dense[0]};
  double length = 1;
  while (run.size() < dense.size()) {
    length *= sizes.extent(statement.kept()[run.back()]);
    if (length >= model.target().rates.short_run) break;
    run.push_back(dense[run.size()]);
    forms.push_back(with_copies(scratch, statement, sizes, [&](const Access& read) {
      const auto uses = [&](int dim) { return read.map.uses_axis(dim); };
      return std::ranges::any_of(run, uses) ? run : std::vector<int>();
    }));
  }
  std::erase_if(forms, [](const std::vector<Statement>& form) { return form.empty(); });
  return model.fastest_form(surveyor, statement, std::move(forms));
}

}  // namespace tegula::passes
