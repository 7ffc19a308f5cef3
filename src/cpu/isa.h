// The instruction sets that CPU kernels are built for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tegula::cpu {

enum class Isa { Generic, Avx2, Avx512 };

/// The one that TEGULA_ISA names at this moment, or else the best that this CPU has.
Isa resolve_isa();

/// Those that this CPU has, from `Generic` to the best.
std::vector<Isa> supported_isas();

/// As TEGULA_ISA spells it.
std::string_view name(Isa isa);

/// How many 32-bit lanes a vector has.
int lane_count(Isa isa);

/// The compiler's flags for the prelude and the kernels.
std::vector<std::string> compile_flags(Isa isa);

/// What kernels for `isa` need of a machine, as "avx2" or "libmvec".
std::vector<std::string> features(Isa isa);

/// The flags that link kernels into a shared library. They go after the source file.
std::vector<std::string> link_flags(Isa isa);

}  // namespace tegula::cpu
