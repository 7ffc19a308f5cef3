#pragma once

#include <cstdint>
#include <string>

namespace tegula {

enum class DType : uint8_t {
  Bool,
  Int8,
  Int16,
  Int32,
  Int64,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Float16,
  BFloat16,
  Float32,
  Float64,
  // For storage only.
  Int4,
  UInt4,
  Float8E4M3FN,
  Float8E5M2,
  Float8E8M0,
  Float4E2M1,
  HiFloat8,
};

inline constexpr int kDTypeCount = static_cast<int>(DType::HiFloat8) + 1;

inline constexpr DType bool_ = DType::Bool;
inline constexpr DType int8 = DType::Int8;
inline constexpr DType int16 = DType::Int16;
inline constexpr DType int32 = DType::Int32;
inline constexpr DType int64 = DType::Int64;
inline constexpr DType uint8 = DType::UInt8;
inline constexpr DType uint16 = DType::UInt16;
inline constexpr DType uint32 = DType::UInt32;
inline constexpr DType uint64 = DType::UInt64;
inline constexpr DType float16 = DType::Float16;
inline constexpr DType bfloat16 = DType::BFloat16;
inline constexpr DType float32 = DType::Float32;
inline constexpr DType float64 = DType::Float64;
inline constexpr DType int4 = DType::Int4;
inline constexpr DType uint4 = DType::UInt4;
inline constexpr DType float8_e4m3fn = DType::Float8E4M3FN;
inline constexpr DType float8_e5m2 = DType::Float8E5M2;
inline constexpr DType float8_e8m0 = DType::Float8E8M0;
inline constexpr DType float4_e2m1 = DType::Float4E2M1;
inline constexpr DType hifloat8 = DType::HiFloat8;

/// Bytes per element, rounded up: an Array packs 4-bit elements two to a byte.
int itemsize(DType dtype);
/// Only casts, data movement, quantisation, matmul and conv take such a dtype.
inline bool is_storage_only(DType dtype) { return dtype >= int4; }
bool is_float(DType dtype);
/// Bool is not an integer.
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// The name that Python uses, such as "bfloat16".
std::string to_string(DType dtype);

/// Which neighbour `cast` picks when the target cannot hold the value.
enum class Rounding : uint8_t {
  NearestEven,  ///< the nearest; on a tie, the one whose last bit is 0
  NearestAway,  ///< the nearest; on a tie, the one further from zero
  Floor,        ///< toward minus infinity
  Ceil,         ///< toward plus infinity
  Trunc,        ///< toward zero
  Odd,          ///< the one whose last bit is 1
};

inline constexpr int kRoundingCount = static_cast<int>(Rounding::Odd) + 1;

/// The name that Python uses, such as "nearest_even".
std::string to_string(Rounding rounding);

}  // namespace tegula
