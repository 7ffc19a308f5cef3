#include "codegen/source.h"

#include <algorithm>

namespace tegula::codegen {
namespace {

template <typename T>
size_t number_of(std::vector<T>& seen, const T& item) {
  const size_t position = std::ranges::find(seen, item) - seen.begin();
  if (position == seen.size()) seen.push_back(item);
  return position;
}

}  // namespace

std::string Names::buffer(int id) { return text("b", number_of(code_.buffers, id)); }

std::string Names::expr(const ir::Expr& e, const std::map<int, std::string>& axis_names) {
  return to_string(e, [&](const ir::Atom& atom) -> std::optional<std::string> {
    using Kind = ir::Atom::Kind;
    if (atom.kind == Kind::Counter) return text("i", number_of(counters_, atom.id));
    if (atom.kind == Kind::Axis)
      return axis_names.contains(atom.id) ? axis_names.at(atom.id) : text("j", atom.id);
    if (!atom.is_symbol() && atom.kind != Kind::Real) return std::nullopt;
    return text("p", number_of(code_.parameters, ir::Expr(atom)));
  });
}

int Names::status_of(const ir::Node& check) {
  return static_cast<int>(number_of(code_.checks, &check)) + 1;
}

}  // namespace tegula::codegen
