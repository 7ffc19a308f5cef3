#include "jit/verify.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "calculator/matmul.h"
#include "jit/open_recurrences.h"
#include "jit/taps.h"
#include "jit/unordered_sums.h"
#include "runtime/array_copies.h"
#include "runtime/arrays.h"
#include "runtime/devices.h"
#include "support/fail.h"
#include "support/float_environment.h"

namespace tegula {

using calculator::Elements;
using calculator::format_position;
using calculator::Memory;
using namespace ir;

namespace {

Memory blank_memory(DType dtype, std::span<const int64_t> shape) {
  const size_t bytes = byte_count(dtype, shape);
  return {dtype,
          {shape.begin(), shape.end()},
          std::vector<char>(bytes),
          std::vector<bool>(bytes / itemsize(dtype), true)};
}

Memory contents_of(const ArrayView& array) {
  Memory memory = blank_memory(array.dtype, std::span(array.shape).first(array.rank));
  const int size = itemsize(array.dtype);
  for (size_t position = 0; position < memory.written.size(); ++position) {
    int64_t offset = 0;
    auto left = static_cast<int64_t>(position);
    for (int dim = array.rank - 1; dim >= 0; left /= array.shape[dim--])
      offset += left % array.shape[dim] * array.strides[dim];
    std::memcpy(&memory.bytes[position * size],
                static_cast<const char*>(array.data) + offset * size, size);
  }
  return memory;
}

Bits element_of(const Memory& memory, size_t position) {
  return read_element(&memory.bytes[position * itemsize(memory.dtype)], memory.dtype);
}

/// Everything that a call leaves behind.
struct Outcome {
  std::vector<Memory> outputs;
  std::map<int, Memory> written_arguments;
};

bool same(Bits a, Bits b, DType dtype) { return a == b || (is_nan(a, dtype) && is_nan(b, dtype)); }

/// The operand whose NaNs would show their unspecified sign or payload through `node`, or -1.
int nan_revealing_operand(const Node& node) {
  if (!node.is(Primitive::Bitcast) && !node.is(Primitive::Copysign)) return -1;
  Value source = node.operands.back();
  while (source->op == Op::Reindex) source = source->operands[0];
  return is_float(source->dtype) && source->op != Op::Constant
             ? static_cast<int>(node.operands.size()) - 1
             : -1;
}

/// Whether even the calculator may give other bits after a pass.
bool is_unspecified(const Node& node) {
  return nan_revealing_operand(node) >= 0 || is_read_back(node);
}

bool is_float_product(const Node& node) { return node.op == Op::Matmul && is_float(node.dtype); }

bool is_inexact(const Node& node) {
  return is_float_product(node) || (node.op == Op::Elementwise && !info(node.primitive).exact);
}

bool is_acceptable(const Node& node, const std::vector<const Elements*>& operands, size_t i,
                   Bits expected, Bits got) {
  if (same(expected, got, node.dtype)) return true;
  if (node.op == Op::Matmul) return calculator::is_within_sum_bound(node, operands, i, got);
  if (const int k = nan_revealing_operand(node); k >= 0)
    return is_nan(operands[k]->bits[i], node.operands[k]->dtype);
  if (!is_inexact(node) || is_nan(expected, node.dtype) || is_nan(got, node.dtype)) return false;
  // A distance of 0 between unequal bits is a zero of the wrong sign.
  const uint64_t distance = ulp_distance(expected, got, node.dtype);
  return distance > 0 && distance <= info(node.primitive).ulps;
}

class RepeatableHost final : public ArrayHost {
 public:
  using ArrayHost::ArrayHost;
  bool wants_repeatable() const override { return true; }
  bool is_quiet() const override { return true; }
  /// What a program leaves unwritten is then the same in every run.
  void* allocate_output(int position, DType dtype, std::span<const int64_t> shape,
                        std::span<const int> order) override {
    void* const data = ArrayHost::allocate_output(position, dtype, shape, order);
    const std::vector<char> zeros(byte_count(dtype, shape));
    copy_bytes(stream(), data, zeros.data(), zeros.size());
    return data;
  }
};

class Verifier {
 public:
  /// Takes a traced program to what one stage makes of it on the arguments.
  using Runner = std::function<Outcome(const Program&)>;
  using Filter = bool (*)(const Node&);

  Verifier(const Traced& traced, const Arguments& arguments, ReductionTree tree, Stream stream)
      : traced_(traced), arguments_(arguments), tree_(tree), stream_(stream) {}

