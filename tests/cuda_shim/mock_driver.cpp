// A CUDA driver for tests. Device memory is host memory, and a kernel runs on the host, in
// simt.cpp, before its launch returns. It refuses what a real driver refuses or leaves undefined: a
// missing or foreign context, a write beside an allocation, and calls that would break a capture.
// It aborts if a module is unloaded that a graph, or a launch that nobody has waited for, may need.
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "host_module.h"
#include "support/text.h"

extern "C" const char* tegula_simt_launch(void (*kernel)(const void*), const void* words,
                                          int64_t blocks, int threads,
                                          int64_t dynamic_shared_bytes);

namespace {

using tegula::text;

enum Status : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidImage = 200,
  kInvalidContext = 201,
  kNoBinaryForGpu = 209,
  kInvalidHandle = 400,
  kNotFound = 500,
  kNotReady = 600,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
};

constexpr int kRelaxed = 2;
constexpr size_t kGuardBytes = 256, kMostLogBytes = 1 << 20, kTotalBytes = size_t{16} << 30;
constexpr size_t kMostParameterBytes = 4096;
constexpr char kGarbage = '\xA5';

/// The context of device d is d + 1.
using Context = intptr_t;
/// Any number serves, with 0 for the default stream.
using Stream = intptr_t;
constexpr Stream kFirstCreatedStream = 1000;

struct Module;

struct Function {
  Module* module;
  void (*kernel)(const void*);
  unsigned threads;
  unsigned most_dynamic_shared_bytes = 48 << 10;
};

struct Module {
  Context context;
  void* library;
  std::list<Function> functions = {};
  /// By stream, the number of its last launch.
  std::map<Stream, int64_t> last_launches = {};
  bool is_captured = false;
  /// How many graphs that can still be launched have one of its kernels.
  int graphs = 0;
};

struct KernelNode {
  Function* function;
  unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes;
  void** parameters;
  void** extra;
};

/// With a copy of its parameters.
struct Launch {
  KernelNode shape;
  std::vector<int64_t> words;
};

/// In an order that their dependences allow, and otherwise the last first.
using Graph = std::list<Launch>;

struct Event {
  Context context = 0;
  Stream stream = 0;
  int64_t launches_before = 0;
};

struct State {
  std::mutex mutex;
  std::map<std::string, int64_t> settings = {
      {"devices", 1},         {"architecture", 90}, {"driver_version", 13000},
      {"multiprocessors", 2}, {"out_of_memory", 0}, {"capturing_stream", 0},
      {"events_are_late", 0}, {"pool_keeps", 0},    {"has_pools", 1},
      {"graphs_fail", 0}};
  bool initialized = false;
  Stream next_stream = kFirstCreatedStream;
  std::map<char*, size_t> allocations;
  std::string log;
  int64_t graph_count = 0;
  int64_t module_count = 0;
  int64_t launch_count = 0;
  /// How many launches had been made when the host last saw a stream, or a context, finish.
  std::map<std::pair<Context, Stream>, int64_t> stream_waits;
  std::map<Context, int64_t> context_waits;
};

/// None has a destructor, since arrays and modules are still freed at exit.
State& state = *new State;
thread_local std::array<Context, 16> contexts;
thread_local size_t context_count = 0;
thread_local int capture_mode = 0;
thread_local std::array<char, 16384> error_text;

int64_t setting(const char* name) { return state.settings.at(name); }
Context current() { return context_count == 0 ? 0 : contexts[context_count - 1]; }
bool is_captured(Stream stream) { return stream != 0 && stream == setting("capturing_stream"); }
bool capture_forbids_unsafe_calls() {
  return setting("capturing_stream") != 0 && capture_mode != kRelaxed;
}

Status refuse(Status status, std::string_view why) {
  error_text[why.copy(error_text.data(), error_text.size() - 1)] = '\0';
  return status;
}

