#pragma once

#include "ir/builder.h"

namespace tegula::ir {

/// A value with operators, so that compositions of primitives read as mathematics. Nothing is
/// promoted or broadcast; a plain number becomes a constant of the other side's dtype and shape.
class Formula {
 public:
  /// The right-hand side of an operator: a formula or a number.
  class Side {
   public:
    // NOLINTBEGIN(google-explicit-constructor)
    Side(const Formula& formula) : value_(formula.value()) {}
    Side(Exact number) : number_(number) {}
    // NOLINTEND(google-explicit-constructor)
    Value beside(const Formula& other) const {
      return value_ != nullptr ? value_ : other.like(number_).value();
    }

   private:
    Value value_ = nullptr;
    Exact number_ = 0;
  };

  Formula(Builder& builder, Value value) : builder_(&builder), value_(value) {}

  Value value() const { return value_; }
  DType dtype() const { return value_->dtype; }
  Formula with(Value value) const { return {*builder_, value}; }
  Formula like(Exact number) const {
    return with(builder_->constant(dtype(), value_->shape, encode(number, dtype())));
  }

  Formula apply(Primitive primitive) const { return with(builder_->apply(primitive, {value_})); }
  Formula apply(Primitive primitive, const Side& other) const {
    return with(builder_->apply(primitive, {value_, other.beside(*this)}));
  }
  Formula to(DType dtype) const { return with(builder_->cast(value_, dtype)); }
  Formula to(DType dtype, Rounding rounding, bool saturate = false) const {
    return with(builder_->cast(value_, dtype, rounding, saturate));
  }
  Formula bits_as(DType dtype) const { return with(builder_->bitcast(value_, dtype)); }
  /// `this * factor + addend`, rounded once.
  Formula fma(const Formula& factor, const Formula& addend) const {
    return with(builder_->apply(Primitive::Fma, {value_, factor.value_, addend.value_}));
  }
  /// Of a bool: `this ? if_true : if_false`.
  Formula select(const Formula& if_true, const Side& if_false) const {
    const Value otherwise = if_false.beside(if_true);
    return with(builder_->apply(Primitive::Select, {value_, if_true.value_, otherwise}));
  }

  Formula abs() const { return apply(Primitive::Abs); }
  Formula is_nan() const { return apply(Primitive::Ne, *this); }
  /// NaN passes through.
  Formula clamp(Exact low, Exact high) const {
    return apply(Primitive::Maximum, low).apply(Primitive::Minimum, high);
  }

  Formula operator-() const { return apply(Primitive::Neg); }
  Formula operator~() const { return apply(Primitive::BitNot); }
  Formula operator+(const Side& other) const { return apply(Primitive::Add, other); }
  Formula operator-(const Side& other) const { return apply(Primitive::Sub, other); }
  Formula operator*(const Side& other) const { return apply(Primitive::Mul, other); }
  Formula operator/(const Side& other) const { return apply(Primitive::Divide, other); }
  Formula operator&(const Side& other) const { return apply(Primitive::BitAnd, other); }
  Formula operator|(const Side& other) const { return apply(Primitive::BitOr, other); }
  Formula operator^(const Side& other) const { return apply(Primitive::BitXor, other); }
  Formula operator<(const Side& other) const { return apply(Primitive::Lt, other); }
  Formula operator<=(const Side& other) const { return apply(Primitive::Le, other); }
  Formula operator>(const Side& other) const { return with(other.beside(*this)) < *this; }
  Formula operator>=(const Side& other) const { return with(other.beside(*this)) <= *this; }
  Formula eq(const Side& other) const { return apply(Primitive::Eq, other); }
  Formula ne(const Side& other) const { return apply(Primitive::Ne, other); }

 private:
  Builder* builder_;
  Value value_;
};

}  // namespace tegula::ir
