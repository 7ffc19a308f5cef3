#include "jit/dispatcher.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "calculator/calculator.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "jit/non_finite.h"
#include "jit/verify.h"
#include "ops/kept_order.h"
#include "ops/trace.h"
#include "resources/stats.h"
#include "runtime/array_copies.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "runtime/preview.h"
#include "runtime/recorder.h"
#include "support/debug.h"
#include "support/hash.h"
#include "tegula/runtime.h"

namespace tegula {
namespace {

std::shared_ptr<const codegen::Backend> backend_named(std::string_view target) {
  if (target == "cpu") return cpu::make_backend();
  constexpr std::string_view kProcessor = "cpu:";
  if (target.starts_with(kProcessor) && target != kProcessor)
    return cpu::make_backend(target.substr(kProcessor.size()));
  constexpr std::string_view kPrefix = "cuda:";
  if (target.starts_with(kPrefix)) {
    if (const auto architecture = cuda::architecture_named(target.substr(kPrefix.size())))
      return cuda::make_backend(*architecture);
  }
  fail(ErrorKind::Value, "[compile] unknown target '", target,
       "'; use 'cpu', a processor as in 'cpu:zen4', or a GPU's architecture as in 'cuda:sm_90'");
}

std::atomic<uint64_t> trace_count = 0;

}  // namespace

Variant::Variant(ir::Traced traced, Executable executable, codegen::MachineCode machine_code)
    : traced_(std::move(traced)),
      for_gpu_(machine_code.for_gpu),
      compiled_(new Compiled{nullptr, std::move(executable), std::move(machine_code)}),
      ready_(compiled_.get()) {}

bool Variant::bind(const ir::Arguments& arguments, Symbols& symbols) const {
  symbols.resize(traced_.program.symbol_count);
  return traced_.signature.bind(arguments, symbols.data());
}

std::shared_ptr<const Variant> Variant::retargeted(std::string_view target) const {
  const auto variant = std::make_shared<Variant>(
      ir::Traced{traced_.program.fork(), traced_.signature, traced_.results}, why_needed_,
      is_tuned_);
  variant->backend_ = backend_named(target);
  variant->missing_features_ = variant->backend_->missing_features();
  variant->for_gpu_ = !target.starts_with("cpu");
  variant->traced_.signature.device.reset();
  return variant;
}

void Variant::require_device(Device device) const {
  if (!missing_features_.empty()) {
    fail(ErrorKind::Device, "[Plan] this plan was compiled for a processor with ",
         join(missing_features_), ", which this one lacks. Export it, and run it there");
  }
  if (device.is_cuda() == for_gpu_) return;
  fail(ErrorKind::Value, "[Plan] this plan was compiled for ", executable().script().target,
       ", but the arguments are on ", device,
       ". Move them, or compile the function for their device");
}

std::shared_ptr<const codegen::Backend> Variant::own_backend() const {
  return backend_ ? backend_ : backend_for(*traced_.signature.device);
}

void Variant::compile(const ir::Arguments& arguments, Stream stream,
                      const Progress& progress) const {
  if (is_compiled()) return;
  if (is_tuned_ && (!missing_features_.empty() || stream.device.is_cuda() != for_gpu_)) {
    fail(ErrorKind::Value, "[compile] tuning runs the kernels, but those for ", backend_->name(),
         " cannot run on these arguments here. Leave `tune` out, or compile on the target");
  }
  compiled(is_tuned_ ? tuned_ranks(traced_, arguments, *own_backend(), stream, progress)
                     : std::vector<int>());
}

/// Threads that race here each run the passes, and the kernel cache compiles for them once. No lock
/// is held meanwhile, so none can be left locked in a forked child.
const Variant::Compiled& Variant::compiled(const std::vector<int>& ranks) const {
  const Compiled* ready = ready_.load(std::memory_order_acquire);
  if (ready != nullptr) return *ready;
  const std::shared_ptr<const codegen::Backend> backend = own_backend();
  std::unique_ptr<const Compiled> made(new Compiled{
      backend, Executable(traced_.program, *backend, backend->pipeline(ranks)), {}, ranks});
  if (!ready_.compare_exchange_strong(ready, made.get(), std::memory_order_acq_rel)) return *ready;
  compiled_ = std::move(made);
  return *compiled_;
}

const Executable& Variant::executable() const { return compiled().executable; }

codegen::MachineCode Variant::machine_code() const {
  const Compiled& ready = compiled();
  if (ready.backend == nullptr) return ready.loaded_code;
  return ready.backend->machine_code(ready.executable.script().kernels);
}

std::vector<size_t> Variant::kernels_for(const int64_t* symbols) const {
  const Script& script = executable().script();
  std::vector<size_t> positions;
  for (size_t k = 0; k < script.kernels.size(); ++k) {
    if (script.summaries.empty() ? !script.kernels[k].is_spare
                                 : ir::evaluate(script.summaries[k]->size_class, symbols) != 0)
      positions.push_back(k);
  }
  return positions;
}

std::string Variant::explain() const {
  const std::string& steps = executable().script().explanation;
  return why_needed_.empty() ? steps : text(steps, "traced again because ", why_needed_, "\n");
}

std::vector<PlanStep> Variant::steps(const int64_t* symbols, Device device) const {
  const codegen::Engine& engine = engine_for(for_gpu_ ? Device::cuda() : Device());
  return preview(executable(), symbols, {engine, {device}, get_num_threads()});
}

void Variant::run(std::span<const ir::ArrayView> arrays, int64_t* symbols, Host& host) const {
  if (checks_finite() && backend() != nullptr) {
    host.before_launch();
    require_finite_ops(traced_, arrays, symbols, host.stream());
  }
  executable().run(arrays, symbols, host);
}

double Variant::seconds_for(const ir::Arguments& arguments, Stream stream) const {
  return seconds_in_kernels([&] { run_on_copies(traced_, executable(), arguments, stream); });
}

void Variant::calculate(std::span<const ir::ArrayView> arrays, Symbols& symbols, Host& host) const {
  std::vector<int64_t> values(symbols.span().begin(), symbols.span().end());
  host.before_launch();
  const Stream& stream = host.stream();
  std::optional<ArrayCopies> on_host;
  if (!engine_for(stream.device).shares_host_memory())
    on_host.emplace(traced_.signature, arrays, Device(), stream);
  const std::vector<calculator::Memory> outputs = calculator::run(
      traced_.program, on_host ? on_host->arrays() : arrays, values,
      reduction_tree_for(stream.device), calculator::Races::Find, {}, calculator::Prints::Deliver);
  if (on_host) on_host->write_back();
  std::copy_n(values.begin(), symbols.size(), symbols.data());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const calculator::Memory& output = outputs[i];
    copy_bytes(stream,
               host.allocate_output(static_cast<int>(i), output.dtype, output.shape, output.order),
               output.bytes.data(), output.bytes.size());
  }
}

