// Matches a call with a plan, which cannot compile again, and says what is wrong if they differ.
#pragma once

#include "jit/dispatcher.h"

namespace tegula {

/// One letter for each argument, which tells how the arrays and the scalars interleave.
using ArgumentKinds = std::string;

inline constexpr char kTensorLetter = 'T';
constexpr char letter_of(ir::ScalarKind kind) {
  return kind == ir::ScalarKind::Bool ? 'b' : kind == ir::ScalarKind::Integer ? 'i' : 'f';
}

/// Only to look at a call, host arrays may stand for those of a GPU.
enum class PlanUse : uint8_t { Run, Preview };

/// The part of `bind_plan_call` that does not look at the arrays.
void require_plan_argument_kinds(const Variant& plan, const ArgumentKinds& expected,
                                 const ArgumentKinds& given, Device device, PlanUse use);

/// Makes `symbols` ready for running the plan, or throws. Errors number the arguments as `given`
/// does.
void bind_plan_call(const Variant& plan, const ArgumentKinds& expected, const ArgumentKinds& given,
                    const ir::Arguments& arguments, Symbols& symbols, PlanUse use = PlanUse::Run);

/// One for each flattened argument and result. A name is empty if there is none, as in C++.
struct PlanNames {
  std::vector<std::string> arguments;
  std::vector<std::string> results;
};

/// Why a variant does not fit a call.
struct Misfit {
  std::string reason;
  /// If a guard failed, the last argument that it mentions. Such a misfit can recur without end,
  /// while dtypes, ranks and layouts are few.
  std::optional<size_t> argument = {};
  /// That argument's, in the guard.
  int symbol = -1;
};

/// About the dispatcher's newest variant. The reason is empty if it has none.
Misfit why_none_fits(const Dispatcher& dispatcher, const ArgumentKinds& kinds,
                     const ir::Arguments& arguments);

/// A function is warned of when one cause has had it traced again this many times.
inline constexpr int kRetracesBeforeWarning = 16;
/// What that warning says. `cause` is such as "the argument 'step'".
std::string retracing_warning(std::string_view cause, std::string_view fix);

void require_plan_argument_count(const ArgumentKinds& expected, size_t count);

[[noreturn]] void reject_plan_call(std::string_view why);

}  // namespace tegula
