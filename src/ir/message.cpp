#include "ir/message.h"

#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <system_error>

#include "support/fail.h"

namespace tegula::ir {
namespace {

/// As Python writes it. A float has the fewest digits that tell it from other f32 or f64 values.
std::string show_element(Bits bits, DType dtype) {
  if (dtype == bool_) return bits != 0 ? "True" : "False";
  if (!is_float(dtype)) return format_element(bits, dtype);
  const auto value = static_cast<double>(decode(bits, dtype));
  if (std::isnan(value)) return "nan";
  const bool is_plain = value == 0 || (std::abs(value) >= 1e-4 && std::abs(value) < 1e16);
  const std::chars_format style =
      is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> digits{};
  char* const end =
      dtype == float64
          ? std::to_chars(digits.begin(), digits.end(), value, style).ptr
          : std::to_chars(digits.begin(), digits.end(), static_cast<float>(value), style).ptr;
  const std::string shown(digits.begin(), end);
  return is_plain && shown.find('.') == std::string::npos ? shown + ".0" : shown;
}

/// Nested lists of the elements from `next` on.
void show(std::string& out, DType dtype, std::span<const int64_t> shape, const char*& next) {
  if (shape.empty()) {
    out += show_element(read_element(next, dtype), dtype);
    next += itemsize(dtype);
    return;
  }
  out += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) out += ", ";
    show(out, dtype, shape.subspan(1), next);
  }
  out += ']';
}

/// Version 1.0 of the format: a magic string, a 16-bit length, and a padded Python dict.
std::string npy_header(DType dtype, std::span<const int64_t> shape) {
  constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
  constexpr size_t kAlignmentBytes = 64;
  static_assert(std::endian::native == std::endian::little);
  std::string description =
      text("{'descr': '", numpy_name(dtype).value_or(""), "', 'fortran_order': False, 'shape': (",
           join(shape, "", [](int64_t size) { return text(size, ","); }), ")}");
  while ((kMagic.size() + 2 + description.size() + 1) % kAlignmentBytes != 0) description += ' ';
  description += '\n';
  return text(kMagic, static_cast<char>(description.size() & 0xFF),
              static_cast<char>(description.size() >> 8), description);
}

bool write_all(std::FILE* file, std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() && std::fflush(file) == 0;
}

[[noreturn]] void fail_to_write(const Printer& print, std::string_view where, int error) {
  fail(ErrorKind::File, print.origin.describe(text("cannot write ", where, ": ",
                                                   std::generic_category().message(error))));
}

void write_npy(const Printer& print, const std::string& path, const Shown& array) {
  std::FILE* const file = std::fopen(path.c_str(), "wbe");
  if (file == nullptr) fail_to_write(print, text("'", path, "'"), errno);
  const bool is_written = write_all(file, npy_header(print.operands.back().dtype, array.shape)) &&
                          write_all(file, array.bytes);
  const int error = errno;
  const bool is_closed = std::fclose(file) == 0;
  if (!is_written || !is_closed)
    fail_to_write(print, text("'", path, "'"), is_written ? errno : error);
}

}  // namespace

std::optional<std::string_view> numpy_name(DType dtype) {
  switch (dtype) {
    case bool_: return "|b1";
    case int8: return "|i1";
    case int16: return "<i2";
    case int32: return "<i4";
    case int64: return "<i8";
    case uint8: return "|u1";
    case uint16: return "<u2";
    case uint32: return "<u4";
    case uint64: return "<u8";
    case float16: return "<f2";
    case float32: return "<f4";
    case float64: return "<f8";
    default: return std::nullopt;
  }
}

Printer printer_of(const Node& print) {
  Printer printer{*print.origin, print.message, {}};
  for (const Value operand : print.operands)
    printer.operands.push_back({operand->dtype, static_cast<int>(operand->shape.size())});
  return printer;
}

void deliver(const Printer& print, std::span<const Shown> operands) {
  const std::vector<std::string>& pieces = print.message.pieces;
  std::string filled = pieces[0];
  for (size_t k = 0; k + 1 < pieces.size(); ++k) {
    const char* next = operands[k].bytes.data();
    show(filled, print.operands[k].dtype, operands[k].shape, next);
    filled += pieces[k + 1];
  }
  if (print.message.is_path) return write_npy(print, filled, operands.back());
  // One call, under the stream's own lock, keeps other threads' messages out of this one.
  if (!write_all(stdout, filled + "\n")) fail_to_write(print, "to standard output", errno);
}

}  // namespace tegula::ir