/// Logs a call that needs a context, and runs it.
template <typename Body>
Status call(const char* name, Stream stream, const Body& body) {
  const std::lock_guard lock(state.mutex);
  if (!state.initialized) return refuse(kNotInitialized, "cuInit was not called");
  if (current() == 0) return refuse(kInvalidContext, "no context is current");
  if (state.log.size() > kMostLogBytes) state.log.clear();
  state.log += text(name, ' ', current() - 1, ' ', stream, '\n');
  return body();
}

/// The same for a call that only a relaxed thread may make during a capture on another stream.
template <typename Body>
Status unsafe_call(const char* name, Stream stream, const Body& body) {
  return call(name, stream, [&] {
    if (is_captured(stream) || !capture_forbids_unsafe_calls()) return body();
    return refuse(kCaptureUnsupported, text(name, " broke a capture"));
  });
}

Status allocate(char** address, size_t bytes) {
  if (bytes == 0) return refuse(kInvalidValue, "an allocation of no bytes");
  void* block = nullptr;
  if (setting("out_of_memory") != 0 ||
      posix_memalign(&block, kGuardBytes, bytes + 2 * kGuardBytes) != 0)
    return refuse(kOutOfMemory, "out of memory");
  std::memset(block, kGarbage, bytes + 2 * kGuardBytes);
  *address = static_cast<char*>(block) + kGuardBytes;
  state.allocations[*address] = bytes;
  return kSuccess;
}

Status release(char* address) {
  if (state.allocations.erase(address) == 0) std::abort();  // Tegula ignores a free's status
  std::free(address - kGuardBytes);
  return kSuccess;
}

/// Also repairs them, so that only the guilty launch fails.
bool guards_are_intact() {
  static const std::string garbage(kGuardBytes, kGarbage);
  bool intact = true;
  for (const auto& [address, bytes] : state.allocations) {
    for (char* guard : {address - kGuardBytes, address + bytes}) {
      if (std::memcmp(guard, garbage.data(), kGuardBytes) == 0) continue;
      intact = false;
      garbage.copy(guard, kGuardBytes);
    }
  }
  return intact;
}

template <typename T>
Status give(T* out, std::type_identity_t<T> value) {
  *out = std::move(value);
  return kSuccess;
}

Status succeed() { return kSuccess; }

Status pass(const Event& event) {
  int64_t& seen = state.stream_waits[{event.context, event.stream}];
  return give(&seen, std::max(seen, event.launches_before));
}

Status accept(const KernelNode& shape, Launch& launch) {
  const Function& function = *shape.function;
  if (function.module->context != current())
    return refuse(kInvalidHandle, "another context's kernel");
  const size_t bytes = *static_cast<const size_t*>(shape.extra[3]);
  if (shape.grid_x == 0 || shape.grid_x > INT32_MAX || shape.grid_y != 1 || shape.grid_z != 1 ||
      shape.block_x != function.threads || shape.block_x > 1024 || shape.block_y != 1 ||
      shape.block_z != 1 || shape.shared_bytes > function.most_dynamic_shared_bytes ||
      shape.parameters != nullptr || bytes > kMostParameterBytes)
    return refuse(kInvalidValue, "a launch of the wrong shape");
  const auto* const first = static_cast<const int64_t*>(shape.extra[1]);
  const size_t count = bytes / sizeof *first;
  return give(&launch, {shape, {first, first + count}});
}

Status run(const Launch& launch, Stream stream) {
  const KernelNode& shape = launch.shape;
  Module& module = *shape.function->module;
  module.last_launches[stream] = ++state.launch_count;
  module.is_captured |= is_captured(stream);
  if (const char* error = tegula_simt_launch(shape.function->kernel, launch.words.data(),
                                             shape.grid_x, shape.block_x, shape.shared_bytes))
    return refuse(kLaunchFailed, error);
  return guards_are_intact() ? kSuccess : refuse(kLaunchFailed, "a write beside an allocation");
}

bool may_be_needed(const Module& module) {
  return module.is_captured || module.graphs > 0 ||
         std::ranges::any_of(module.last_launches, [&](const auto& launch) {
           return launch.second > std::max(state.stream_waits[{module.context, launch.first}],
                                           state.context_waits[module.context]);
         });
}

}  // namespace

