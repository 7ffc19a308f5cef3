// Follows the user's Python while it is traced, to learn what it reads and changes.
#pragma once

#include "accesses.h"
#include "interpreter.h"
#include "presumptions.h"

namespace tegula::python {

/// One for each trace. It costs nothing until it is given a function to run.
class Watch final : private Observer {
 public:
  Watch();
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

  /// Of the trace that this thread is making, if that is a jit function's.
  static Watch* current();
  /// Null unless the user's code is being followed.
  static Watch* following();

  Bodies& bodies() { return accesses_.bodies(); }
  Presumptions& presumptions() { return presumptions_; }
  void depend_on(nb::handle setting) { accesses_.depend_on(setting); }
  /// For a caller that guards on PyTorch's settings itself.
  void forget_settings() { accesses_.forget_settings(); }
  /// The generator that is running is about to yield.
  void note_yield();

  /// Follows `call`, which calls the user's `function`.
  nb::object run(nb::handle function, bool uses_defaults, const std::function<nb::object()>& call);
  bool has_run() const { return has_run_; }
  /// Whether the function began with PyTorch's grad mode off, and ran some of its code with it on.
  bool turns_gradients_on() const { return turns_gradients_on_; }
  /// `result` is what the traced function returned. Call this before dropping it, and `finish`
  /// after.
  void note_result(nb::handle result);
  /// `roots` holds the function and its arguments.
  std::shared_ptr<Guards> finish(nb::handle roots);

  /// Python has asked for the value of this run-time number.
  void note_needed(const Scalar& number, ir::Origin line);
  /// The first line that did so for a number that depends on the symbol, if any did.
  ir::Origin line_that_needed(int symbol, const ir::Signature& signature) const;

  /// PyTorch's parser asks for an integer just to learn its type. So during a call of its C code,
  /// this gives the value at once, and guards it afterwards unless `drop_parsed_integers` is
  /// called.
  std::optional<int64_t> parse(const Scalar& integer);
  void drop_parsed_integers();
  /// Whether that parser is running, for a function whose sizes are not arguments of their own.
  bool parses_fixed_arguments() const { return parsing_caller_.is_valid() && !spreads_sizes_; }

 private:
  struct Step;
  struct Code;

  bool follows(nb::handle frame) override;
  void before_instruction(nb::handle frame, int offset) override;
  Code& code_of(nb::handle frame);
  void take(const Step& step, nb::handle frame, Code& code);
  void take_call(const Step& step, nb::handle frame, Code& code);

  void guard_parsed_integers();

  Watch* outer_;
  Accesses accesses_;
  Presumptions presumptions_;
  nb::object steps_of_;
  std::unordered_map<PyObject*, std::unique_ptr<Code>> codes_;
  size_t statement_count_ = 0;
  std::vector<std::pair<ir::Expr, ir::Origin>> needed_;
  /// What this frame is calling has no bearing on the trace.
  nb::object quiet_caller_;
  bool has_run_ = false;
  bool began_without_gradients_ = false;
  bool turns_gradients_on_ = false;
  /// The frame that is calling PyTorch's C code, and what that has asked for.
  nb::object parsing_caller_;
  bool spreads_sizes_ = false;
  std::vector<std::pair<Scalar, ir::Origin>> parsed_;
};

}  // namespace tegula::python
