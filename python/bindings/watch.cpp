#include "watch.h"

#include <frameobject.h>

#include "calls.h"
#include "grad_mode.h"
#include "jit/dispatcher.h"
#include "namesakes.h"
#include "ops/common.h"

namespace tegula::python {
namespace {

using Kind = Part::Kind;

/// Operands are numbered from the top of the stack.
enum class Action : uint8_t {
  LoadVariable,
  StoreVariable,
  LoadCell,
  StoreCell,
  LoadGlobal,
  StoreGlobal,
  LoadAttribute,
  StoreAttribute,
  LoadSuper,
  LoadItem,
  StoreItem,
  DeleteItem,
  Contains,
  Call,
  CallWithNames,  ///< the names of the keywords are on top
  CallSpread,     ///< as in `f(*args, **kwargs)`
  Name,           ///< the operand is stored in a variable
  Measure,        ///< its length or truth is needed
  Iterate,        ///< its items are needed, but not what they hold
  Use,            ///< all that it holds is needed
  Match,          ///< its attributes are needed
  Change,         ///< it is changed in place
  Begin,          ///< a statement begins
  Next,           ///< its items are taken one at a time
  Gather,         ///< a comprehension adds to it
  Yield,
  Identify,  ///< two operands are compared by `is`
};

thread_local Watch* current_watch = nullptr;

nb::object code_object_of(nb::handle frame) {
  return nb::steal(
      reinterpret_cast<PyObject*>(PyFrame_GetCode(reinterpret_cast<PyFrameObject*>(frame.ptr()))));
}

nb::object caller_of(nb::handle frame) {
  return nb::steal(
      reinterpret_cast<PyObject*>(PyFrame_GetBack(reinterpret_cast<PyFrameObject*>(frame.ptr()))));
}

}  // namespace

/// As in tegula/_bytecode.py.
struct Watch::Step {
  Action action;
  int number;
  nb::object name;
  int depth;
};

struct Watch::Code {
  nb::object object;
  Relevance relevance;
  /// By offset.
  std::unordered_map<int, std::vector<Step>> steps = {};
  bool has_arguments = false;
  /// The classes that its first argument has had.
  PlaceMap<bool> classes = {};
  /// Numbers the run of a statement that began last.
  size_t statement = 0;
  /// Set while it runs C code that may collect a generator's items: how many bodies were open.
  std::optional<size_t> collects_at = {};
};

Watch::Watch() : outer_(std::exchange(current_watch, this)) {}

Watch::~Watch() { current_watch = outer_; }

Watch* Watch::current() { return current_watch; }

Watch* Watch::following() { return Observing::current() == nullptr ? nullptr : current_watch; }

void Watch::note_yield() {
  const nb::object caller = caller_of(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
  if (!caller.is_valid()) return;
  const auto found = codes_.find(code_object_of(caller).ptr());
  if (found != codes_.end() && found->second->collects_at.value_or(SIZE_MAX) < bodies().depth())
    bodies().refuse_collecting();
}

nb::object Watch::run(nb::handle function, bool uses_defaults,
                      const std::function<nb::object()>& call) {
  if (!has_run_) began_without_gradients_ = is_grad_mode_off();
  has_run_ = true;
  note_callee(accesses_, function, uses_defaults);
  if (Observing::current() != nullptr) {
    // The body of a custom operator is the user's, though PyTorch's code has called it.
    quiet_caller_.reset();
    return call();
  }
  // Not later, since the code that is followed may run without `__import__`.
  steps_of_ = nb::module_::import_("tegula._bytecode").attr("steps_of");
  const Observing observing(*this);
  return call();
}

void Watch::note_result(nb::handle result) {
  if (!has_run_) return;
  guard_parsed_integers();
  accesses_.bodies().require_all_entered();
  accesses_.use(result);
}

std::shared_ptr<Guards> Watch::finish(nb::handle roots) {
  quiet_caller_.reset();
  return has_run_ || accesses_.has_settings() ? accesses_.finish(roots) : nullptr;
}

void Watch::note_needed(const Scalar& number, ir::Origin line) {
  if (number.state().trace != nullptr) needed_.emplace_back(number.state().value, std::move(line));
}

ir::Origin Watch::line_that_needed(int symbol, const ir::Signature& signature) const {
  for (const auto& [number, line] : needed_) {
    if (symbols_in(number, signature).contains(symbol)) return line;
  }
  return {};
}

std::optional<int64_t> Watch::parse(const Scalar& integer) {
  const nb::handle frame = reinterpret_cast<PyObject*>(PyEval_GetFrame());
  if (!parsing_caller_.is_valid() || !frame.is(parsing_caller_) || integer.is_float())
    return std::nullopt;
  const std::optional<int64_t> value = Trace::current().example(ops::expr_of(integer));
  if (value) parsed_.emplace_back(integer, here("scalar"));
  return value;
}

void Watch::drop_parsed_integers() {
  parsed_.clear();
  parsing_caller_.reset();
}

void Watch::guard_parsed_integers() {
  parsing_caller_.reset();
  for (const auto& [integer, line] : std::exchange(parsed_, {})) {
    const OpScope scope(line);
    note_needed(integer, line);
    static_cast<void>(integer.as_int());
  }
}

Watch::Code& Watch::code_of(nb::handle frame) {
  const nb::object object = code_object_of(frame);
  if (const auto found = codes_.find(object.ptr()); found != codes_.end()) return *found->second;
  auto code = std::make_unique<Code>(Code{object, relevance_of(PyEval_GetGlobals())});
  const std::string name = to_text(object.attr("co_name"));
  // The collector may run a finaliser at any point.
  if (name == "__del__") code->relevance = Relevance::None;
  if (code->relevance == Relevance::Followed) {
    for (const nb::handle step : steps_of_(object)) {
      code->steps[nb::cast<int>(step[0])].push_back(
          {static_cast<Action>(PyLong_AsLong(nb::object(step[1]).ptr())), nb::cast<int>(step[2]),
           step[3], nb::cast<int>(step[4])});
    }
    code->has_arguments = nb::cast<int>(object.attr("co_argcount")) > 0;
  }
  return *codes_.emplace(object.ptr(), std::move(code)).first->second;
}

bool Watch::follows(nb::handle frame) {
  if (quiet_caller_.is_valid()) {
    for (nb::object caller = caller_of(frame); caller.is_valid(); caller = caller_of(caller)) {
      if (caller.is(quiet_caller_)) return false;
    }
    quiet_caller_.reset();
  }
  Code& code = code_of(frame);
  if (code.relevance == Relevance::None) quiet_caller_ = nb::borrow(frame);
  nb::handle self = code.has_arguments ? variable_of(frame, 0) : nb::handle();
  if (self.is_valid() && PyCell_Check(self.ptr())) self = PyCell_GET(self.ptr());
  if (self.is_valid() && code.classes.find(self.type()) == nullptr) {
    code.classes[self.type()];
    accesses_.read_special_method(self, code.object);
  }
  return code.relevance == Relevance::Followed;
}

void Watch::before_instruction(nb::handle frame, int offset) {
  quiet_caller_.reset();
  Code& code = code_of(frame);
  guard_parsed_integers();
  const auto found = code.steps.find(offset);
  if (found == code.steps.end()) return;
  for (const Step& step : found->second) {
    if (step.action == Action::Begin) code.statement = ++statement_count_;
    accesses_.set_statement(code.statement);
    code.collects_at.reset();
    take(step, frame, code);
  }
}

void Watch::take(const Step& step, nb::handle frame, Code& code) {
  const auto operand = [&](int distance) { return operand_of(frame, step.depth, distance); };
  const auto named = [&](Kind kind, nb::object key, const char* noun) {
    return Part{kind, std::move(key), noun, step.name};
  };
  Bodies& bodies = accesses_.bodies();
  switch (step.action) {
    case Action::LoadVariable:
    case Action::StoreVariable: {
      if (!bodies.is_alert()) return;
      const Part part = named(Kind::Variable, nb::int_(step.number), "Python variable");
      return step.action == Action::LoadVariable ? bodies.read(frame, part)
                                                 : bodies.write(frame, part, /*replaces=*/true);
    }
    case Action::LoadCell:
    case Action::StoreCell: {
      const nb::handle cell = variable_of(frame, step.number);
      if (!cell.is_valid() || !PyCell_Check(cell.ptr())) return;
      const Part part = named(Kind::Cell, {}, "Python variable");
      return step.action == Action::LoadCell ? accesses_.read(cell, part)
                                             : accesses_.write(cell, part);
    }
    case Action::LoadGlobal: {
      const Part part = named(Kind::Item, step.name, "global");
      accesses_.read(PyEval_GetGlobals(), part);
      if (PyDict_Contains(PyEval_GetGlobals(), step.name.ptr()) == 0)
        accesses_.read(PyEval_GetBuiltins(), part);
      return;
    }
    case Action::StoreGlobal:
      return accesses_.write(PyEval_GetGlobals(), named(Kind::Item, step.name, "global"));
    case Action::LoadAttribute: return accesses_.read_attribute(operand(0), step.name);
    case Action::StoreAttribute: return accesses_.write_attribute(operand(0), step.name);
    case Action::LoadSuper: return accesses_.read_inherited(operand(0), step.name);
    case Action::LoadItem: return accesses_.read_item(operand(1), operand(0));
    case Action::StoreItem: return accesses_.write_item(operand(1), operand(0));
    case Action::DeleteItem:
      return PyDict_Check(operand(1).ptr()) ? accesses_.write_item(operand(1), operand(0))
                                            : accesses_.change(operand(1));
    case Action::Contains: return accesses_.search(operand(0), operand(1));
    case Action::Call:
    case Action::CallWithNames:
    case Action::CallSpread: return take_call(step, frame, code);
    case Action::Name: {
      const nb::handle value = operand(0);
      if (bodies.is_alert() && value.is_valid() && Py_REFCNT(value.ptr()) == 1 &&
          is_container(value))
        bodies.note_new(value);
      return;
    }
    case Action::Measure: return accesses_.measure(operand(step.number));
    case Action::Iterate: code.collects_at = bodies.depth(); [[fallthrough]];
    case Action::Next: return accesses_.iterate(operand(step.number));
    case Action::Gather:
      if (bodies.is_alert())
        bodies.write(operand(step.number), {Kind::Contents}, /*replaces=*/false);
      return;
    case Action::Yield: return note_yield();
    case Action::Identify: return note_identity_test(presumptions_, operand(1), operand(0));
    case Action::Use: return accesses_.use(operand(step.number));
    case Action::Match: return accesses_.read_all_attributes(operand(step.number));
    case Action::Change: return accesses_.change(operand(step.number));
    case Action::Begin: return;
  }
}

void Watch::take_call(const Step& step, nb::handle frame, Code& code) {
  // Whatever has turned the mode on, a call turns it off again.
  if (began_without_gradients_ && !GradMode::is_forced() && !is_grad_mode_off())
    turns_gradients_on_ = true;
  const int top = step.action == Action::CallWithNames ? 1 : 0;
  std::vector<nb::object> operands;
  for (int distance = top + step.number - 1; distance >= top; --distance) {
    if (const nb::handle operand = operand_of(frame, step.depth, distance))
      operands.push_back(nb::borrow(operand));
  }
  const nb::object callee = operands.front();
  operands.erase(operands.begin());
  if (step.action == Action::CallSpread) {
    for (const nb::object& group : std::exchange(operands, {})) {
      accesses_.iterate(group);
      if (PyDict_Check(group.ptr())) {
        for (const auto [name, value] : nb::borrow<nb::dict>(group))
          operands.push_back(nb::borrow(value));
      } else if (PyTuple_CheckExact(group.ptr()) || PyList_CheckExact(group.ptr())) {
        for (const nb::handle item : group) operands.push_back(nb::borrow(item));
      }
    }
  }
  const bool is_built_in =
      PyCFunction_Check(callee.ptr()) || Py_IS_TYPE(callee.ptr(), &PyMethodDescr_Type);
  const std::string name = is_built_in ? to_text(callee.attr("__name__")) : "";
  if (name != "next" && name != "send") code.collects_at = bodies().depth();
  if (is_native_to_torch(callee)) parsing_caller_ = nb::borrow(frame);
  spreads_sizes_ =
      name == "zeros" || name == "ones" || name == "empty" || name == "rand" || name == "randn";
  // A notebook's output stream is written in Python, and is busy with state of its own.
  if (name == "print") {
    quiet_caller_ = nb::borrow(frame);
  } else {
    note_call(accesses_, callee, std::move(operands));
  }
}

}  // namespace tegula::python