extern "C" {

/// Changes a setting, and returns its old value.
int64_t tegula_mock_set(const char* name, int64_t value) {
  const std::lock_guard lock(state.mutex);
  return std::exchange(state.settings.at(name), value);
}

/// A line for each call since the last time: its name, its device and its stream.
const char* tegula_mock_take_log() {
  const std::lock_guard lock(state.mutex);
  thread_local std::string taken;
  return (taken = std::exchange(state.log, "")).c_str();
}

/// For the mock of cuBLASLt: logs a call, and says whether it would be allowed.
bool tegula_mock_library_call(const char* name, Stream stream, bool breaks_captures) {
  return (breaks_captures ? unsafe_call(name, stream, succeed) : call(name, stream, succeed)) ==
         kSuccess;
}

int64_t tegula_mock_live_graphs() {
  const std::lock_guard lock(state.mutex);
  return state.graph_count;
}

int64_t tegula_mock_live_allocations() {
  const std::lock_guard lock(state.mutex);
  return std::ssize(state.allocations);
}

int64_t tegula_mock_live_modules() {
  const std::lock_guard lock(state.mutex);
  return state.module_count;
}

Status cuInit(unsigned /*flags*/) {
  const std::lock_guard lock(state.mutex);
  state.initialized = setting("devices") > 0;
  return state.initialized ? kSuccess : refuse(kNoDevice, "no CUDA-capable device is detected");
}

Status cuDriverGetVersion(int* version) { return give(version, setting("driver_version")); }
Status cuGetErrorName(Status /*status*/, const char** name) { return give(name, "mock driver"); }
Status cuGetErrorString(Status /*status*/, const char** why) {
  return give(why, error_text.data());
}
Status cuDeviceGetCount(int* count) { return give(count, setting("devices")); }

Status cuDeviceGet(int* device, int index) {
  if (index < 0 || index >= setting("devices")) return refuse(kInvalidDevice, "no such device");
  return give(device, index);
}

Status cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  switch (attribute) {
    case 16: return give(value, setting("multiprocessors"));
    case 75: return give(value, setting("architecture") / 10);
    case 115: return give(value, setting("has_pools"));
    case 76: return give(value, setting("architecture") % 10);
    default: return refuse(kInvalidValue, "an attribute that the mock lacks");
  }
}

Status cuDevicePrimaryCtxRetain(Context* context, int device) { return give(context, device + 1); }
Status cuCtxGetCurrent(Context* context) { return give(context, current()); }

Status cuCtxPushCurrent_v2(Context context) {
  contexts.at(context_count++) = context;
  return kSuccess;
}

Status cuCtxPopCurrent_v2(Context* context) {
  if (context_count == 0) return refuse(kInvalidContext, "no context is current");
  return give(context, contexts[--context_count]);
}

Status cuCtxSynchronize() {
  return call(__func__, 0, [] {
    return setting("capturing_stream") == 0
               ? give(&state.context_waits[current()], state.launch_count)
               : refuse(kCaptureUnsupported, "a wait broke a capture");
  });
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}

Status cuStreamIsCapturing(Stream stream, int* status) {
  return call(__func__, stream, [&] { return give(status, is_captured(stream) ? 1 : 0); });
}

Status cuStreamCreate(Stream* stream, unsigned flags) {
  return unsafe_call(__func__, 0, [&] {
    // A blocking stream would be tied to the legacy default stream, and through it to a capture.
    return flags == 1 ? give(stream, state.next_stream++)
                      : refuse(kInvalidValue, "a blocking stream");
  });
}

Status cuStreamDestroy_v2(Stream stream) { return unsafe_call(__func__, stream, succeed); }

Status cuStreamSynchronize(Stream stream) {
  return unsafe_call(__func__, stream, [&] {
    return is_captured(stream) ? refuse(kCaptureUnsupported, "a wait broke a capture")
                               : pass({current(), stream, state.launch_count});
  });
}

