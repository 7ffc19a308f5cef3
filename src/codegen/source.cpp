#include "codegen/source.h"

#include "ir/schedule.h"

#include <algorithm>

#include "codegen/spelling.h"
#include "passes/sweeps.h"

namespace tegula::codegen {

using namespace ir;

namespace {

template <typename T>
size_t number_of(std::vector<T>& seen, const T& item) {
  const size_t position = std::ranges::find(seen, item) - seen.begin();
  if (position == seen.size()) seen.push_back(item);
  return position;
}

}  // namespace

std::string Names::buffer(int id) { return text("b", number_of(code_.buffers, id)); }

std::string Names::expr(const Expr& e, const std::map<int, std::string>& axis_names) {
  return to_string(e, [&](const Atom& atom) -> std::optional<std::string> {
    using Kind = Atom::Kind;
    if (atom.kind == Kind::Counter || atom.kind == Kind::Loaded)
      return text("i", number_of(counters_, atom.id));
    if (atom.kind == Kind::Axis)
      return axis_names.contains(atom.id) ? axis_names.at(atom.id) : text("j", atom.id);
    // What is the same throughout the kernel is worked out once, on the host.
    const Expr part(atom);
    if (!contains(part, Kind::Axis) && !varies_in_kernel(part))
      return text("p", number_of(code_.parameters, part));
    if (atom.kind != Kind::Real) return std::nullopt;
    const std::string first = expr(atom.operands[0], axis_names);
    return spell_real(static_cast<RealOp>(atom.id), first, expr(atom.operands[1], axis_names));
  });
}

int Names::status_of(const Node& check) {
  const size_t number = number_of(checks_, &check);
  if (number == code_.checks.size()) code_.checks.push_back(check_of(check));
  return static_cast<int>(number) + 1;
}

size_t Names::record_of(const Node& print) {
  const size_t number = number_of(prints_, &print);
  if (number == code_.prints.size()) code_.prints.push_back(printer_of(print));
  return number;
}

std::string Names::log() {
  if (!code_.log_parameter) {
    code_.log_parameter = code_.parameters.size();
    code_.parameters.emplace_back(0);
  }
  return text("p", *code_.log_parameter);
}

KernelWriter::KernelWriter(const Program& kernel_program, const Node& kernel, KernelCode& code)
    : program(kernel_program), parallel(kernel), names(code) {
  code.is_uneven = kernel.is_uneven;
  code.depends_on_order = any_node(kernel.body, [](const Node& node) {
    return node.op == Op::Atomic && is_float(node.dtype) && node.rivals != Rivals::InOrder;
  });
  code.schedule = to_string(kernel.note->schedule.value());
  code.is_spare = kernel.note->size_class.is_spare(program);
}

void KernelWriter::count_up(const Expr& counter, const Expr& extent,
                            const std::function<void()>& body) {
  if (counter.is_constant()) return body();
  const std::string name = print(counter);
  out.block(text("for (int64_t ", name, " = 0; ", name, " < ", print(extent), "; ++", name, ")"),
            body);
}

void KernelWriter::unflatten(const std::string& position, std::span<const Expr> variables,
                             const Shape& shape) {
  const std::vector<Expr> strides = contiguous_strides(shape);
  std::string rest = position;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (variables[dim].is_constant()) continue;
    const std::string name = print(variables[dim]);
    const std::string stride = print(strides[dim]);
    out.line("const int64_t ", name, " = ",
             strides[dim] == 1 ? rest : text("floor_div(", rest, ", ", stride, ")"), ";");
    rest += text(" - ", name, " * (", stride, ")");
  }
}

void KernelWriter::declare_local(int buffer, const std::string& address) {
  const std::string type = storage_type(program.buffers[buffer].dtype);
  const std::string& name = locals.emplace(buffer, text("kept", locals.size())).first->second;
  out.line(type, "* const ", name, " = reinterpret_cast<", type, "*>(", address, ");");
}

void KernelWriter::bind(const Node& bind, const std::string& value) {
  out.line("const int64_t ", print(bind.symbols[0]), " = ", value, ";");
}

void KernelWriter::run_row_routine(const Node& sweep, const std::vector<std::string>& parameters) {
  const Node& routine = *passes::row_routine_in(sweep);
  const Node& load = *routine.operands[0];
  const Node& store = *sweep.body.back();
  const std::vector<Expr> axes = axes_of(load.shape);
  const auto offset = [&](const Node& access) {
    return dot(access.map.index, program.buffers[access.buffer].strides);
  };
  const auto step = [&](const Node& access, size_t dim) {
    return slope(offset(access), axes[dim]).value();
  };
  std::vector<std::string> types = parameters;
  std::vector<std::string> arguments;
  std::string_view name = "sort_rows";
  if (routine.op == Op::Sort) {
    const std::vector<Expr>& strides = program.buffers[load.buffer].strides;
    arguments = {pointer(load.buffer), print(strides[0]), pointer(store.buffer), print(strides[1]),
                 print(sweep.shape[1])};
  } else {
    const bool is_side_by_side =
        !axes[1].is_constant() && (step(load, 1) != 1 || step(store, 1) != 1);
    name = is_side_by_side ? "scan_columns" : "scan_rows";
    if (!routine.order.is_tree()) name = "scan_in_order";
    types.insert(types.begin(), text("by_", info(routine.primitive).name));
    for (const Node* access : {&store, &load}) {
      const Expr start = substitute_axes(offset(*access), std::vector<Expr>(2));
      arguments.push_back(text(pointer(access->buffer), " + (", print(start), ")"));
      arguments.push_back(print(step(*access, is_side_by_side ? 1 : 0)));
    }
  }
  for (const Expr& extent : load.shape) arguments.push_back(print(extent));
  out.line(name, types.empty() ? "" : text("<", join(types), ">"), "(", join(arguments), ");");
}

std::string KernelWriter::fault_values(const Node& check, const std::string& culprit) {
  std::vector<std::string> values;
  if (!culprit.empty()) values.push_back(culprit);
  for (const Expr& value : check.map.index) values.push_back(print(value));
  values.resize(2, "0");
  return join(values);
}

std::string KernelWriter::pointer_type(int buffer) const {
  bool is_written = false;
  for_each_node(parallel.body,
                [&](const Node& node) { is_written |= node.writes() && node.buffer == buffer; });
  return text(is_written ? "" : "const ", storage_type(program.buffers[buffer].dtype), "*");
}

Expr alignment_condition(const Expr& offset, const Expr& coordinate, int count) {
  const Expr start = offset - coordinate;
  Expr condition = start.constant_term() % count == 0 ? 1 : 0;
  for (const Term& term : start.terms()) {
    Expr factor = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      const Expr part(atom);
      if (!contains(part, Atom::Kind::Axis) && !varies_in_kernel(part)) factor = factor * part;
    }
    condition = condition * equals(mod(factor, count), 0);
  }
  return condition;
}

}  // namespace tegula::codegen
