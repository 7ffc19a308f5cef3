#include "runtime/messages.h"

#include <charconv>
#include <exception>

#include "codegen/records.h"
#include "ir/message.h"
#include "runtime/devices.h"
#include "runtime/executable.h"
#include "support/fail.h"
#include "support/files.h"
#include "support/float_environment.h"

namespace tegula {
namespace {

using codegen::LogHeader;

constexpr int kMegabyteBits = 20;

uint64_t log_capacity_bytes() {
  uint32_t megabytes = 64;
  const std::string setting = environment_variable("TEGULA_PRINT_LIMIT_MB");
  const char* const end = setting.data() + setting.size();
  const auto parsed = std::from_chars(setting.data(), end, megabytes);
  if (!setting.empty() && (parsed.ec != std::errc() || parsed.ptr != end || megabytes == 0)) {
    fail(ErrorKind::Value, "TEGULA_PRINT_LIMIT_MB must be a positive integer, got '", setting, "'");
  }
  return uint64_t{megabytes} << kMegabyteBits;
}

std::string fetch(const Stream& stream, const void* from, size_t count) {
  std::string bytes(count, '\0');
  copy_bytes(stream, bytes.data(), from, count);
  return bytes;
}

void deliver_records(std::string_view records, std::span<const ir::Printer> prints) {
  const DefaultFloatEnvironment environment;
  const auto take = [&](size_t count) {
    ensure(count <= records.size(), "a kernel's record is cut short");
    const std::string_view taken = records.substr(0, count);
    records.remove_prefix(count);
    return taken;
  };
  const auto take_number = [&] { return ir::read_element(take(sizeof(int64_t)).data(), int64); };
  while (!records.empty()) {
    const uint64_t number = take_number();
    ensure(number < prints.size(), "a kernel's record is of no known kind");
    const ir::Printer& print = prints[number];
    std::vector<ir::Shown> operands;
    for (const ir::Printer::Operand& operand : print.operands) {
      std::vector<int64_t>& shape = operands.emplace_back().shape;
      while (std::ssize(shape) < operand.rank) shape.push_back(static_cast<int64_t>(take_number()));
    }
    for (size_t k = 0; k < operands.size(); ++k)
      operands[k].bytes = take(byte_count(print.operands[k].dtype, operands[k].shape));
    ir::deliver(print, operands);
  }
}

}  // namespace

void print_slots(const step::Print& print, void* const* slots, const int64_t* symbols, Host& host) {
  const DefaultFloatEnvironment environment;
  if (host.is_quiet()) return;
  host.before_launch();
  std::vector<ir::Shown> operands;
  for (size_t k = 0; k < print.slots.size(); ++k) {
    ir::Shown& shown = operands.emplace_back();
    for (const ir::Expr& size : print.shapes[k]) shown.shape.push_back(ir::evaluate(size, symbols));
    shown.bytes = fetch(host.stream(), slots[print.slots[k]],
                        byte_count(print.printer.operands[k].dtype, shown.shape));
  }
  ir::deliver(print.printer, operands);
}

MessageLog::MessageLog(Host& host) : stream_(host.stream()) {
  const LogHeader empty = {sizeof(LogHeader), log_capacity_bytes()};
  memory_ = {host.allocate_workspace(empty.capacity_bytes),
             [&host](void* block) { host.release_workspace(block); }};
  host.before_launch();
  copy_bytes(stream_, memory_.get(), &empty, sizeof empty);
}

void MessageLog::drain(std::span<const ir::Printer> prints) const {
  LogHeader header{};
  std::exception_ptr fault;
  try {
    copy_bytes(stream_, &header, memory_.get(), sizeof header);
  } catch (const Error& error) {
    // A GPU kernel's fault is raised after the copy, and the messages may explain it.
    if (error.kind() == ErrorKind::Device) throw;
    fault = std::current_exception();
  }
  if (header.used_bytes > header.capacity_bytes) {
    fail(ErrorKind::Memory,
         prints[0].origin.describe(text(
             "one kernel printed or dumped more than the ", header.capacity_bytes >> kMegabyteBits,
             " MB that its log holds, so none of it is written. Narrow the condition, or set "
             "TEGULA_PRINT_LIMIT_MB to ",
             (header.used_bytes >> kMegabyteBits) + 1)));
  }
  const std::string log = fetch(stream_, memory_.get(), header.used_bytes);
  deliver_records(std::string_view(log).substr(sizeof header), prints);
  if (fault) std::rethrow_exception(fault);
}

}  // namespace tegula