Status cuStreamWaitEvent(Stream stream, void* /*event*/, unsigned /*flags*/) {
  return call(__func__, stream, succeed);
}

Status cuEventCreate(Event** event, unsigned /*flags*/) {
  return call(__func__, 0, [&] { return give(event, new Event); });
}

Status cuEventRecord(Event* event, Stream stream) {
  return call(__func__, stream,
              [&] { return give(event, {current(), stream, state.launch_count}); });
}

Status cuEventDestroy_v2(Event* event) {
  return call(__func__, 0, [&] {
    delete event;
    return kSuccess;
  });
}

Status cuEventQuery(Event* event) {
  return unsafe_call(__func__, 0,
                     [&] { return setting("events_are_late") ? kNotReady : pass(*event); });
}

Status cuEventSynchronize(Event* event) {
  return unsafe_call(__func__, 0, [&] { return pass(*event); });
}

/// Any two events are a millisecond apart.
Status cuEventElapsedTime(float* milliseconds, void* /*start*/, void* /*end*/) {
  return call(__func__, 0, [&] { return give(milliseconds, 1); });
}

Status cuModuleLoadData(Module** module, const char* image) {
  return unsafe_call(__func__, 0, [&] {
    const tegula::shim::HostModule loaded = tegula::shim::load_on_host(image);
    if (loaded.library == nullptr) return refuse(kInvalidImage, loaded.error);
    const int64_t own = setting("architecture");
    if (loaded.architecture / 10 != own / 10 || loaded.architecture > own)
      return refuse(kNoBinaryForGpu, "no kernel image is available for the device");
    ++state.module_count;
    return give(module, new Module{current(), loaded.library});
  });
}

Status cuModuleUnload(Module* module) {
  const Status status = unsafe_call(__func__, 0, [&] {
    if (module->context != current() || may_be_needed(*module)) return kInvalidHandle;
    dlclose(module->library);
    delete module;
    --state.module_count;
    return kSuccess;
  });
  if (status != kSuccess) std::abort();  // Tegula ignores it
  return status;
}

Status cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return unsafe_call(__func__, 0, [&] {
    if (module->context != current()) return refuse(kInvalidHandle, "another context's module");
    void* kernel = dlsym(module->library, name);
    void* threads = dlsym(module->library, text(name, "_threads").c_str());
    if (kernel == nullptr || threads == nullptr) return refuse(kNotFound, "no such kernel");
    module->functions.push_back({module, reinterpret_cast<void (*)(const void*)>(kernel),
                                 *static_cast<const unsigned*>(threads)});
    return give(function, &module->functions.back());
  });
}

Status cuFuncSetAttribute(Function* function, int attribute, int value) {
  return call(__func__, 0, [&] {
    // From the CUDA Programming Guide's table of compute capabilities.
    const int64_t own = setting("architecture");
    const int limit = (own == 80 || own == 87 ? 163 : (own >= 90 && own < 120 ? 227 : 99)) << 10;
    if (attribute != 8 || value > limit) return refuse(kInvalidValue, "too much shared memory");
    return give(&function->most_dynamic_shared_bytes, value);
  });
}

Status cuLaunchKernel(Function* function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                      unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                      Stream stream, void** parameters, void** extra) {
  return call(__func__, stream, [&] {
    Launch launch;
    const Status status = accept({function, grid_x, grid_y, grid_z, block_x, block_y, block_z,
                                  shared_bytes, parameters, extra},
                                 launch);
    return status == kSuccess ? run(launch, stream) : status;
  });
}

/// The stream has nothing left to do by then.
Status cuLaunchHostFunc(Stream stream, void (*function)(void*), void* data) {
  const Status status = call(__func__, stream, succeed);
  if (status == kSuccess) function(data);
  return status;
}

Status cuGraphCreate(Graph** graph, unsigned /*flags*/) {
  return unsafe_call(__func__, 0, [&] {
    ++state.graph_count;
    return give(graph, new Graph);
  });
}

