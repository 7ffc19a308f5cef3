#include "support/text.h"

#include <array>
#include <charconv>

#include "support/float_environment.h"

namespace tegula {

std::string to_string(double value) {
  const DefaultFloatEnvironment environment;
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

std::string fixed(double value, int digits) {
  const DefaultFloatEnvironment environment;
  std::array<char, 400> buffer{};
  return {buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), value,
                                       std::chars_format::fixed, digits)
                             .ptr};
}

}  // namespace tegula
