#include <array>
#include <vector>

#include "arrays.h"
#include "convert.h"
#include "cpu/isa.h"
#include "cpu/machine.h"
#include "cpu/threads.h"
#include "cuda/faults.h"
#include "cuda/libraries.h"
#include "device_runtime.h"
#include "support/library.h"
#include "support/process.h"
#include "tegula/runtime.h"

namespace tegula::python {

std::string to_text(nb::handle object) {
  const nb::object bytes =
      checked(PyUnicode_AsEncodedString(nb::str(object).ptr(), "utf-8", "surrogateescape"));
  return {PyBytes_AS_STRING(bytes.ptr()), static_cast<size_t>(PyBytes_GET_SIZE(bytes.ptr()))};
}

nb::object from_text(std::string_view text) {
  return checked(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

std::string path_of(nb::handle path, std::string_view operation) {
  const nb::module_ os = nb::module_::import_("os");
  if (!PyUnicode_Check(path.ptr()) && !PyBytes_Check(path.ptr()) &&
      !nb::isinstance(path, os.attr("PathLike"))) {
    fail(ErrorKind::Type, "[", operation, "] the argument must be a path, got a ",
         class_name(path));
  }
  const auto bytes = nb::cast<nb::bytes>(os.attr("fsencode")(path));
  return {bytes.c_str(), bytes.size()};
}

ir::Origin here(std::string op) {
  // These lie between the user's call and Tegula's op.
  const auto is_glue = [](nb::handle frame) {
    const std::string module = to_text(frame.attr("f_globals").attr("get")("__name__")) + ".";
    return module.starts_with("torch.") || module.starts_with("tegula.");
  };
  nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!frame.is_valid()) return {std::move(op), "", 0};
  while (is_glue(frame) && !frame.attr("f_back").is_none()) frame = frame.attr("f_back");
  return {std::move(op), to_text(frame.attr("f_code").attr("co_filename")),
          PyFrame_GetLineNumber(reinterpret_cast<PyFrameObject*>(frame.ptr()))};
}

namespace {

/// Runs Python's signal handlers. If one raised, its exception is left set.
bool is_interrupted() {
  const nb::gil_scoped_acquire locked;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
}

/// PyTorch hands its count to a new thread only when that asks for it, with `at::get_num_threads`.
void take_torch_thread_count() {
  void* const torch = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  int (*ask)() = nullptr;
  if (torch != nullptr && find_symbol(torch, "_ZN2at15get_num_threadsEv", ask)) ask();
}

}  // namespace

void set_python_error(const std::exception_ptr& thrown) {
  const auto raise = [](ErrorKind kind, std::string_view message) {
    const nb::object classes = nb::module_::import_("tegula.errors").attr("BY_KIND");
    PyErr_SetObject(nb::object(classes[static_cast<int>(kind)]).ptr(), from_text(message).ptr());
  };
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    // A compiler that Ctrl-C stopped is no failure of its own.
    if (error.kind() == ErrorKind::Compile && is_interrupted()) return;
    raise(error.kind(), error.what());
  } catch (const std::bad_alloc&) {
    raise(ErrorKind::Memory, "out of memory");
  } catch (const std::length_error&) {
    raise(ErrorKind::Memory, "out of memory");
  } catch (const std::exception& error) {
    raise(ErrorKind::Internal, text("internal error: ", error.what(), ". This is a bug in Tegula"));
  }
}

namespace {

/// A `with` block, during which a `Guard` lives.
template <typename Guard>
struct Context {
  std::vector<std::unique_ptr<Guard>> entered;

  Context() = default;
  Context(const Context&) = delete;

  static void bind(nb::module_& module, const char* name, const char* doc) {
    nb::class_<Context>(module, name, doc)
        .def(nb::init<>())
        .def("__enter__", [](Context& self) { self.entered.push_back(std::make_unique<Guard>()); })
        .def("__exit__", [](Context& self, const nb::args& /*exception*/) {
          if (!self.entered.empty()) self.entered.pop_back();
        });
  }
};

void bind_runtime(nb::module_& module) {
  module.def("counts", [] {
    const Stats counts = stats();
    return nb::make_tuple(counts.compiles, counts.cache_hits, counts.launches);
  });
  module.def(
      "set_num_threads",
      [](nb::handle count) {
        const OpScope scope(here("set_num_threads"));
        set_num_threads(Convert<int64_t>::from(count, "the thread count"));
      },
      nb::arg("n").none(),
      "Sets how many threads CPU kernels may use. Results do not depend on it.");
  module.def(
      "get_num_threads", get_num_threads,
      "The count given to `set_num_threads`, or else OpenMP's default, which PyTorch shares.");
  module.def(
      "synchronize", synchronize_and_release,
      "Waits for all launched kernels, and raises the error of any check that failed on a GPU. CPU "
      "kernels finish before their call returns.");
  module.def("gpu_count", cuda::usable_gpu_count);
  module.def("gpu_versions", [](int index) {
    const cuda::Gpu& gpu = cuda::gpu(Device::cuda(index));
    return nb::make_tuple(gpu.architecture, gpu.api.version);
  });
  module.def("cpu_features", [](nb::handle processor) {
    const std::string name = to_text(processor);
    nb::list names;
    for (const std::string& feature :
         (name.empty() ? cpu::host_machine() : cpu::machine_named(name)).features)
      names.append(from_text(feature));
    return names;
  });
  module.def("has_gpu_fault",
             [](int index) { return cuda::has_fault(cuda::gpu(Device::cuda(index))); });
  module.def("search_for_cuda_libraries", [](const nb::list& folders) {
    for (const nb::handle folder : folders) cuda::search_folder(to_text(folder));
  });
  module.def("supported_isas", [] {
    nb::list names;
    for (const std::string_view isa : cpu::supported_isas()) names.append(from_text(isa));
    return names;
  });
  module.def("uses_amx_for", [](nb::handle dtype) {
    return cpu::amx_feature_for(cpu::resolve_features(), Convert<DType>::from(dtype, "dtype"))
        .has_value();
  });
  module.def("is_tracing", Trace::is_active);
  module.def("is_tracing_for_cpu", [] { return !Trace::current().device().is_cuda(); });
  Context<NoCompile>::bind(
      module, "no_compile",
      "A context in which a kernel that this thread would have to compile is a "
      "`CompileError`. Kernels in the cache still load.");
  Context<CheckFinite>::bind(
      module, "check_finite",
      "A context in which each call, on any thread, first runs in the calculator, and raises "
      "`NonFiniteError` at the first op that makes a NaN or an infinity.");
}

}  // namespace
}  // namespace tegula::python

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace tegula::python;
  // Jit functions in module globals live until the process ends.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* /*payload*/) { set_python_error(thrown); });
  tegula::on_interrupt(is_interrupted);
  tegula::cpu::on_new_thread(take_torch_thread_count);
  numpy::load();
  bind_dtypes(module);
  bind_device_array(module);
  bind_runtime(module);
  bind_device_runtime(module);
  bind_scalar(module);
  bind_function(module);
  bind_ops(module);
  bind_operators(module);
  bind_operator_parts(module);
  bind_tensor(module);
  bind_region(module);
  bind_outline(module);
  bind_transforms(module);
  bind_graphs(module);
  bind_insight(module);
}
