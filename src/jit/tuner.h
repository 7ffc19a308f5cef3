// Measures the best few schedules of each kernel, where the user asked for that.
#pragma once

#include "runtime/executable.h"

namespace tegula {

/// Is told that `done` of `total` steps are, and what comes next or what was found.
using Progress = std::function<void(int done, int total, const std::string& remark)>;

/// The ranks that were fastest on copies of the arguments; see passes::Target. They are remembered
/// in the kernel cache, for this machine and for sizes within a factor of two. Throws
/// ErrorKind::Verify if two schedules give different bits.
std::vector<int> tuned_ranks(const ir::Traced& traced, const ir::Arguments& arguments,
                             const codegen::Backend& backend, Stream stream,
                             const Progress& progress);

/// Runs the executable on copies of the arguments, with no prints, and waits for it.
void run_on_copies(const ir::Traced& traced, const Executable& executable,
                   const ir::Arguments& arguments, Stream stream);

}  // namespace tegula
