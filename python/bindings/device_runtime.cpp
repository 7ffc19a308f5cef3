#include "device_runtime.h"

#include <dlfcn.h>

#include "../tegula/torch/device/shim/gpu_api.h"
#include "arrays.h"
#include "cuda/faults.h"
#include "runtime/native_library.h"
#include "support/thread_message.h"

namespace tegula::python {
namespace {

using device::GpuFailure;

template <typename Body>
GpuFailure caught(const Body& body) noexcept {
  try {
    body();
    return {};
  } catch (const std::exception& error) {
    const auto* own = dynamic_cast<const Error*>(&error);
    return {set_thread_message(error.what()), own != nullptr && own->kind() == ErrorKind::Index};
  }
}

constexpr device::GpuApi kGpuApi = {
    .count = [](int* count) { return caught([&] { *count = cuda::usable_gpu_count(); }); },
    .find = [](const char* name) { return dlsym(cuda::driver().library, name); },
    .call =
        [](int index, const char* action, int (*body)(const void*), const void* closure) {
          return caught([&] {
            const cuda::Gpu& gpu = cuda::gpu(Device::cuda(index));
            const cuda::RelaxedScope scope(gpu);
            gpu.api.check(body(closure), action);
          });
        },
    .take_fault =
        [](int index) {
          return caught([&] { cuda::raise_fault(cuda::gpu(Device::cuda(index))); });
        },
};

std::vector<std::string> texts(nb::handle items) {
  std::vector<std::string> all;
  for (const nb::handle item : items) all.push_back(to_text(item));
  return all;
}

uintptr_t load(nb::handle title, nb::handle units, nb::handle compile_flags, nb::handle link_flags,
               nb::handle include_folders, nb::handle announce) {
  NativeLibrary library{
      to_text(title), {}, texts(compile_flags), texts(link_flags), texts(include_folders)};
  for (const nb::handle unit : units) library.units.push_back({texts(unit[0]), to_text(unit[1])});
  const nb::gil_scoped_release unlocked;
  return reinterpret_cast<uintptr_t>(load_native_library(library, [&] {
    const nb::gil_scoped_acquire locked;
    announce();
  }));
}

}  // namespace

void bind_device_runtime(nb::module_& module) {
  module.def("load_native_library", load, nb::arg("title"), nb::arg("units"),
             nb::arg("compile_flags"), nb::arg("link_flags"), nb::arg("include_folders"),
             nb::arg("announce"));
  module.def("take_device_tensors", torch::take_device_tensors);
  module.def("gpu_api", [] { return reinterpret_cast<uintptr_t>(&kGpuApi); });
}

}  // namespace tegula::python
