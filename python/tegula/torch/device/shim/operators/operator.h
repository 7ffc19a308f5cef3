// What is known about each operator, and how each kind of call to it runs. The enums have twins in
// the Python package `dispatch`, which makes these decisions.
#pragma once

#include <mutex>
#include <string>
#include <unordered_map>

#include "operators/arguments.h"

namespace tegula::device {

enum class Form : uint8_t { Plain, InPlace, Out };

/// What becomes of one argument.
enum class Treatment : uint8_t {
  Fixed,     ///< plans specialise on its numbers
  RunTime,   ///< they take its numbers at launch
  Factor,    ///< at launch, unless it is 1
  Exponent,  ///< at launch, unless it is a small multiple of a half
  Moved,     ///< its host tensors are copied to the device
  Trusted,   ///< it holds indices that the CPU's kernel uses without a check
};

enum class Route : uint8_t {
  Plan,        ///< one launch
  Steps,       ///< Python code that calls other operators
  Functional,  ///< the functional form, and a copy to the destinations
  Host,        ///< the counted fallback
};

struct Plan {
  const void* handle;
  /// Of each result.
  std::vector<bool> is_defined;
  std::string implementation;
};

/// How to run the calls that have one key.
struct Entry {
  Route route = Route::Plan;
  /// The first whose guards hold runs.
  std::vector<Plan> plans;
  /// Python's number for the steps.
  int64_t steps = 0;
  /// The implementation that the steps are, or why the host is needed.
  std::string text;
  /// Of an elementwise result.
  at::ScalarType dtype = at::ScalarType::Undefined;
};

struct Answer {
  std::vector<int64_t> numbers;
  Stack tensors;
  std::string text;
};

/// Calls the Python function of that name in `dispatch`. Any thread may.
Answer ask(const char* question, std::initializer_list<c10::IValue> arguments);
/// For `torch.tegula.record_calls`, if `options.records_calls` is set. A plan gives its symbols.
void note_call(const std::string& op, const std::string& implementation, c10::Device device,
               const void* plan = nullptr, c10::IntArrayRef symbols = {});
/// A list that may hold anything, for `ask`.
c10::IValue list_of(std::span<const c10::IValue> items);

class Operator {
 public:
  /// Lasts as long as the process.
  static const Operator& of(const c10::OperatorHandle& handle);

  /// For an operator that was defined anew.
  static void forget(const c10::OperatorHandle& handle);
  /// For when calls may have other implementations.
  static void forget_all();

  const c10::FunctionSchema& schema() const { return handle.schema(); }
  bool writes(size_t argument) const { return written_[argument]; }
  Arguments arguments_in(Stack& stack) const { return Arguments(stack).last(treatments.size()); }

  /// Null if no call had the key.
  std::shared_ptr<const Entry> find(std::string_view key) const;
  std::shared_ptr<const Entry> remember(std::string_view key, Entry entry) const;
  void forget_kind(std::string_view key) const;

  c10::OperatorHandle handle;
  /// As "aten::add.Tensor".
  std::string name;
  Form form;
  /// Set unless the form is plain.
  std::optional<c10::OperatorHandle> functional;
  /// The CPU's kernel tells how it checks and lays out each kind of call.
  bool is_rehearsed;
  bool is_elementwise;
  bool is_product;
  /// Its plans see broadcast operands with as few dims as their strides allow.
  bool collapses;
  /// Its plans take a seed before their other scalars.
  bool is_random;
  /// It may write to arguments that its schema does not mark.
  bool hides_writes;
  /// A user's condition chooses its implementation, and may look at any size or number.
  bool has_exact_keys;
  std::vector<Treatment> treatments;

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  explicit Operator(const c10::OperatorHandle& described);

  c10::OperatorName operator_name_;
  std::vector<bool> written_;
  mutable std::mutex mutex_;
  mutable std::unordered_map<std::string, std::shared_ptr<const Entry>, Hash, std::equal_to<>>
      entries_;
};

/// From "aten::add.Tensor".
c10::OperatorName parse_operator_name(const std::string& name);

}  // namespace tegula::device
