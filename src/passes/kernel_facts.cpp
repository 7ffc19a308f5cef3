#include "passes/kernel_facts.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace tegula::passes {

using namespace ir;

namespace {

/// The stride of every `factor`th point.
Stride coarsened(Stride stride, double factor) {
  if (factor > 1 && factor >= stride.run) return {stride.jump * factor / stride.run};
  stride.step *= factor;
  stride.run /= factor;
  return stride;
}

double bytes_of(const KernelFacts& facts, const Part& part, const Flow& flow) {
  double bytes = flow.element_bytes;
  for (size_t dim = 0; dim < flow.strides.size(); ++dim) {
    const size_t rank = facts.rows.size();
    if (flow.strides[dim].moves()) bytes *= dim < rank ? facts.rows[dim] : part.inner[dim - rank];
  }
  return std::min(bytes, flow.buffer_bytes);
}

/// Whether the reads before `flow` in its part, going the same way, cover its buffer, as the first
/// tap of a stencil does.
bool is_covered(const KernelFacts& facts, const Flow& flow) {
  const Part& part = facts.parts[flow.part];
  double bytes = bytes_of(facts, part, flow) / 2;
  for (const Flow& other : std::span(part.flows.data(), &flow)) {
    if (other.buffer == flow.buffer && other.strides == flow.strides)
      bytes += bytes_of(facts, part, other);
  }
  return bytes > flow.buffer_bytes;
}

}  // namespace

bool Flow::picks_elements() const {
  return std::ranges::any_of(
      strides, [](const Stride& stride) { return stride.is_indexed && stride.step == 1; });
}

std::vector<const Flow*> KernelFacts::main_flows() const {
  std::vector<std::pair<double, const Flow*>> weighed;
  for (const Part& part : parts) {
    for (const Flow& flow : part.flows) {
      if (!flow.is_internal && !flow.is_repeat)
        weighed.emplace_back(bytes_of(*this, part, flow), &flow);
    }
  }
  std::ranges::stable_sort(weighed, std::greater(), [](const auto& entry) { return entry.first; });
  // In elements, so that a mask counts beside the doubles that it selects.
  const auto elements = [](const auto& entry) { return entry.first / entry.second->element_bytes; };
  std::vector<const Flow*> flows;
  for (const auto& entry : weighed) {
    if (entry.first >= elements(weighed.front()) / 2) flows.push_back(entry.second);
  }
  return flows;
}

bool KernelFacts::has_inner_dims() const {
  return std::ranges::any_of(parts, [](const Part& part) { return !part.inner.empty(); });
}

bool KernelFacts::recurs() const { return std::ranges::any_of(parts, &Part::recurs); }

double KernelFacts::row_elements() const {
  double most = 1;
  for (const Part& part : parts)
    most =
        std::max(most, std::reduce(part.inner.begin(), part.inner.end(), 1.0, std::multiplies()));
  return most;
}

Part Surveyor::part_of(const Member& member, const std::vector<double>& rows) {
  const Statement& statement = member.statement;
  const std::vector<Access> accesses = statement.accesses();
  const auto [known, is_new] = strides_.try_emplace(statement.root);
  for (size_t k = 0; is_new && k < accesses.size(); ++k) {
    known->second.push_back(strides_of(program_, accesses[k], sizes_));
    known->second.back().resize(statement.domain().size());
  }

  std::vector<int> inner = member.inner_axes();
  if (statement.reduce != nullptr) inner.push_back(static_cast<int>(statement.kept().size()));
  Part part{.reduces = statement.reduce != nullptr,
            .accumulates = statement.root->op == Op::Accumulate,
            .is_chunk = statement.reduce != nullptr && !statement.reduce->order.is_tree() &&
                        statement.recurrence == nullptr,
            .instructions = static_cast<double>(statement.cost),
            .row_elements = 1,
            .recurs = statement.recurrence != nullptr};
  if (statement.source->takes_whole_rows() && !part.recurs) part.routine = statement.source->op;
  for (const int dim : inner) {
    part.inner.push_back(sizes_.extent(statement.domain()[dim]));
    part.is_constant.push_back(statement.domain()[dim].is_constant());
    part.row_elements = part.row_elements * statement.domain()[dim];
  }

  // The member's row dims may be coarser than the group's: one step of the latter is then several.
  std::vector<std::pair<int, double>> own_dims(rows.size());
  auto own = member.row_axes.rbegin();
  double factor = 1;
  for (size_t dim = rows.size(); dim-- > 0 && !member.row_axes.empty(); factor *= rows[dim]) {
    const auto extent = [&] { return sizes_.extent(statement.kept()[*own]); };
    // A dim that has one element in this call is still a dim, with a stride of its own.
    const auto is_used_up = [&] {
      return factor >= extent() && (rows[dim] > 1 || member.row_axes.rend() - own > int(dim) + 1);
    };
    for (; own + 1 != member.row_axes.rend() && is_used_up(); ++own) factor /= extent();
    own_dims[dim] = {*own, factor};
  }
  for (size_t k = 0; k < accesses.size(); ++k) {
    const Buffer& buffer = program_.buffers[accesses[k].buffer];
    Flow& flow = part.flows.emplace_back(
        Flow{.buffer = accesses[k].buffer,
             .element_bytes = static_cast<double>(itemsize(buffer.dtype)),
             .buffer_bytes = sizes_.count(buffer.shape) * itemsize(buffer.dtype),
             .writes = k == statement.reads.size(),
             .is_temporary = buffer.kind == Buffer::Kind::Temporary});
    for (const auto& [dim, times] : own_dims) {
      flow.strides.push_back(member.row_axes.empty() ? Stride()
                                                     : coarsened(known->second[k][dim], times));
    }
    for (const int dim : inner) flow.strides.push_back(known->second[k][dim]);
    // Each iteration has totals of its own.
    if (part.accumulates && flow.writes) std::fill_n(flow.strides.begin(), rows.size(), Stride());
  }
  return part;
}

