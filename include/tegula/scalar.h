#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <type_traits>

namespace tegula {

class Tensor;
struct ScalarState;

/// A bool, an int64 or a double: a constant, or a value known only at run time, such as a size or
/// a float argument. Arithmetic follows Python and adds no guard. Beside a tensor a scalar is
/// weak: it takes the tensor's dtype.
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

  bool is_bool() const;
  bool is_float() const;
  bool is_constant() const;

  // These three give the value in the call being traced, and add a guard: a call with another
  // value is traced again.
  explicit operator bool() const;
  int64_t as_int() const;
  double as_double() const;

  const ScalarState& state() const { return *state_; }

 private:
  template <typename T>
  static Scalar of(T value) {
    if constexpr (std::same_as<T, bool>) {
      return of_bool(value);
    } else if constexpr (std::floating_point<T>) {
      return of_double(static_cast<double>(value));
    } else {
      return of_integer(static_cast<int64_t>(value), std::is_unsigned_v<T>);
    }
  }
  static Scalar of_bool(bool value);
  static Scalar of_double(double value);
  static Scalar of_integer(int64_t bits, bool is_unsigned);

  std::shared_ptr<const ScalarState> state_;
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

}  // namespace tegula
