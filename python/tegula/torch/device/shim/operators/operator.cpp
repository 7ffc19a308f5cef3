#include "operators/operator.h"

namespace tegula::device {
namespace {

std::mutex operators_mutex;
/// Never destroyed, since another thread may still call an operator while the process ends.
auto& known_operators = *new std::unordered_map<c10::OperatorHandle, const Operator*>;

}  // namespace

Answer ask(const char* question, std::initializer_list<c10::IValue> arguments) {
  // An operator whose kernel is Python: PyTorch then takes the lock, converts the values and
  // carries exceptions, and the shim needs no Python headers.
  static const c10::OperatorHandle python =
      c10::Dispatcher::singleton().findSchemaOrThrow("_tegula_device::ask", "");
  const BelowAutograd below_autograd;
  Stack stack = {question, list_of(arguments)};
  python.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
  return {stack[0].toIntVector(), stack[1].toListRef().vec(), stack[2].toStringRef()};
}

void note_call(const std::string& op, const std::string& implementation, c10::Device device,
               const void* plan, c10::IntArrayRef symbols) {
  if (!options.records_calls) return;
  ask("note_call", {op, implementation, uses_gpu() ? device.index() : -1,
                    reinterpret_cast<int64_t>(plan), symbols});
}

c10::IValue list_of(std::span<const c10::IValue> items) {
  c10::impl::GenericList list(c10::AnyType::get());
  for (const c10::IValue& item : items) list.push_back(item);
  return list;
}

c10::OperatorName parse_operator_name(const std::string& name) {
  const size_t dot = name.find('.');
  return {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)};
}

Operator::Operator(const c10::OperatorHandle& described)
    : handle(described),
      name(c10::toString(described.operator_name())),
      operator_name_(described.operator_name()) {
  const Answer answer = ask("describe", {name});
  auto number = answer.numbers.begin();
  form = static_cast<Form>(*number++);
  for (bool* flag : {&is_rehearsed, &is_elementwise, &is_product, &collapses, &is_random,
                     &hides_writes, &has_exact_keys})
    *flag = *number++ != 0;
  for (const c10::Argument& argument : schema().arguments()) {
    treatments.push_back(static_cast<Treatment>(*number++));
    written_.push_back(argument.alias_info() != nullptr && argument.alias_info()->isWrite());
  }
  if (form != Form::Plain)
    functional = c10::Dispatcher::singleton().findSchema(parse_operator_name(answer.text));
}

const Operator& Operator::of(const c10::OperatorHandle& handle) {
  // A library that was dropped leaves its handles' addresses to later operators.
  const auto is_current = [&](const Operator* op) {
    return op != nullptr && op->operator_name_ == handle.operator_name() &&
           op->treatments.size() == handle.schema().arguments().size();
  };
  std::unique_lock lock(operators_mutex);
  if (const Operator* op = known_operators[handle]; is_current(op)) return *op;
  // No lock is held while Python runs.
  lock.unlock();
  std::unique_ptr<const Operator> made(new Operator(handle));
  lock.lock();
  const Operator*& op = known_operators[handle];
  if (!is_current(op)) op = made.release();
  return *op;
}

void Operator::forget(const c10::OperatorHandle& handle) {
  const std::lock_guard lock(operators_mutex);
  known_operators.erase(handle);
}

void Operator::forget_all() {
  const std::lock_guard lock(operators_mutex);
  known_operators.clear();
}

std::shared_ptr<const Entry> Operator::find(std::string_view key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second;
}

std::shared_ptr<const Entry> Operator::remember(std::string_view key, Entry entry) const {
  constexpr size_t kMostExactKeys = 4096;
  const std::lock_guard lock(mutex_);
  if (has_exact_keys && entries_.size() >= kMostExactKeys) entries_.clear();
  return entries_[std::string(key)] = std::make_shared<const Entry>(std::move(entry));
}

void Operator::forget_kind(std::string_view key) const {
  const std::lock_guard lock(mutex_);
  entries_.erase(std::string(key));
}

}  // namespace tegula::device
