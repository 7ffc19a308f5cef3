#include "cpu/totals.h"

#include "codegen/spelling.h"
#include "passes/extents.h"

namespace tegula::cpu {

using namespace codegen;
using namespace ir;

namespace {

std::string tree_type(std::string_view kind, const Node& reduce) {
  return text(kind, "<by_", info(reduce.primitive).name, ", ", register_type(reduce.dtype), ">");
}

}  // namespace

Totals::Totals(Context& context, const Node& sweep, Block stores)
    : c_(context),
      length_(sweep.shape.back()),
      stores_(std::move(stores)),
      is_chunked_(!empty() && stores_[0]->operands[0]->order.is_tree() &&
                  !proves_nonnegative(c_.target.tree.chunk - length_)) {}

std::string Totals::identity(const Node& reduce) {
  return spell_constant(identity_of(reduce.primitive, reduce.dtype), reduce.dtype);
}

void Totals::each(const std::function<void(size_t, const Node&, const Node&)>& visit) const {
  for (size_t k = 0; k < stores_.size(); ++k) visit(k, *stores_[k], *stores_[k]->operands[0]);
}

void Totals::numbered_lines(std::string_view pattern) const {
  for (size_t k = 0; k < stores_.size(); ++k) {
    std::string line;
    for (const char letter : pattern) line += letter == '#' ? text(k) : std::string(1, letter);
    c_.out.line(line);
  }
}

void Totals::declare(std::string_view type, std::string_view name) const {
  each([&](size_t k, const Node& /*store*/, const Node& reduce) {
    c_.out.line(tree_type(type, reduce), " ", name, k, "(", identity(reduce), ");");
  });
}

void Totals::declare_stored(std::string_view name, const Shape& columns, const Expr& used) const {
  const Expr slots = min(max(used, 1), c_.target.tree.lanes);
  const auto padded = [&](Shape shape) {
    shape.back() = ceil_div(shape.back(), c_.lanes()) * c_.lanes();
    return element_count(shape);
  };
  each([&](size_t k, const Node& /*store*/, const Node& reduce) {
    const std::string memory =
        c_.take_scratch(padded(passes::capacity_of(columns)) * slots * itemsize(reduce.dtype));
    c_.out.line(tree_type("StoredLanes", reduce), " ", name, k, "(", identity(reduce), ", ", memory,
                ", ", c_.print(padded(columns)), ");");
  });
}

void Totals::each_chunk(const std::function<void()>& body) const {
  const std::string length = c_.print(length_);
  c_.out.block(
      text("for (int64_t chunk = 0; chunk < ", length, "; chunk += ", c_.target.tree.chunk, ")"),
      [&] {
        c_.out.line("const int64_t chunk_end = min(chunk + ", c_.target.tree.chunk, ", ", length,
                    ");");
        body();
      });
}

}  // namespace tegula::cpu
