// The floats of 8 bits or fewer. Each is a short list of magnitudes, and rounding picks from it.
#pragma once

#include <span>

#include "ir/number.h"

namespace tegula::ir {

inline bool is_minifloat(DType dtype) { return is_storage_only(dtype) && is_float(dtype); }

struct Minifloat {
  struct Rung {
    Exact magnitude;
    Bits code;
  };

  /// In increasing order. The last is what would follow the maximum if the format went on, with the
  /// code that an overflow gives.
  std::span<const Rung> ladder;
  /// 0 if there is none.
  Bits sign_bit;
  /// What NaN becomes.
  Bits nan;
  bool has_infinity;

  const Rung& largest() const { return ladder.rbegin()[1]; }
  const Rung& overflow() const { return ladder.back(); }

  Exact decode(Bits bits) const;
  Bits encode(Exact value, Rounding rounding, bool saturate) const;
};

const Minifloat& minifloat(DType dtype);

}  // namespace tegula::ir
