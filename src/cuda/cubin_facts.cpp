#include "cuda/cubin_facts.h"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "support/fail.h"

namespace tegula::cuda {
namespace {

/// The type of the `.nv.info` sections, each of which is a list of attributes.
constexpr uint32_t kInfoSection = SHT_LOPROC;

struct Attribute {
  uint8_t format;
  uint8_t name;
  /// The value, or in the format `kSized` the length of what follows.
  uint16_t size;
};
constexpr uint8_t kSized = 4;

/// `nvdisasm` calls these EIATTR_FRAME_SIZE, EIATTR_MIN_STACK_SIZE and EIATTR_REGCOUNT. Each is a
/// function's symbol and then a number. The stack includes the frames of what the function calls.
constexpr uint8_t kFrameSize = 0x11, kStackSize = 0x12, kRegisterCount = 0x2f;

[[noreturn]] void refuse() {
  fail(ErrorKind::Compile, "[Plan.steps] a kernel's cubin does not say what registers it uses");
}

template <typename T>
T read(std::string_view bytes, size_t offset) {
  if (offset > bytes.size() || bytes.size() - offset < sizeof(T)) refuse();
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof value);
  return value;
}

}  // namespace

CubinFacts facts_of(std::string_view cubin) {
  if (!cubin.starts_with(ELFMAG)) refuse();
  const auto header = read<Elf64_Ehdr>(cubin, 0);
  CubinFacts facts;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    const auto section = read<Elf64_Shdr>(cubin, header.e_shoff + i * header.e_shentsize);
    if (section.sh_type != kInfoSection) continue;
    for (size_t at = section.sh_offset; at - section.sh_offset < section.sh_size;) {
      const auto attribute = read<Attribute>(cubin, at);
      at += sizeof attribute;
      if (attribute.format != kSized) continue;
      const auto number = [&] { return read<int32_t>(cubin, at + sizeof(uint32_t)); };
      if (attribute.name == kRegisterCount) facts.registers = std::max(facts.registers, number());
      if (attribute.name == kFrameSize || attribute.name == kStackSize)
        facts.stack_bytes = std::max<int64_t>(facts.stack_bytes, number());
      at += attribute.size;
    }
  }
  if (facts.registers == 0) refuse();
  return facts;
}

}  // namespace tegula::cuda
