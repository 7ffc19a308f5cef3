// How a kernel hands the operands of a Print to the host.
//
// It appends a record to a log: the Print's place in `KernelCode::prints` and every operand's
// sizes, as int64, and then every operand's elements, with no padding. The text stays on the host.
#pragma once

#include "codegen/source.h"

namespace tegula::codegen {

/// The start of a log. Both count the header itself.
struct LogHeader {
  /// Grows past the capacity when records are left out.
  uint64_t used_bytes;
  uint64_t capacity_bytes;
};

/// Prints the code that appends one record, for one thread to run. With a null log it does nothing.
void append_record(KernelWriter& writer, const ir::Node& print);

}  // namespace tegula::codegen
