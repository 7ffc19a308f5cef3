// The parts of DLPack 1.1 that Tegula uses. A test holds them against its own header.
#pragma once

#include <cstdint>

namespace tegula::python::dlpack {

enum DeviceType : int32_t {
  kCpu = 1,
  kCuda = 2,
  kCudaHost = 3,
  kExtension = 12,
  kCudaManaged = 13
};

enum Code : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBFloat = 4,
  kBool = 6,
  kFloat8E4M3 = 10,
  kFloat8E5M2 = 12,
  kFloat8E8M0 = 14,
  kFloat4E2M1 = 17,
};

struct Type {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const Type&) const = default;
};

/// How `__dlpack__` is told of the legacy default stream.
inline constexpr intptr_t kLegacyStream = 1;

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  Type type;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

/// What a capsule holds, in DLPack 0.
struct Managed {
  static constexpr const char* kCapsuleName = "dltensor";

  Tensor tensor;
  void* context;
  void (*deleter)(Managed* self);
};

struct Versioned {
  static constexpr const char* kCapsuleName = "dltensor_versioned";
  static constexpr uint64_t kReadOnly = 1, kCopied = 2, kPadded = 4;

  uint32_t major_version = 1;
  uint32_t minor_version = 1;
  void* context;
  void (*deleter)(Versioned* self);
  uint64_t flags;
  Tensor tensor;
};

/// The start of what a tensor's type may offer as `__dlpack_c_exchange_api__`.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_api;
  const void* allocate;
  const void* managed_from_object;
  const void* managed_to_object;
  /// Far cheaper than `__dlpack__`: no capsule, no allocation, no Python frame.
  int (*view_object)(void* object, Tensor* out);
};

}  // namespace tegula::python::dlpack
