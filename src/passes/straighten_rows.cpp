#include "passes/straighten_rows.h"

#include <algorithm>

namespace tegula::passes {

using namespace ir;

namespace {

/// `read` with its last dim in parts, if only then it is contiguous along some dim but the last.
std::optional<Access> in_parts(const Program& program, const Access& read, const Sizes& sizes) {
  if (!read.map.conditions.empty() || read.map.broadcasts() || contiguous_dim(program, read))
    return std::nullopt;
  const Shape parts = parts_of_last_dim(program, read, sizes);
  const Access split{read.buffer,
                     compose(with_last_dim_in_parts(read.map.domain, parts), read.map)};
  const std::optional<int> dim = contiguous_dim(program, split);
  return dim && *dim + 1 < std::ssize(split.map.domain) ? std::optional(split) : std::nullopt;
}

}  // namespace

std::vector<std::vector<Statement>> straighten_rows(Builder& scratch,
                                                    std::span<const Statement> statements,
                                                    const Sizes& sizes, const CostModel& model) {
  Program& program = scratch.program();
  std::vector<std::vector<Statement>> runs(1);
  /// By read, the buffer that has its elements in order.
  std::vector<std::pair<Access, int>> copies;
  const auto copy_for = [&](const Access& read) {
    return std::ranges::find(copies, read, &std::pair<Access, int>::first);
  };
  const Rebuilder::Forward forward = [&](int buffer, const IndexMap& map) -> Value {
    const auto copy = copy_for({buffer, map});
    if (copy == copies.end()) return nullptr;
    return scratch.load(copy->second,
                        IndexMap::reshape(map.domain, program.buffers[copy->second].shape));
  };

  for (const Statement& statement : statements) {
    std::vector<Statement> added;
    bool reads_a_copy = false;
    const bool is_large = sizes.count(statement.domain()) >= model.target().budget.telling_elements;
    for (const Access& read : statement.reads) {
      if (statement.reduce == nullptr || !is_large) break;
      const std::optional<Access> split = in_parts(program, read, sizes);
      reads_a_copy |= split.has_value();
      if (!split || copy_for(read) != copies.end()) continue;
      scratch.set_origin(statement.reduce->origin);
      const Value rows = scratch.load(split->buffer, split->map);
      copies.emplace_back(read,
                          program.add_buffer(Buffer::Kind::Temporary, rows->dtype, rows->shape));
      added.emplace_back(
          *scratch.store(copies.back().second, IndexMap::identity(rows->shape), rows));
    }
    if (!added.empty()) runs.insert(runs.end(), {added, {}});
    runs.back().push_back(
        reads_a_copy
            ? Statement(*Rebuilder(scratch, statement, Rebuilder::Broadcasts::Keep, forward)
                             .whole(IndexMap::identity(statement.kept())))
            : statement);
    std::erase_if(copies, [&](const std::pair<Access, int>& copy) {
      return statement.write && program.buffers[statement.write->buffer].alias_class ==
                                    program.buffers[copy.first.buffer].alias_class;
    });
  }
  std::erase_if(runs, [](const std::vector<Statement>& run) { return run.empty(); });
  return runs;
}

}  // namespace tegula::passes