Status cuGraphAddKernelNode_v2(const Launch** node, Graph* graph, const Launch* const* earlier,
                               size_t earlier_count, const KernelNode* shape) {
  return unsafe_call(__func__, 0, [&] {
    auto place = graph->begin();
    for (auto each = place; each != graph->end(); ++each) {
      if (std::count(earlier, earlier + earlier_count, &*each) > 0) place = std::next(each);
    }
    Launch& added = *graph->emplace(place);
    *node = &added;
    return accept(*shape, added);
  });
}

Status cuGraphDestroy(Graph* graph) {
  return call(__func__, 0, [&] {
    delete graph;
    --state.graph_count;
    return kSuccess;
  });
}

Status cuGraphInstantiateWithFlags(Graph** made, const Graph* graph, uint64_t flags) {
  return unsafe_call(__func__, 0, [&] {
    if (flags != 0 || setting("graphs_fail") != 0) return refuse(kOutOfMemory, "out of memory");
    for (const Launch& launch : *graph) ++launch.shape.function->module->graphs;
    ++state.graph_count;
    return give(made, new Graph(*graph));
  });
}

Status cuGraphExecDestroy(Graph* graph) {
  const Status status = unsafe_call(__func__, 0, [&] {
    for (const Launch& launch : *graph) --launch.shape.function->module->graphs;
    delete graph;
    --state.graph_count;
    return kSuccess;
  });
  if (status != kSuccess) std::abort();  // Tegula ignores it
  return status;
}

Status cuGraphLaunch(const Graph* graph, Stream stream) {
  return call(__func__, stream, [&] {
    if (is_captured(stream)) return refuse(kCaptureUnsupported, "a graph within a capture");
    for (const Launch& launch : *graph) {
      if (const Status status = run(launch, stream); status != kSuccess) return status;
    }
    return kSuccess;
  });
}

Status cuMemHostAlloc(void** address, size_t bytes, unsigned /*flags*/) {
  return unsafe_call(__func__, 0,
                     [&] { return give(address, std::memset(new char[bytes], kGarbage, bytes)); });
}

Status cuMemFreeHost(const char* address) {
  return unsafe_call(__func__, 0, [&] {
    delete[] address;
    return kSuccess;
  });
}

Status cuMemGetInfo_v2(size_t* available, size_t* total) {
  return call(__func__, 0, [&] {
    *available = *total = kTotalBytes;
    for (const auto& [address, bytes] : state.allocations) *available -= bytes;
    return kSuccess;
  });
}

Status cuMemHostGetDevicePointer_v2(void** address, void* host, unsigned /*flags*/) {
  return call(__func__, 0, [&] { return give(address, host); });
}

Status cuMemAlloc_v2(char** address, size_t bytes) {
  return unsafe_call(__func__, 0, [&] { return allocate(address, bytes); });
}

Status cuMemFree_v2(char* address) {
  return call(__func__, 0, [&] { return release(address); });
}

Status cuDeviceGetDefaultMemPool(void** pool, int /*device*/) { return give(pool, &state); }

Status cuMemPoolGetAttribute(void* /*pool*/, int /*attribute*/, int64_t* value) {
  return unsafe_call(__func__, 0, [&] { return give(value, setting("pool_keeps")); });
}

Status cuMemPoolSetAttribute(void* /*pool*/, int /*attribute*/, const int64_t* value) {
  return unsafe_call(__func__, 0, [&] { return give(&state.settings.at("pool_keeps"), *value); });
}

Status cuMemAllocAsync(char** address, size_t bytes, Stream stream) {
  return unsafe_call(__func__, stream, [&] {
    if (setting("has_pools") == 0) return refuse(kNotSupported, "the GPU has no memory pools");
    return allocate(address, bytes);
  });
}

Status cuMemFreeAsync(char* address, Stream stream) {
  return unsafe_call(__func__, stream, [&] { return release(address); });
}

Status cuMemcpyAsync(void* to, const void* from, size_t bytes, Stream stream) {
  return call(__func__, stream, [&] {
    std::memcpy(to, from, bytes);
    return kSuccess;
  });
}
}
