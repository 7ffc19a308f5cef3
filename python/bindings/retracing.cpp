#include "retracing.h"

namespace tegula::python {
namespace {

/// What changed since the newest variant that fits the arguments was traced. Empty if none fits.
std::string changed_state(const Dispatcher& dispatcher, const ir::Arguments& arguments) {
  const auto entries = dispatcher.entries();
  Symbols symbols;
  for (auto it = entries->rbegin(); it != entries->rend(); ++it) {
    const std::shared_ptr<Guards> guards = Attachment::of(Attachment::object_of(**it)).guards;
    if (guards != nullptr && (*it)->variant->bind(arguments, symbols))
      return guards->what_changed();
  }
  return "";
}

}  // namespace

Retracing::Cause Retracing::find_cause(const Parameters& parameters, const Slots& slots,
                                       const Leaves& leaves, Specialization& specialization) {
  // A copy, since comparing keys may run Python code, and with it other threads.
  const std::vector<Key> last = last_traced_;
  std::vector<Key> keys;
  std::string with_new_key;
  std::vector<std::string> leaf_names;
  for (const Parameter& parameter : parameters.list) {
    const std::string name = text("the argument '", to_text(parameter.name), "'");
    Leaves own;
    own.ignore_gradients();
    own.add(slots.values[keys.size()], parameter.is_size);
    if (with_new_key.empty() && !last.empty() && !own.matches(last[keys.size()]))
      with_new_key = name;
    leaf_names.insert(leaf_names.end(), own.argument_kinds().size(), name);
    keys.push_back(own.key());
  }
  last_traced_.swap(keys);

  const std::string state = changed_state(specialization.dispatcher, leaves.arguments());
  if (!state.empty()) {
    return {text(state, " has changed"), state,
            "Change it only outside the function, and pass it as an argument: a float, or an int "
            "annotated tg.Size",
            ++specialization.retraces[state]};
  }
  const Misfit misfit =
      why_none_fits(specialization.dispatcher, leaves.argument_kinds(), leaves.arguments());
  if (misfit.argument) {
    const std::string& name = leaf_names.at(*misfit.argument);
    return {misfit.reason, name,
            "Python needs its value or size, as for `if`, `range` or `math.sqrt`, unless that is "
            "fixed by dynamic=False. Use Tegula's ops on it, or work the number out in the caller",
            ++specialization.retraces[name], misfit.symbol};
  }
  if (!misfit.reason.empty() || with_new_key.empty()) return {misfit.reason};
  return {text(with_new_key, " has a new value, type or nesting, on which it specialises"),
          with_new_key,
          "Annotate an int that varies with tg.Size, and make a function that you pass only once",
          ++new_keys_[with_new_key]};
}

void Retracing::warn_if_frequent(const Cause& cause, const std::string& function,
                                 const ir::Origin& need) {
  if (cause.count < kRetracesBeforeWarning || std::exchange(has_warned_, true)) return;
  const ir::Origin caller = here(function);
  nb::module_::import_("warnings")
      .attr("warn_explicit")(
          from_text(caller.describe(retracing_warning(cause.culprit, cause.fix)) + need.also()),
          nb::module_::import_("tegula.errors").attr("RecompileWarning"), from_text(caller.file),
          caller.line);
}

}  // namespace tegula::python
