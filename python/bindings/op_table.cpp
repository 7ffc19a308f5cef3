#include "op_table.h"

namespace tegula::python {

void OpTable::add(const char* name, std::string_view signature, const std::string& doc,
                  const std::vector<std::string>& annotations, const char* result,
                  const Body& body) {
  Parameters parameters{.takes_numpy_names = true};
  std::vector<std::string> names;
  std::vector<std::string> shown;
  bool keyword_only = false;
  for (size_t start = 0; start < signature.size();) {
    const size_t end = std::min(signature.find(", ", start), signature.size());
    std::string_view entry = signature.substr(start, end - start);
    start = end + 2;
    const bool ends_positional = entry.starts_with('*');
    if (ends_positional) entry.remove_prefix(1);
    if (!entry.empty()) {
      const bool is_seed = entry.starts_with('%');
      if (is_seed) entry.remove_prefix(1);
      const size_t equals = entry.find('=');
      names.emplace_back(entry.substr(0, equals));
      Parameter& parameter = parameters.list.emplace_back(
          Parameter{checked(PyUnicode_InternFromString(names.back().c_str()))});
      parameter.is_size = parameter.is_seed = is_seed;
      if (equals != std::string_view::npos) {
        const nb::object literal = from_text(entry.substr(equals + 1));
        if (!literals_.contains(literal))
          literals_[literal] = nb::module_::import_("ast").attr("literal_eval")(literal);
        parameter.default_value = literals_[literal];
      }
      if (!keyword_only) ++parameters.positional;
      parameters.last_spreads |= ends_positional;
      shown.emplace_back(entry);
    }
    if (ends_positional && start < signature.size()) shown.emplace_back("*");
    keyword_only |= ends_positional;
  }
  ensure(names.size() == annotations.size(),
         text("the signature of ", name, " does not match the op"));

  nb::dict types;
  for (size_t i = 0; i < names.size(); ++i) types[names[i].c_str()] = from_text(annotations[i]);
  types["return"] = result;
  const bool spreads = parameters.last_spreads;
  const nb::object op = nb::cast(Function(
      name, std::move(parameters), {},
      [body, names](std::span<const nb::object> values) { return body(values, names); },
      family_ == Family::Operators));
  op.attr("__name__") = name;
  op.attr("__qualname__") = name;
  op.attr("__module__") = family_ == Family::Ops ? "tegula.ops" : "tegula.nn";
  op.attr("__doc__") = from_text(doc);
  op.attr("__annotations__") = types;
  op.attr("__text_signature__") = from_text(text("(", join(shown), ")"));
  op.attr("_last_spreads") = spreads;
  ops_[name] = op;
}

}  // namespace tegula::python
