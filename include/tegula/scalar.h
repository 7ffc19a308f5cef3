#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

namespace tegula {

class Tensor;
struct ScalarState;
struct Scope;

/// A bool, an int64 or a double: a constant, or a value known only at run time, such as a size or
/// a float argument. Arithmetic follows Python, but an integer that does not fit int64 is an error.
/// Beside a tensor a scalar is weak: it takes the tensor's dtype.
class Scalar {
 public:
  // NOLINTBEGIN(google-explicit-constructor)
  template <typename T>
    requires std::is_arithmetic_v<T>
  Scalar(T value) : Scalar(of(value)) {}
  // NOLINTEND(google-explicit-constructor)

  /// The value of a 0-d integer tensor.
  explicit Scalar(const Tensor& tensor);
  explicit Scalar(std::shared_ptr<const ScalarState> state) : state_(std::move(state)) {}

  Scalar(const Scalar&) = default;
  Scalar(Scalar&&) noexcept = default;
  /// A variable that is assigned in the body of a `parallel`, `loop` or `when` cannot be used after
  /// that body, or in its next iteration.
  Scalar& operator=(const Scalar& other);
  ~Scalar() = default;

  bool is_bool() const;
  bool is_float() const;
  bool is_constant() const;

  // These three give the value in the call being traced, and add a guard: a call with another
  // value is traced again.
  explicit operator bool() const;
  int64_t as_int() const;
  double as_double() const;

  const ScalarState& state() const { return *state_; }
  const Scope* assigned_in() const { return assigned_in_.get(); }

 private:
  template <typename T>
  static Scalar of(T value) {
    if constexpr (std::same_as<T, bool>) {
      return of_bool(value);
    } else if constexpr (std::floating_point<T>) {
      return of_real(value);
    } else {
      return of_integer(static_cast<int64_t>(value), std::is_unsigned_v<T>);
    }
  }
  static Scalar of_bool(bool value);
  /// Every float widens to this exactly, whatever the caller's floating-point settings are.
  static Scalar of_real(long double value);
  static Scalar of_integer(int64_t bits, bool is_unsigned);

  std::shared_ptr<const ScalarState> state_;
  std::shared_ptr<const Scope> assigned_in_;
};

Scalar operator+(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a, const Scalar& b);
Scalar operator*(const Scalar& a, const Scalar& b);
/// True division, as on tensors. `floor_divide` is the integer one.
Scalar operator/(const Scalar& a, const Scalar& b);
/// Takes the sign of `b`.
Scalar operator%(const Scalar& a, const Scalar& b);
Scalar operator-(const Scalar& a);
Scalar floor_divide(const Scalar& a, const Scalar& b);
Scalar pow(const Scalar& a, const Scalar& b);
Scalar abs(const Scalar& a);

Scalar operator==(const Scalar& a, const Scalar& b);
Scalar operator!=(const Scalar& a, const Scalar& b);
Scalar operator<(const Scalar& a, const Scalar& b);
Scalar operator<=(const Scalar& a, const Scalar& b);
Scalar operator>(const Scalar& a, const Scalar& b);
Scalar operator>=(const Scalar& a, const Scalar& b);

/// On two bools these add no guard; on integers they need the values.
Scalar operator&(const Scalar& a, const Scalar& b);
Scalar operator|(const Scalar& a, const Scalar& b);
Scalar operator^(const Scalar& a, const Scalar& b);

/// These multiply and divide by a power of two, and need the value of `b`.
Scalar operator<<(const Scalar& a, const Scalar& b);
Scalar operator>>(const Scalar& a, const Scalar& b);

// Without the deleted form, a const Scalar would be taken for a tensor's operand.
#define TEGULA_COMPOUND(assign, op)                                                 \
  inline Scalar& operator assign(Scalar& a, const Scalar& b) { return a = a op b; } \
  void operator assign(const Scalar& a, const Scalar& b) = delete
TEGULA_COMPOUND(+=, +);
TEGULA_COMPOUND(-=, -);
TEGULA_COMPOUND(*=, *);
TEGULA_COMPOUND(/=, /);
TEGULA_COMPOUND(%=, %);
TEGULA_COMPOUND(&=, &);
TEGULA_COMPOUND(|=, |);
TEGULA_COMPOUND(^=, ^);
TEGULA_COMPOUND(<<=, <<);
TEGULA_COMPOUND(>>=, >>);
#undef TEGULA_COMPOUND

inline Scalar& operator++(Scalar& a) { return a += 1; }
inline Scalar& operator--(Scalar& a) { return a -= 1; }
inline Scalar operator++(Scalar& a, int) { return std::exchange(a, a + 1); }
inline Scalar operator--(Scalar& a, int) { return std::exchange(a, a - 1); }

}  // namespace tegula