  Outcome calculate(const Program& program, const calculator::Observer& observer = {}) const {
    return call(Device(), [&](std::span<const ArrayView> arrays, std::vector<int64_t>& symbols) {
      const bool is_traced = &program == &traced_.program && !any_node(program.body, is_read_back);
      return calculator::run(program, arrays, symbols, tree_,
                             is_traced ? calculator::Races::Find : calculator::Races::Ignore,
                             observer);
    });
  }

  Outcome execute(const Executable& executable) const {
    return call(stream_.device,
                [&](std::span<const ArrayView> arrays, std::vector<int64_t>& symbols) {
                  RepeatableHost host(stream_);
                  executable.run(arrays, symbols.data(), host);
                  std::vector<Memory> outputs;
                  for (const Array& output : host.outputs()) {
                    std::vector<char>& bytes =
                        outputs.emplace_back(blank_memory(output.dtype, output.shape)).bytes;
                    copy_bytes(stream_, bytes.data(), output.data, bytes.size());
                  }
                  return outputs;
                });
  }

  /// Checks `real`, the stage's outcome for the program itself. `may_differ` picks the values on
  /// which the stage need not match the calculator; without any, `plain` is what to expect.
  void check(const std::string& stage, const Outcome& plain, const std::function<Outcome()>& real,
             const Runner& runner, Filter may_differ) const {
    try {
      const bool needs_taps = any_node(traced_.program.body, may_differ);
      const std::optional<Followed> followed =
          needs_taps ? std::optional(follow(stage, runner, may_differ)) : std::nullopt;
      // A second run would take the duplicates in another order.
      const bool repeats = !any_node(traced_.program.body, is_read_back);
      const std::optional<std::string> difference = compare(
          stage, followed ? followed->calculated : plain, repeats ? real() : followed->tapped);
      if (!difference) return;
      // Look for the first value that goes wrong. Outputting them all may also hide the fault.
      follow(stage, runner, [](const Node& node) {
        return node.is_value() && (node.op != Op::Reindex || node.map.conditions.empty());
      });
      throw Error(ErrorKind::Verify, *difference);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::Verify || error.kind() == ErrorKind::Compile ||
          error.kind() == ErrorKind::Memory || error.kind() == ErrorKind::Device)
        throw;
      fail(ErrorKind::Verify, stage, " fails where the traced program does not: ", error.what());
    }
  }

  std::optional<std::string> compare(const std::string& stage, const Outcome& expected,
                                     const Outcome& got) const {
    Block writes;
    for_each_node(traced_.program.body, [&](const Node& node) {
      if (node.writes() && std::ranges::count(writes, node.buffer, &Node::buffer) == 0)
        writes.push_back(&node);
    });
    for (const Node* node : writes) {
      const Buffer& buffer = traced_.program.buffers[node->buffer];
      if (buffer.kind == Buffer::Kind::Temporary || buffer.kind == Buffer::Kind::Local) continue;
      const bool is_output = buffer.kind == Buffer::Kind::Output;
      const auto memory_in = [&](const Outcome& outcome) -> const Memory& {
        return is_output ? outcome.outputs.at(buffer.position)
                         : outcome.written_arguments.at(buffer.position);
      };
      if (!is_output && !expected.written_arguments.contains(buffer.position)) continue;
      const Memory& right = memory_in(expected);
      const Memory& found = memory_in(got);
      ensure(right.shape == found.shape, "a result has the wrong shape");
      for (size_t i = 0; i < right.written.size(); ++i) {
        if (!right.written[i] ||
            (found.written[i] && same(element_of(right, i), element_of(found, i), right.dtype)))
          continue;
        const std::string place = text(format_position(i, right.shape, right.order), " of ",
                                       is_output ? "output " : "array argument ", buffer.position);
        return mismatch(stage, node, place, right.dtype, element_of(right, i),
                        element_of(found, i));
      }
    }
    return std::nullopt;
  }

 private:
  struct Followed {
    Outcome tapped;
    Outcome calculated;
  };

  template <typename Run>
  Outcome call(Device device, const Run& run) const {
    const ArrayCopies copies(traced_.signature, arguments_.arrays, device, stream_);
    std::vector<int64_t> symbols(traced_.program.symbol_count);
    ensure(traced_.signature.bind(arguments_, symbols.data()), "verify got the wrong arguments");
    symbols.insert(symbols.end(), tap_sizes_.begin(), tap_sizes_.end());
    Outcome outcome{run(copies.arrays(), symbols), {}};
    std::optional<ArrayCopies> on_host;
    if (!engine_for(device).shares_host_memory())
      on_host.emplace(traced_.signature, copies.arrays(), Device(), stream_);
    const std::span<const ArrayView> arrays = (on_host ? *on_host : copies).arrays();
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (traced_.signature.arrays[i].written)
        outcome.written_arguments[static_cast<int>(i)] = contents_of(arrays[i]);
    }
    return outcome;
  }