KernelFacts Surveyor::facts_of(std::span<const Member> members) {
  KernelFacts facts{
      .tiling = accumulates(members) ? Schedule::Tiling::Lanes : Schedule::Tiling::Blocks,
      .shape = rows_of(members)};
  for (const Expr& extent : facts.shape) {
    facts.dims.push_back({static_cast<int>(facts.rows.size())});
    facts.rows.push_back(sizes_.extent(extent));
  }
  if (const Statement& first = members[0].statement; first.matmul != nullptr) {
    const Shape& domain = first.domain();
    facts.tiling = Schedule::Tiling::Product;
    facts.product.assign(domain.end() - 3, domain.end());
    facts.product.push_back(element_count(std::span(domain).first(domain.size() - 3)));
    facts.operand = first.matmul->operands[0]->dtype;
    facts.b_is_transposed = is_column_major(program_, first.matmul->operands[1]);
    return facts;
  }

  std::map<int, int> reads;
  std::set<int> made, stepped;
  for (const Member& member : members) {
    for (const Access& read : member.statement.reads) ++reads[read.buffer];
    const Node& root = *member.statement.root;
    if (root.op == Op::Accumulate) facts.branch = static_cast<double>(root.order.lanes);
    if (root.op == Op::Store && root.indices().empty()) made.insert(root.buffer);
    if (member.statement.recurrence == nullptr) continue;
    for (const Access& read : member.statement.reads) stepped.insert(read.buffer);
    if (member.statement.reduce == nullptr) stepped.insert(root.buffer);
  }
  std::set<int> touched;
  for (const Member& member : members) {
    Part& part = facts.parts.emplace_back(part_of(member, facts.rows));
    for (Flow& flow : part.flows) {
      flow.part = facts.parts.size() - 1;
      const auto readers = readers_.find(flow.buffer);
      flow.is_internal = flow.is_temporary && made.contains(flow.buffer) &&
                         readers != readers_.end() && readers->second <= reads[flow.buffer];
      flow.is_fleeting = flow.is_internal && stepped.contains(flow.buffer);
      flow.is_repeat = !flow.writes && (touched.contains(flow.buffer) || is_covered(facts, flow));
    }
    for (const Flow& flow : part.flows) touched.insert(flow.buffer);
  }
  return facts;
}

std::vector<std::vector<int>> orders_of(const KernelFacts& facts) {
  std::vector<const Flow*> flows = facts.main_flows();
  // Of equally good orders the first is taken, and stores suffer most from a bad one.
  std::ranges::stable_partition(flows, &Flow::writes);
  std::vector<std::vector<int>> orders;
  for (const Flow* flow : flows) {
    std::vector<int> order = memory_order(std::span(flow->strides).first(facts.rows.size()));
    if (std::ranges::count(orders, order) == 0) orders.push_back(std::move(order));
  }
  if (orders.empty()) orders.push_back(memory_order(std::vector<Stride>(facts.rows.size())));
  return orders;
}

std::vector<std::vector<int>> joined_where_dense(const KernelFacts& facts,
                                                 const std::vector<int>& order) {
  const auto is_dense = [&](int outer, int inner) {
    return std::ranges::all_of(facts.parts, [&](const Part& part) {
      return std::ranges::all_of(part.flows, [&](const Flow& flow) {
        const Stride& a = flow.strides[outer];
        const Stride& b = flow.strides[inner];
        return flow.is_internal || (!a.divides() && !b.divides() && a.is_indexed == b.is_indexed &&
                                    a.step == b.step * facts.rows[inner]);
      });
    });
  };
  std::vector<std::vector<int>> dims;
  for (const int dim : order) {
    if (dims.empty() || !is_dense(dims.back().back(), dim)) dims.emplace_back();
    dims.back().push_back(dim);
  }
  return dims;
}

KernelFacts arranged(const KernelFacts& facts, const std::vector<std::vector<int>>& dims) {
  KernelFacts result = facts;
  result.dims = dims;
  result.shape.assign(dims.size(), 1);
  result.rows.assign(dims.size(), 1);
  for (size_t k = 0; k < dims.size(); ++k) {
    for (const int dim : dims[k]) {
      result.shape[k] = result.shape[k] * facts.shape[dim];
      result.rows[k] *= facts.rows[dim];
    }
  }
  for (Part& part : result.parts) {
    for (Flow& flow : part.flows) {
      std::vector<Stride> strides;
      for (const std::vector<int>& joined : dims) strides.push_back(flow.strides[joined.back()]);
      strides.insert(strides.end(), flow.strides.begin() + std::ssize(facts.rows),
                     flow.strides.end());
      flow.strides = std::move(strides);
    }
  }
  return result;
}

}  // namespace tegula::passes
