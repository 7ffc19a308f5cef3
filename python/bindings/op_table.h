// Turns a C++ op, with a Python signature and a docstring, into a Function of the module's `ops`.
#pragma once

#include "convert.h"
#include "function.h"

namespace tegula::python {

class OpTable {
 public:
  /// Operators are those of `tg.nn`, which are differentiable.
  enum class Family : uint8_t { Ops, Operators };
  using Body =
      std::function<nb::object(std::span<const nb::object>, const std::vector<std::string>&)>;

  explicit OpTable(Family family = Family::Ops) : family_(family) {}

  /// `signature` is as in Python, with literal defaults. `*name` marks a list that may also be
  /// given item by item; the parameters after it, or after a bare `*`, are keyword-only. The ints
  /// of `%name` are run-time values modulo 2^64, so a new one compiles nothing.
  template <typename Result, typename... Types>
  void def(const char* name, const char* signature, const std::string& doc,
           Result (*op)(Types...)) {
    const auto body = [op](std::span<const nb::object> values,
                           const std::vector<std::string>& names) {
      return [&]<size_t... Position>(std::index_sequence<Position...>) {
        // Braces convert the arguments from left to right.
        const std::tuple<std::decay_t<Types>...> converted{
            Convert<std::decay_t<Types>>::from(values[Position], names[Position])...};
        return to_python(std::apply(op, converted));
      }(std::index_sequence_for<Types...>());
    };
    add(name, signature, doc, {Convert<std::decay_t<Types>>::annotation()...},
        result_annotation<Result>(), body);
  }

  /// As `def`, for a body that converts its own arguments. It gets their values and names.
  void add(const char* name, std::string_view signature, const std::string& doc,
           const std::vector<std::string>& annotations, const char* result, const Body& body);

  Function& operator[](const char* name) const { return nb::cast<Function&>(ops_[name]); }
  const nb::dict& ops() const { return ops_; }

 private:
  template <typename Result>
  static const char* result_annotation() {
    if constexpr (std::is_same_v<Result, Tensor>) return "Tensor";
    if constexpr (std::is_same_v<Result, ValuesAndIndices>) return "ValuesAndIndices";
    return std::is_same_v<Result, nb::object> ? "Any" : "tuple[Tensor, ...]";
  }

  Family family_;
  nb::dict ops_;
  nb::dict literals_;
};

void def_random(OpTable& table);
void def_debugging(OpTable& table);
void def_combiners(OpTable& table);
void def_indexing(OpTable& t);
void def_quantization(OpTable& t);

}  // namespace tegula::python
