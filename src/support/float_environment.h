#pragma once

#include <array>
#include <cstdint>

namespace tegula {

/// While one lives, this thread rounds to nearest, keeps subnormals and traps on nothing, whatever
/// the host program chose (`torch.set_flush_denormal`, or a library built with fast-math). All of
/// Tegula's arithmetic, conversion and printing of floats is done under one.
/// Writing a control register stalls the pipeline, so it is written only when it differs.
class DefaultFloatEnvironment {
 public:
  DefaultFloatEnvironment() : saved_(read()) {
    if (differs()) write((saved_ & ~control_bits) | default_bits);
  }
  ~DefaultFloatEnvironment() {
    if (differs()) write(saved_);
  }
  DefaultFloatEnvironment(const DefaultFloatEnvironment&) = delete;
  DefaultFloatEnvironment& operator=(const DefaultFloatEnvironment&) = delete;

 private:
#if defined(__x86_64__)
  // MXCSR: the low six bits are sticky flags, and the default masks all six exceptions.
  using Register = uint32_t;
  static constexpr Register control_bits = 0xffc0, default_bits = 0x1f80;
  static Register read() {
    Register value;
    asm volatile("stmxcsr %0" : "=m"(value));
    return value;
  }
  static void write(Register value) { asm volatile("ldmxcsr %0" : : "m"(value) : "memory"); }

  /// `long double` has a unit of its own, the x87. Its flags are put back with its controls, since
  /// one that was left raised would trap as soon as the host had unmasked it again.
  class LongDoubleUnit {
   public:
    LongDoubleUnit() {
      asm volatile("fnstcw %0" : "=m"(control_));
      if (control_ == kDefault) return;
      asm volatile("fnstenv %0\n\tfldcw %1" : "=m"(saved_) : "m"(kDefault) : "memory");
    }
    ~LongDoubleUnit() {
      if (control_ != kDefault) asm volatile("fldenv %0" : : "m"(saved_) : "memory");
    }

   private:
    static constexpr uint16_t kDefault = 0x37f;

    uint16_t control_;
    std::array<uint32_t, 7> saved_;
  } long_double_unit_;
#elif defined(__aarch64__)
  // FPCR holds only controls, and all are off by default.
  using Register = uint64_t;
  static constexpr Register control_bits = ~Register{0}, default_bits = 0;
  static Register read() {
    Register value;
    asm volatile("mrs %0, fpcr" : "=r"(value));
    return value;
  }
  static void write(Register value) { asm volatile("msr fpcr, %0" : : "r"(value) : "memory"); }
#else
#error "Tegula supports x86-64 and 64-bit Arm."
#endif

  bool differs() const { return (saved_ & control_bits) != default_bits; }

  Register saved_;
};

}  // namespace tegula
