// The reference calculator: a plain interpreter that defines what the IR means. It works one
// element at a time, checks every access, and shares no arithmetic with the back ends.
#pragma once

#include <functional>
#include <vector>

#include "ir/signature.h"

namespace tegula::calculator {

/// A value's elements in row-major order.
struct Elements {
  std::vector<int64_t> shape;
  std::vector<ir::Bits> bits;
};

/// As "[2, 0]", for a position in memory that is dense in `order`.
std::string format_position(size_t position, const std::vector<int64_t>& shape,
                            std::span<const int> order = {});

/// A buffer that the calculator allocated.
struct Memory {
  DType dtype = bool_;
  std::vector<int64_t> shape;
  std::vector<char> bytes;
  /// Reading an element before it is written is an error.
  std::vector<bool> written;
  /// Of an output: how its elements lie in `bytes` and `written`. Empty if it is contiguous.
  ir::DimOrder order = {};
};

/// Sees each value as it is made, and may replace its elements.
using Observer =
    std::function<void(const ir::Node& node, const std::vector<const Elements*>& operands,
                       Elements& result, const int64_t* symbols)>;

/// Only a traced program says which buffers are private to an iteration.
enum class Races : uint8_t { Find, Ignore };

enum class Prints : uint8_t { Deliver, Skip };

/// Runs `program`, writing to `arrays` where it does, and returns its outputs by position.
/// `symbols` holds the bound arguments, and receives those that the program binds.
std::vector<Memory> run(const ir::Program& program, std::span<const ir::ArrayView> arrays,
                        std::vector<int64_t>& symbols, ir::ReductionTree tree, Races races,
                        const Observer& observer = {}, Prints prints = Prints::Skip);

}  // namespace tegula::calculator