void Variant::verify(const ir::Arguments& arguments, Stream stream) const {
  engine_for(stream.device).begin_call(stream, arguments.arrays);
  const std::shared_ptr<const codegen::Backend> backend =
      is_compiled() ? compiled().backend : backend_for(stream.device);
  tegula::verify(
      traced_, arguments, *backend, is_compiled() ? pipeline() : backend->pipeline(),
      [&]() -> const Executable& { return executable(); }, stream);
}

class Dispatcher::Table {
 public:
  explicit Table(std::vector<EntryRef> entries) : entries_(std::move(entries)) {
    if (entries_.size() <= kAlwaysTried) return;
    hints_ = std::vector<std::atomic<uint64_t>>(std::bit_ceil(kHintsPerEntry * entries_.size()));
    const ir::Signature& newest = entries_.back()->variant->traced().signature;
    for (const int symbol : newest.scalar_symbols) {
      is_guarded_.push_back(std::ranges::any_of(newest.guards, [&](const ir::Expr& e) {
        return symbols_in(e, newest).contains(symbol);
      }));
    }
  }

  const std::vector<EntryRef>& entries() const { return entries_; }

  /// Null if `fits` holds for none.
  template <typename Fits>
  const EntryRef* search(const ir::Arguments& arguments, const Fits& fits) const {
    const size_t always_tried = std::min(entries_.size(), kAlwaysTried);
    for (size_t i = 0; i < always_tried; ++i) {
      if (fits(*entries_[i])) return &entries_[i];
    }
    if (hints_.empty()) return nullptr;
    const uint64_t hash = hash_of(arguments) & ~kPositionBits;
    const size_t slot = hash >> std::countl_zero(hints_.size() - 1);
    for (const size_t place : {slot, slot ^ 1}) {
      const uint64_t hint = hints_[place].load(std::memory_order_relaxed);
      const EntryRef& entry = entries_[hint & kPositionBits];
      if ((hint & ~kPositionBits) == hash && fits(*entry)) return &entry;
    }
    for (size_t i = always_tried; i < entries_.size(); ++i) {
      if (!fits(*entries_[i])) continue;
      const uint64_t older = hints_[slot].exchange(hash | i, std::memory_order_relaxed);
      if (older != 0) hints_[slot ^ 1].store(older, std::memory_order_relaxed);
      return &entries_[i];
    }
    return nullptr;
  }

