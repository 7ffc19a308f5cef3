#include "support/escaping.h"

#include <cstdint>

namespace tegula {
namespace {

/// The length of the printable UTF-8 character that starts `text`, or 0.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<uint8_t>(text[i]) : 0U; };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t length = byte(0) < 0xE0 ? 2 : byte(0) < 0xF0 ? 3 : 4;
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte(i) & 0x3F);
  }
  // Below these lie the second range of controls, and overlong forms.
  const uint32_t lowest = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code < 0xE000;
  return code >= lowest && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

}  // namespace

std::string without_controls(std::string_view text, bool keeps_layout) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out;
  while (!text.empty()) {
    const auto first = static_cast<uint8_t>(text[0]);
    const size_t length =
        keeps_layout && (first == '\n' || first == '\t') ? 1 : printable_length(text);
    if (length > 0) {
      out += text.substr(0, length);
    } else {
      out += {'\\', 'x', kDigits[first / 16], kDigits[first % 16]};
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return out;
}

std::string as_json(std::string_view text) {
  std::string out = "\"";
  for (const char c : without_controls(text)) {
    if (c == '"' || c == '\\') out += '\\';
    out += c;
  }
  return out + '"';
}

std::string as_html(std::string_view text) {
  std::string out;
  for (const char c : without_controls(text, /*keeps_layout=*/true)) {
    if (std::string_view("<>&\"'").find(c) == std::string_view::npos) {
      out += c;
    } else {
      out += "&#" + std::to_string(c) + ';';
    }
  }
  return out;
}

}  // namespace tegula
