// Lets `verify` follow floats that are added or multiplied at duplicate indices, in any order.
//
// After each such write, the program reads the places back and stores them again. That changes
// nothing, but the read can be tapped, checked against a bound, and carried on from.
#pragma once

#include <map>

#include "calculator/calculator.h"

namespace tegula {

bool is_unordered_sum(const ir::Node& node);
/// Such a Load is marked as a promise, which no other is.
bool is_read_back(const ir::Node& node);
ir::Program with_read_backs(const ir::Program& traced);

class SumBounds {
 public:
  /// Of a program that `with_read_backs` gave.
  explicit SumBounds(const ir::Program& program);

  /// Must see each value of the program as the calculator makes it.
  void observe(const ir::Node& node, const calculator::Elements& result);
  /// For each element of a read-back, whether some order of its terms could give `got`.
  std::vector<bool> accepts(const ir::Node& read_back,
                            const std::vector<const calculator::Elements*>& indices,
                            const calculator::Elements& expected, const std::vector<ir::Bits>& got,
                            const int64_t* symbols) const;

 private:
  /// By read-back, the write before it.
  std::map<const ir::Node*, const ir::Node*> writes_;
  std::map<ir::Value, std::vector<ir::Bits>> terms_;
};

}  // namespace tegula
