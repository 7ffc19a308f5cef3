#include "support/crc32c.h"

#include <gtest/gtest.h>

#include <numeric>
#include <string>

namespace tegula {
namespace {

TEST(Crc32c, GivesTheVectorsOfRfc3720) {
  std::string rising(32, 0);
  std::iota(rising.begin(), rising.end(), 0);
  EXPECT_EQ(crc32c(std::string(32, 0)), 0x8a9136aa);
  EXPECT_EQ(crc32c(std::string(32, '\xff')), 0x62a8ab43);
  EXPECT_EQ(crc32c(rising), 0x46dd794e);
  for (size_t cut = 0; cut <= rising.size(); ++cut)
    EXPECT_EQ(crc32c(rising.substr(cut), crc32c(rising.substr(0, cut))), 0x46dd794e) << cut;
}

}  // namespace
}  // namespace tegula
