#pragma once

#include <cstdint>
#include <string_view>

namespace tegula {

/// The CRC-32C of `bytes`, following the bytes whose CRC is `so_far`.
uint32_t crc32c(std::string_view bytes, uint32_t so_far = 0);

}  // namespace tegula
