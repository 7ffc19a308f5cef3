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

/// Instructions beyond those of an Isa, which only some matmuls use.
using Extensions = std::vector<std::string>;
inline constexpr std::string_view kByteProducts = "avx512vnni", kBFloatProducts = "avx512bf16";

/// Those of `isa` that this CPU has.
Extensions supported_extensions(Isa isa);

/// What kernels for `isa` need of a CPU, as "avx2".
std::vector<std::string> features(Isa isa, const Extensions& extensions);

/// Whether this machine has glibc's vector math library, in a version that the prelude can use.
bool has_libmvec();

/// The compiler's flags for the prelude and the kernels. They follow the toolchain's.
std::vector<std::string> compile_flags(Isa isa, const Extensions& extensions);

/// The flags that link kernels into a shared library. They go after the source file.
std::vector<std::string> link_flags(Isa isa);

}  // namespace tegula::cpu
