#include "support/text.h"

#include <array>
#include <charconv>

namespace tegula {

std::string to_string(double value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

}  // namespace tegula
