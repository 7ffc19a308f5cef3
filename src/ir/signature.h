// What a traced program assumes about its arguments, and how a call binds its symbols.
#pragma once

#include <array>
#include <optional>
#include <span>

#include "ir/program.h"
#include "tegula/array.h"

namespace tegula::ir {

inline constexpr int kMaxRank = 8;

/// Whether the bytes of a uint8 array stand for 4-bit elements, two to each along the last dim.
struct Packing {
  /// Of those elements; uint8 if there are none.
  DType dtype = uint8;
  /// The last byte of each row holds only one.
  bool is_odd = false;

  bool is_packed() const { return dtype != uint8; }
  bool operator==(const Packing&) const = default;
};

/// The caller's memory, described without allocating.
struct ArrayView {
  void* data;
  DType dtype;
  int rank;
  std::array<int64_t, kMaxRank> shape;
  std::array<int64_t, kMaxRank> strides;  ///< in elements
  bool read_only;
  Device device;
  Packing packing = {};

  bool is_empty() const;
  /// The first byte of the lowest element, and the byte after the highest.
  std::pair<const char*, const char*> byte_range() const;
  /// False only if no two elements can share an address.
  bool may_overlap_itself() const;
};

struct Arguments {
  std::span<const ArrayView> arrays;
  /// Run-time integers, and the bits of run-time doubles.
  std::span<const int64_t> scalars;
  /// Whether 4-bit results are packed. NumPy gives each element a byte.
  bool packs_results = true;
  /// Whether the arrays have NumPy's methods, as CuPy's and JAX's do too, and not PyTorch's.
  bool follows_numpy = false;

  /// The first array's. A call without arrays runs on the CPU.
  Device device() const { return arrays.empty() ? Device() : arrays[0].device; }
};

/// What a kernel knows about the stride of one dim.
enum class StrideClass : uint8_t {
  Dense,  ///< the stride times the size of the next dim in the array's order; 1 for the last
  Zero,
  One,
  RunTime,
};

/// The order in which the array is dense. Empty if that is row-major, or if there is none.
DimOrder dense_order_of(const ArrayView& array);
std::vector<StrideClass> classify_strides(const ArrayView& array, std::span<const int> order = {});

enum class Overlap : uint8_t { Disjoint, Identical, Partial };

/// Partial also covers arrays that interleave in a way too intricate to rule it out.
Overlap overlap_of(const ArrayView& a, const ArrayView& b);

enum class ScalarKind : uint8_t { Bool, Integer, Real };

struct Signature {
  struct Array {
    DType dtype;
    std::vector<StrideClass> strides;
    /// The sizes have the symbols from here on, and the strides those after them.
    int first_symbol;
    bool written = false;
    Packing packing = {};
    /// If it is not empty, all the strides are Dense.
    DimOrder order = {};
  };
  struct Pair {
    int first;
    int second;
    Overlap overlap;

    bool operator==(const Pair&) const = default;
  };
  /// A symbol that stands for a long expression over those before it.
  struct Definition {
    int symbol;
    Expr value;
  };

  /// Of all the arrays. Nothing means any one device.
  std::optional<Device> device = Device();
  /// Nothing if no result has a 4-bit dtype.
  std::optional<bool> packs_results;
  std::vector<Array> arrays;
  std::vector<int> scalar_symbols;
  std::vector<Definition> definitions;
  /// What `overlapping_pairs` gave for the traced call.
  std::vector<Pair> pairs;
  std::vector<Expr> guards;
  /// A call that fails one of these is better traced again, though the program can run it.
  std::vector<Expr> preferences;
  /// As in Arguments. Nothing if the function used no spelling on which the two libraries differ.
  std::optional<bool> follows_numpy;

  /// The pairs of `given` that are not disjoint and of which the program writes at least one, with
  /// `first < second`, in order of `second` and then `first`.
  std::vector<Pair> overlapping_pairs(std::span<const ArrayView> given) const;

  /// Fills `symbols` from a call, and says whether the program is right for it.
  bool bind(const Arguments& arguments, int64_t* symbols) const;
  /// Whether the function's lines mean the same for these arguments. A plan asks neither of these.
  bool serves_library_of(const Arguments& arguments) const {
    return follows_numpy.value_or(arguments.follows_numpy) == arguments.follows_numpy;
  }
  bool is_preferred(const Arguments& arguments, const int64_t* symbols) const;
};

/// One thing that a function returns.
struct Result {
  enum class Kind : uint8_t { Output, Argument, Scalar };

  Kind kind;
  int position = -1;  ///< of the output or argument
  ScalarKind scalar_kind = ScalarKind::Integer;
  /// The scalar, or the last size of a packed output.
  Expr value = {};
  /// What the output's bytes stand for, as in Packing.
  DType packed_dtype = uint8;
};

struct Traced {
  Program program;
  Signature signature;
  std::vector<Result> results;
};

}  // namespace tegula::ir
