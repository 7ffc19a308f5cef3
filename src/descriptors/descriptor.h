// The one statement of an operator's interface. Its errors and its output mask, its Python
// function, its PyTorch schema and its C entry all take their names from here.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tegula {

struct Descriptor {
  struct Parameter {
    std::string type;
    std::string name;
    /// A Python literal; empty if there is no default.
    std::string default_value;
    bool is_keyword_only;
  };
  struct Field {
    std::string name;
    bool is_default;
  };

  std::string_view name;
  /// As in a PyTorch schema, in the order of the C++ function. `Tensor|float` makes an overload for
  /// each, and `Quantizers` and `Static?` stand for the parts of those.
  std::string_view signature;
  /// The fields between spaces. Those in brackets are computed only on request.
  std::string_view results;
  /// For `tg.nn`: the named tuple, if there are several fields, and the docstring.
  const char* result_class = "";
  const char* doc = "";

  std::vector<Parameter> parameters() const;
  std::vector<Field> fields() const;
};

}  // namespace tegula
