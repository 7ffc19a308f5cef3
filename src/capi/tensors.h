// DLPack's descriptions and Tegula's. Nothing here allocates, unless it throws.
#pragma once

#include <string_view>

#include "ir/signature.h"
#include "tegula/c_api.h"

namespace tegula::capi {

/// These two throw, naming `name`, if the description is malformed or Tegula has no such thing.
DType dtype_of(TegulaDataType type, std::string_view name);
ir::ArrayView view_of(const TegulaTensor* tensor, std::string_view name);

TegulaDataType type_of(DType dtype);
TegulaDevice place_of(Device device);

}  // namespace tegula::capi
