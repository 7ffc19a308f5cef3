#include "export/weight_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "runtime/devices.h"
#include "support/crc32c.h"
#include "support/escaping.h"
#include "support/fail.h"
#include "support/files.h"

namespace tegula {
namespace {

/// A piece is still in the cache when its checksum is taken.
constexpr size_t kPieceBytes = size_t{256} << 10;

std::string safetensors_name(DType dtype) {
  switch (dtype) {
    case bool_: return "BOOL";
    case bfloat16: return "BF16";
    case float8_e4m3fn: return "F8_E4M3";
    case float8_e5m2: return "F8_E5M2";
    case float8_e8m0: return "F8_E8M0";
    case int8:
    case int16:
    case int32:
    case int64: return text('I', 8 * itemsize(dtype));
    case float16:
    case float32:
    case float64: return text('F', 8 * itemsize(dtype));
    default: return text('U', 8 * itemsize(dtype));
  }
}

size_t bytes_of(const Weight& weight) { return byte_count(weight.dtype, weight.shape); }

/// Puts the widest elements first, so that all are aligned, and gives what precedes them.
std::string arrange(std::vector<Weight>& weights) {
  std::ranges::stable_sort(weights, std::greater(),
                           [](const Weight& w) { return itemsize(w.dtype); });
  size_t end = 0;
  const auto entry = [&](const Weight& weight) {
    const size_t begin = std::exchange(end, end + bytes_of(weight));
    return text(as_json(weight.key), R"(:{"dtype":")", safetensors_name(weight.dtype),
                R"(","shape":[)", join(weight.shape, ","), R"(],"data_offsets":[)", begin, ',', end,
                "]}");
  };
  std::string json = text('{', join(weights, ",", entry), '}');
  json.append(-json.size() % sizeof(uint64_t), ' ');
  std::string length;
  for (size_t byte = 0; byte < sizeof(uint64_t); ++byte)
    length += static_cast<char>(json.size() >> (8 * byte));
  return length + json;
}

void for_each_piece(void* data, size_t bytes, const auto& visit) {
  for (size_t at = 0; at < bytes; at += kPieceBytes)
    visit(static_cast<char*>(data) + at, std::min(kPieceBytes, bytes - at));
}

[[noreturn]] void refuse(const manifest::WeightFile& file, std::string_view why) {
  fail(ErrorKind::File, file.name, " is damaged, or is not the file that was exported: ", why);
}

}  // namespace

std::optional<manifest::WeightFile> write_weights(int descriptor, std::vector<Weight> weights) {
  manifest::WeightFile file;
  bool is_written = true;
  const auto append = [&](std::string_view bytes) {
    is_written = is_written && write_to(descriptor, bytes);
    file.bytes += std::ssize(bytes);
    file.crc32c = crc32c(bytes, file.crc32c);
  };
  append(arrange(weights));
  // A copy, so that the checksum is of what was written even if a thread changes the weights.
  std::string piece(kPieceBytes, '\0');
  for (const Weight& weight : weights) {
    for_each_piece(weight.data, bytes_of(weight), [&](const char* start, size_t count) {
      if (!is_written) return;
      copy_bytes({weight.device}, piece.data(), start, count);
      append({piece.data(), count});
    });
  }
  return is_written ? std::optional(file) : std::nullopt;
}

void require_length(int descriptor, const manifest::WeightFile& file) {
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && status.st_size != file.bytes)
    refuse(file, text("it has ", status.st_size, " bytes, and should have ", file.bytes));
}

void read_weights(int descriptor, const manifest::WeightFile& file, std::vector<Weight> weights) {
  int64_t position = 0;
  uint32_t checksum = 0;
  const auto fill = [&](char* start, size_t count) {
    for (size_t done = 0; done < count;) {
      const ssize_t more = pread(descriptor, start + done, count - done, position);
      if (more == 0) refuse(file, "it is cut short");
      if (more < 0 && errno != EINTR)
        fail(ErrorKind::File, "cannot read ", file.name, ": ", std::strerror(errno));
      done += std::max<ssize_t>(more, 0);
      position += std::max<ssize_t>(more, 0);
    }
    checksum = crc32c({start, count}, checksum);
  };
  const std::string expected = arrange(weights);
  std::string header(expected.size(), '\0');
  fill(header.data(), header.size());
  if (header != expected) refuse(file, "its header does not list the plan's tensors");
  for (const Weight& weight : weights) for_each_piece(weight.data, bytes_of(weight), fill);
  if (position != file.bytes || checksum != file.crc32c) refuse(file, "the checksum is wrong");
}

}  // namespace tegula
