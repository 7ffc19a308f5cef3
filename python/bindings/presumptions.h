// What a trace takes for granted about the caller's array objects. A traced tensor cannot answer
// for those, so each call checks them.
#pragma once

#include <map>

#include "python.h"

namespace tegula::python {

class Presumptions {
 public:
  /// The user's line has found no such attribute on a traced tensor.
  void note_missing(const std::string& attribute, const ir::Origin& line);
  /// It has told two traced tensors apart by `is`.
  void note_distinct(const ir::Origin& line);

  bool is_empty() const { return missing_.empty() && !distinct_; }
  /// Refuses a call with these arrays, if a line would have gone otherwise.
  void require(std::span<PyObject* const> arrays) const;
  /// For stand-ins of the caller's tensors, which have none of their attributes.
  void refuse_attributes() const;

 private:
  std::map<std::string, ir::Origin> missing_;
  std::optional<ir::Origin> distinct_;
};

}  // namespace tegula::python
