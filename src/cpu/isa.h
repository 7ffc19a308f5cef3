// The instruction-set extensions that CPU kernels are built with.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "passes/machine.h"
#include "tegula/dtype.h"

namespace tegula::cpu {

using passes::Features;

/// These two serve only some matmuls.
inline constexpr std::string_view kByteProducts = "avx512vnni", kBFloatProducts = "avx512bf16";
/// AMX's registers, and its products of bf16, of bytes and of f16.
inline constexpr std::string_view kAmx = "amx-tile", kAmxBFloat = "amx-bf16",
                                  kAmxBytes = "amx-int8", kAmxHalf = "amx-fp16";
/// All of those, by a model in plain C++. Every processor has it, but only TEGULA_ISA chooses it.
inline constexpr std::string_view kAmxModel = "amx-model";

inline bool is_of_amx(std::string_view feature) { return feature.starts_with("amx-"); }

/// The feature by which AMX multiplies `operand`, if `features` have one.
std::optional<std::string_view> amx_feature_for(const Features& features, DType operand);

/// All that this CPU has, of those that kernels can use.
Features host_features();

/// What the vector unit that TEGULA_ISA spells so needs: "generic", "avx2", "avx512" or "amx".
Features features_of(std::string_view isa);

/// The vector units that this CPU has, from "generic" to the widest.
std::vector<std::string_view> supported_isas();

/// This CPU's, less those of wider units than TEGULA_ISA names at this moment.
Features resolve_features();

/// The widest vector unit that `features` make up, and how many 32-bit lanes it has.
std::string_view isa_of(const Features& features);
int lane_count(const Features& features);

/// Those of `features` that this CPU lacks.
std::vector<std::string> missing_features(std::vector<std::string> features);

/// Whether this machine has glibc's vector math library, in a version that the prelude can use.
bool has_libmvec();

/// The compiler's flags for the prelude and the kernels. They follow the toolchain's.
std::vector<std::string> compile_flags(const Features& features);

/// The flags that link kernels into a shared library. They go after the source file.
std::vector<std::string> link_flags(const Features& features);

}  // namespace tegula::cpu