 private:
  /// The oldest are tried in order, so a size that has a kernel of its own keeps it.
  static constexpr size_t kAlwaysTried = 8;
  static constexpr size_t kHintsPerEntry = 8;
  static constexpr uint64_t kPositionBits = 0xffff;

  /// A scalar that no guard mentions is left out, as it may be new in every call.
  uint64_t hash_of(const ir::Arguments& arguments) const {
    size_t hash = 1;
    for (const ir::ArrayView& array : arguments.arrays) {
      hash = mix_hash(hash, static_cast<size_t>(array.dtype));
      for (int dim = 0; dim < array.rank; ++dim)
        hash = mix_hash(mix_hash(hash, array.shape[dim]), array.strides[dim]);
    }
    for (size_t i = 0; i < std::min(arguments.scalars.size(), is_guarded_.size()); ++i) {
      if (is_guarded_[i]) hash = mix_hash(hash, arguments.scalars[i]);
    }
    return mix_hash(hash, hash >> 32);
  }

  std::vector<EntryRef> entries_;
  /// Of each run-time scalar.
  std::vector<bool> is_guarded_;
  /// The hash of an earlier call, with the position of the entry that fitted it in the low bits.
  mutable std::vector<std::atomic<uint64_t>> hints_;
};

std::set<int> symbols_in(const ir::Expr& e, const ir::Signature& signature) {
  std::set<int> symbols;
  const auto note = [&](const ir::Atom& atom) {
    if (atom.is_symbol()) symbols.insert(atom.id);
    return false;
  };
  ir::contains(e, note);
  for (auto it = signature.definitions.rbegin(); it != signature.definitions.rend(); ++it) {
    if (symbols.erase(it->symbol) != 0) ir::contains(it->value, note);
  }
  return symbols;
}

Dispatcher::Dispatcher(const JitOptions& options, size_t capacity)
    : options_(options),
      capacity_(capacity),
      table_(std::make_shared<const Table>(std::vector<EntryRef>())) {}

std::shared_ptr<const Dispatcher::Table> Dispatcher::table() const {
  const std::lock_guard lock(mutex_);
  return table_;
}

std::shared_ptr<const std::vector<Dispatcher::EntryRef>> Dispatcher::entries() const {
  const std::shared_ptr<const Table> current = table();
  return {current, &current->entries()};
}

void Dispatcher::edit(const std::function<void(std::vector<EntryRef>&)>& change) {
  // Outlives the lock, since an attachment's destructor may run the user's code.
  std::shared_ptr<const Table> old;
  const std::lock_guard lock(mutex_);
  std::vector<EntryRef> entries = table_->entries();
  change(entries);
  old = std::exchange(table_, std::make_shared<const Table>(std::move(entries)));
}