  /// Runs the stage with the chosen values as extra outputs, then the calculator, which checks each
  /// of those and carries on from it.
  Followed follow(const std::string& stage, const Runner& runner, Filter chosen) const {
    Taps taps(traced_.program, chosen);
    if (taps.reach_into_regions()) {
      calculate(
          traced_.program,
          [&](const Node& node, const std::vector<const Elements*>& /*operands*/, Elements& result,
              const int64_t* symbols) { taps.make_room(node, result.shape, symbols); });
    }
    // A rounding may change a loop's bounds, and the taps must then grow.
    for (;;) {
      tap_sizes_ = taps.sizes();
      Outcome tapped = runner(taps.program());
      SumBounds sums(traced_.program);
      bool has_room = true;
      Outcome outcome = calculate(
          traced_.program, [&](const Node& node, const std::vector<const Elements*>& operands,
                               Elements& result, const int64_t* symbols) {
            has_room = taps.make_room(node, result.shape, symbols) && has_room;
            if (!has_room || !taps.has(node)) return sums.observe(node, result);
            const std::vector<Bits> values = taps.read(node, result.shape, symbols, tapped.outputs);
            const std::vector<bool> in_bounds =
                is_read_back(node) ? sums.accepts(node, operands, result, values, symbols)
                                   : std::vector<bool>(values.size());
            for (size_t i = 0; i < values.size(); ++i) {
              if (!in_bounds[i] && !is_acceptable(node, operands, i, result.bits[i], values[i])) {
                fail(ErrorKind::Verify, mismatch(stage, &node, format_position(i, result.shape),
                                                 node.dtype, result.bits[i], values[i]));
              }
            }
            result.bits = values;
            sums.observe(node, result);
          });
      if (has_room) return {std::move(tapped), std::move(outcome)};
    }
  }

  static std::string mismatch(const std::string& stage, const Node* node, const std::string& place,
                              DType dtype, Bits expected, Bits got) {
    const std::string message = text(stage, " gives ", format_element(got, dtype), " at ", place,
                                     " where the calculator gives ",
                                     format_element(expected, dtype), ". This is a bug in Tegula");
    return node != nullptr && node->origin ? node->origin->describe(message) : message;
  }

  const Traced& traced_;
  const Arguments& arguments_;
  ReductionTree tree_;
  Stream stream_;
  /// The values of the symbols that the current taps added to the program.
  mutable std::vector<int64_t> tap_sizes_;
};

}  // namespace

bool give_same_bits(const Traced& traced, const Arguments& arguments, const Executable& a,
                    const Executable& b, Stream stream) {
  const Verifier verifier(traced, arguments, reduction_tree_for(stream.device), stream);
  return !verifier.compare("", verifier.execute(a), verifier.execute(b));
}

void verify(const Traced& traced, const Arguments& arguments, const codegen::Backend& backend,
            std::span<const passes::Pass> passes,
            const std::function<const Executable&()>& compiled, Stream stream) {
  const DefaultFloatEnvironment environment;
  const Outcome plain =
      Verifier(traced, arguments, backend.target().tree, stream).calculate(traced.program);
  std::optional<Traced> extended;
  if (any_node(traced.program.body, is_unordered_sum))
    extended = {with_read_backs(traced.program), traced.signature, traced.results};
  if (any_node(traced.program.body, hides_inexact_steps)) {
    extended = {with_open_recurrences(extended ? extended->program : traced.program),
                traced.signature, traced.results};
  }
  const Verifier verifier(extended ? *extended : traced, arguments, backend.target().tree, stream);

  Program program = traced.program.fork();
  Verifier::Filter may_differ = is_unspecified;
  for (size_t done = 1; done <= passes.size(); ++done) {
    if (passes[done - 1].reorders_sums)
      may_differ = [](const Node& node) { return is_float_product(node) || is_unspecified(node); };
    verifier.check(
        text("the pass '", passes[done - 1].name, "'"), plain,
        [&] {
          return verifier.calculate(program =
                                        passes::run_passes(program, passes.subspan(done - 1, 1)));
        },
        [&](const Program& tapped) {
          return verifier.calculate(passes::run_passes(tapped, passes.first(done)));
        },
        may_differ);
  }
  const Executable& executable = compiled();
  verifier.check(
      text("the code compiled for ", backend.name()), plain,
      [&] { return verifier.execute(executable); },
      [&](const Program& tapped) { return verifier.execute(Executable(tapped, backend, passes)); },
      [](const Node& node) { return is_inexact(node) || is_unspecified(node); });
}

}  // namespace tegula
