// The parts of DLPack 1.x that Tegula uses.
#pragma once

#include "ir/signature.h"
#include "python.h"

namespace tegula::python::dlpack {

enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaManaged = 13 };

struct Type {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes = 1;

  bool operator==(const Type&) const = default;
};

/// What DLPack lacks crosses as uint8, and float4_e2m1 in pairs.
Type type_of(DType dtype);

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
  static constexpr uint64_t kReadOnly = 1, kCopied = 2;

  uint32_t major_version = 1;
  uint32_t minor_version = 0;
  void* context;
  void (*deleter)(Versioned* self);
  uint64_t flags;
  Tensor tensor;
};

/// Fills in all of `view` but `read_only`. `object` is only for error messages.
void describe(const Tensor& tensor, nb::handle object, ir::ArrayView& view);

}  // namespace tegula::python::dlpack
