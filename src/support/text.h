// String building without <sstream> or <format>, which are slow to compile or not everywhere yet.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>

namespace tegula {

/// The shortest decimal text that reads back as `value`.
std::string to_string(double value);

/// With this many digits after the point, whatever the locale.
std::string fixed(double value, int digits);

template <typename T>
void append_text(std::string& out, const T& part) {
  if constexpr (std::is_convertible_v<const T&, std::string_view> || std::is_same_v<T, char>) {
    out += part;
  } else if constexpr (std::is_integral_v<T>) {
    out += std::to_string(part);
  } else {
    out += to_string(part);
  }
}

/// Joins strings, numbers and anything with a `to_string`.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

template <typename Range, typename Format>
std::string join(const Range& items, std::string_view separator, const Format& format) {
  std::string out;
  bool first = true;
  for (const auto& item : items) {
    if (!first) out += separator;
    first = false;
    append_text(out, format(item));
  }
  return out;
}

template <typename Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  return join(items, separator, [](const auto& item) { return text(item); });
}

}  // namespace tegula
