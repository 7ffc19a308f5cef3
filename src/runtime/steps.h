// What the host does in one call of a compiled program. None of it refers to the program's nodes,
// so it can be exported.
#pragma once

#include <variant>

#include "codegen/engine.h"

namespace tegula {

struct Step;
using StepList = std::vector<Step>;

/// A slot holds the address of one buffer; see Script.
namespace step {

struct Allocate {
  int slot;
  DType dtype;
  ir::Shape shape;
  /// Of an output. Empty if it is contiguous.
  ir::DimOrder order = {};
};
struct Release {
  int slot;
};
struct Launch {
  int kernel;
};
/// Offers one of the script's `library_calls` to the device's library. If there is none, or it does
/// not take the call, the fallback runs.
struct Library {
  int call;
  StepList fallback;

  /// The one that finishes the fallback's result, or -1.
  int last_kernel() const;
};
/// Gives a symbol the value of the int64 element at `offset`.
struct Bind {
  int symbol;
  int slot;
  ir::Expr offset;
};
struct Require {
  ir::Expr condition;
  codegen::Check check;
  std::vector<ir::Expr> values;

  /// Raises the fault unless the condition holds.
  void enforce(const int64_t* symbols) const;
};
/// Each operand is the whole of a slot.
struct Print {
  ir::Printer printer;
  std::vector<int> slots;
  std::vector<ir::Shape> shapes;
};
struct Loop {
  std::optional<int> counter;
  ir::Expr count;
  StepList body;
};
struct When {
  ir::Expr condition;
  StepList body;
};

}  // namespace step

struct Step {
  std::variant<step::Allocate, step::Release, step::Launch, step::Library, step::Bind,
               step::Require, step::Print, step::Loop, step::When>
      action;
};

struct KernelSummary {
  /// Its first ops, and where they are.
  std::string name;
  std::vector<std::shared_ptr<const ir::Origin>> ops;
  ir::Workload workload;
  ir::Expr bytes;
  /// As in ir::KernelNote.
  int choice = 0, candidates = 1;
  ir::Expr size_class = 1;
};

struct Script {
  /// The slots are the array arguments, then the outputs, then the temporaries.
  int first_output = 0;
  int first_temporary = 0;
  int slot_count = 0;
  /// How many symbols a call is given room for.
  int symbol_count = 0;
  /// The `buffers` of these two are slots.
  std::vector<codegen::KernelCode> kernels;
  std::vector<ir::LibraryCall> library_calls;
  StepList steps;
  /// As "cpu (avx512)".
  std::string target;
  /// The steps, and what each kernel reads, computes and writes.
  std::string explanation;
  /// One for each kernel, but none in an export.
  std::vector<std::shared_ptr<const KernelSummary>> summaries;
};

/// All but the addresses, which the second gives it.
codegen::LibraryMatmul evaluate(const ir::LibraryCall& call, const int64_t* symbols);
void set_addresses(codegen::LibraryMatmul& matmul, const ir::LibraryCall& call, void* const* slots,
                   const int64_t* symbols);

/// `codes` are the program's kernels, in order.
Script write_script(const ir::Program& program, std::vector<codegen::KernelCode> codes,
                    std::string target);

}  // namespace tegula