void Dispatcher::drop(const EntryRef& entry) {
  edit([&](std::vector<EntryRef>& entries) { std::erase(entries, entry); });
}

Dispatcher::EntryRef Dispatcher::find(const ir::Arguments& arguments, Symbols& symbols,
                                      Accepts accepts) const {
  std::shared_ptr<const Table> current = table();
  const auto search = [&](bool insists) {
    return current->search(arguments, [&](const Entry& entry) {
      const ir::Signature& signature = entry.variant->traced().signature;
      return entry.variant->bind(arguments, symbols) && signature.serves_library_of(arguments) &&
             (!insists || signature.is_preferred(arguments, symbols.data())) &&
             (accepts == nullptr || accepts(entry.attachment.get()));
    });
  };
  const EntryRef* found = search(true);
  // A preference is not worth an error.
  if (found == nullptr && !is_compile_allowed()) found = search(false);
  if (found == nullptr) return nullptr;
  (*found)->last_use.store(trace_count.load(std::memory_order_relaxed), std::memory_order_relaxed);
  // Through the table, which saves a warm call two atomic operations.
  return {std::move(current), found->get()};
}

unsigned Dispatcher::constant_dims(size_t position, const ir::ArrayView& array) {
  // A model has few widths, and a constant one makes better code. More than this is a length.
  constexpr size_t kConstantLastSizes = 4;
  if (options_.dynamic) return *options_.dynamic ? 0 : ~0U;
  if (array.rank == 0) return 0;
  const std::lock_guard lock(mutex_);
  const int64_t size = array.shape[array.rank - 1];
  const bool has_room = position >= last_sizes_.size() ||
                        last_sizes_[position].size() < kConstantLastSizes ||
                        last_sizes_[position].contains(size);
  return has_room ? 1U << (array.rank - 1) : 0;
}

Dispatcher::EntryRef Dispatcher::trace(const ir::Arguments& arguments,
                                       std::span<const ir::ScalarKind> scalar_kinds,
                                       const Tracer& tracer, Symbols& symbols,
                                       const std::string& why_needed) {
  if (!why_needed.empty() && debug_enabled(DebugLevel::Timings))
    debug_print(text("tracing again because ", why_needed));
  const DebugTimer timer("trace");
  const Trace::Active active;
  active->set_follows_numpy(arguments.follows_numpy);
  active->set_keeps_dim_orders(options_.order == ResultOrder::Keep);
  std::vector<Tensor> tensors;
  std::vector<Scalar> scalars;
  std::vector<bool> is_constant;
  for (const ir::ArrayView& array : arguments.arrays) {
    const unsigned dims = constant_dims(tensors.size(), array);
    tensors.push_back(active->add_array(array, dims));
    is_constant.push_back(dims != 0 && array.rank > 0);
  }
  for (const ir::ScalarKind kind : scalar_kinds)
    scalars.push_back(active->add_scalar(kind, arguments.scalars[scalars.size()]));
  Returned returned = tracer(tensors, scalars);
  const OpScope scope(returned.origin);
  ir::Traced traced = active->finish(returned.values, arguments.packs_results);
  if (active->keeps_dim_orders()) ops::keep_dim_orders(traced, arguments);
  const auto variant =
      std::make_shared<const Variant>(std::move(traced), why_needed, options_.tune);
  ensure(variant->bind(arguments, symbols), "a program rejects the call it was traced on");

  const EntryRef entry(new Entry{variant, std::move(returned.attachment), trace_count++});
  edit([&](std::vector<EntryRef>& entries) {
    last_sizes_.resize(std::max(last_sizes_.size(), tensors.size()));
    for (size_t i = 0; i < tensors.size(); ++i) {
      if (is_constant[i])
        last_sizes_[i].insert(arguments.arrays[i].shape[arguments.arrays[i].rank - 1]);
    }
    if (entries.size() >= capacity_) {
      entries.erase(std::ranges::min_element(
          entries, {}, [](const EntryRef& each) { return each->last_use.load(); }));
    }
    entries.push_back(entry);
  });
  return entry;
}

}  // namespace tegula
