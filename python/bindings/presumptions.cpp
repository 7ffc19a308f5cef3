#include "presumptions.h"

#include <algorithm>

#include "arrays.h"

namespace tegula::python {
namespace {

[[noreturn]] void refuse_attribute(const std::string& name, const ir::Origin& line) {
  fail(ErrorKind::Trace,
       line.describe(text("a traced tensor does not have the attributes that were set on an "
                          "argument, such as `",
                          name, "`. Read it in the caller, and pass the answer")));
}

}  // namespace

void Presumptions::note_missing(const std::string& attribute, const ir::Origin& line) {
  missing_.emplace(attribute, line);
}

void Presumptions::note_distinct(const ir::Origin& line) {
  if (!distinct_) distinct_ = line;
}

void Presumptions::require(std::span<PyObject* const> arrays) const {
  for (PyObject* array : arrays) {
    for (const auto& [name, line] : missing_) {
      if (torch::is_tensor(array) && nb::hasattr(array, from_text(name)))
        refuse_attribute(name, line);
    }
    if (!distinct_ || std::ranges::count(arrays, array) == 1) continue;
    fail(ErrorKind::Trace,
         distinct_->describe("one array was passed twice, but each argument is a traced tensor of "
                             "its own. Compare them in the caller, and pass the answer"));
  }
}

void Presumptions::refuse_attributes() const {
  for (const auto& [name, line] : missing_) refuse_attribute(name, line);
}

}  // namespace tegula::python
