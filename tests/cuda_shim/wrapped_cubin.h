// How a kernel's source gets from the NVRTC wrapper to the mock driver. After the real cubin come
// NUL-terminated strings: the mark, the architecture, each file's name and text, and an empty name.
#pragma once

#include <elf.h>

#include <algorithm>
#include <cstring>

namespace tegula::shim {

inline constexpr char kMark[] = "tegula wrapped cubin";
inline constexpr char kKernelFile[] = "kernel.cpp";

/// The driver is given no size, so the ELF headers must tell where the cubin ends.
inline size_t cubin_size(const char* image) {
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  size_t size = std::max(header.e_shoff + header.e_shnum * size_t{header.e_shentsize},
                         header.e_phoff + header.e_phnum * size_t{header.e_phentsize});
  for (size_t i = 0; i < header.e_shnum; ++i) {
    Elf64_Shdr section;
    std::memcpy(&section, image + header.e_shoff + i * header.e_shentsize, sizeof section);
    if (section.sh_type == SHT_PROGBITS) size = std::max(size, section.sh_offset + section.sh_size);
  }
  return size;
}

}  // namespace tegula::shim
