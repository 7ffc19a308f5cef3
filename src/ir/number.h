// What the bits of an element mean, and the reference meaning of `cast`.
#pragma once

#include <cstdint>

#include "tegula/dtype.h"

namespace tegula::ir {

/// One element as it is stored, zero-extended. A bool is 0 or 1.
using Bits = uint64_t;

/// Holds every value of every dtype exactly: 64 significant bits on x86, 113 on Arm.
using Exact = long double;

/// Inside the IR a 4-bit element takes a whole byte, whose upper half means nothing.
int bit_width(DType dtype);
/// Fraction bits of a float dtype, without the implied one.
int fraction_bits(DType dtype);
/// The extreme finite values.
Exact lowest_value(DType dtype);
Exact highest_value(DType dtype);
/// Whether `to` can hold every value of `from`.
bool holds_all_of(DType to, DType from);
/// The signed or unsigned integer dtype of `bytes` bytes.
DType integer_dtype(int bytes, bool is_signed);

/// Toward zero to integers, to nearest away from zero to hifloat8, else to nearest even.
Rounding default_rounding(DType dtype);
/// Whether a float result beyond the maximum becomes infinite, rather than the maximum.
bool overflows_to_infinity(Rounding rounding, bool negative);

Exact decode(Bits bits, DType dtype);

/// Rounds `value` once.
/// To a float: rounds as if the format went on past its maximum. An overflow gives the maximum
/// when the mode rounds toward zero there, else infinity; `saturate` turns infinities into the
/// maximum. To an integer: NaN gives 0, and the rounded value is clamped. To bool: `value != 0`.
Bits encode(Exact value, DType dtype, Rounding rounding = Rounding::NearestEven,
            bool saturate = false);

/// As `encode`, except that without `saturate` an integer keeps its low bits, and a float bound
/// for 16 bits or fewer is clamped to int32 and then keeps its low bits.
Bits cast_bits(Bits bits, DType from, DType to, Rounding rounding, bool saturate);

bool is_nan(Bits bits, DType dtype);

/// How many representable values apart two floats are; the two zeros count as one.
uint64_t ulp_distance(Bits a, Bits b, DType dtype);

/// Reads and writes one element at any alignment.
Bits read_element(const void* address, DType dtype);
void write_element(void* address, DType dtype, Bits bits);

std::string format_element(Bits bits, DType dtype);

}  // namespace tegula::ir
