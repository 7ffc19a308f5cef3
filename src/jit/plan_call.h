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

/// Makes `symbols` ready for running the plan, or throws. Errors number the arguments as `given`
/// does.
void bind_plan_call(const Variant& plan, const ArgumentKinds& expected, const ArgumentKinds& given,
                    const ir::Arguments& arguments, Symbols& symbols);

/// Why the dispatcher's newest variant does not fit the call; empty if it has none.
std::string why_none_fits(const Dispatcher& dispatcher, const ArgumentKinds& kinds,
                          const ir::Arguments& arguments);

void require_plan_argument_count(const ArgumentKinds& expected, size_t count);

[[noreturn]] void reject_plan_call(std::string_view why);

}  // namespace tegula
