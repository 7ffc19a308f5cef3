#include <bit>

#include "capi/plan.h"
#include "capi/tensors.h"
#include "export/folder.h"

using namespace tegula;
using namespace tegula::capi;

struct TegulaExport {
  LoadedPlan loaded;
};

namespace {

std::pair<ir::ScalarKind, int64_t> scalar_of(const TegulaArgument& argument,
                                             std::string_view name) {
  switch (argument.kind) {
    case TEGULA_ARGUMENT_FLOAT:
      return {ir::ScalarKind::Real, std::bit_cast<int64_t>(argument.real)};
    case TEGULA_ARGUMENT_INTEGER: return {ir::ScalarKind::Integer, argument.integer};
    case TEGULA_ARGUMENT_BOOL: return {ir::ScalarKind::Bool, argument.integer != 0 ? 1 : 0};
    default: fail(ErrorKind::Value, name, " has the unknown kind ", argument.kind);
  }
}

std::unique_ptr<TegulaPlan> plan_export(const LoadedPlan& loaded, const TegulaArgument* arguments,
                                        size_t count) {
  require_plan_argument_count(loaded.argument_kinds, count);
  if (count > 0) required(arguments, "arguments");
  ArgumentKinds kinds;
  std::vector<ir::ArrayView> views;
  std::vector<std::string> names;
  std::vector<int64_t> scalars;
  for (const TegulaArgument& argument : std::span(arguments, count)) {
    const std::string name = text("argument ", kinds.size());
    if (argument.kind == TEGULA_ARGUMENT_TENSOR) {
      views.push_back(capi::view_of(argument.tensor, name));
      names.push_back(name);
      kinds += kTensorLetter;
    } else {
      const auto [kind, bits] = scalar_of(argument, name);
      scalars.push_back(bits);
      kinds += letter_of(kind);
    }
  }
  Symbols symbols;
  views = bind_with_constants(*loaded.variant, loaded.constants.get(), loaded.argument_kinds, kinds,
                              {views, scalars}, symbols);
  return std::make_unique<TegulaPlan>(loaded.variant, views, std::move(names), symbols.span(),
                                      loaded.constants);
}

const char* name_at(const TegulaExport* exported, std::vector<std::string> PlanNames::* list,
                    size_t index) {
  if (exported == nullptr || index >= (exported->loaded.names.*list).size()) return nullptr;
  return (exported->loaded.names.*list)[index].c_str();
}

}  // namespace

TegulaStatus tegula_export_load(const char* folder, TegulaExport** exported) {
  return guarded(__func__, [&] {
    required(exported, "exported") = nullptr;
    *exported = new TegulaExport{load_export(&required(folder, "folder"))};
  });
}

void tegula_export_destroy(TegulaExport* exported) { delete exported; }

const char* tegula_export_argument_name(const TegulaExport* exported, size_t index) {
  return name_at(exported, &PlanNames::arguments, index);
}

const char* tegula_export_result_name(const TegulaExport* exported, size_t index) {
  return name_at(exported, &PlanNames::results, index);
}

TegulaStatus tegula_export_reset_state(const TegulaExport* exported) {
  return guarded(__func__, [&] {
    if (const auto& constants = required(exported, "exported").loaded.constants)
      constants->reset_state();
  });
}

TegulaStatus tegula_export_plan(const TegulaExport* exported, const TegulaArgument* arguments,
                                size_t count, TegulaPlan** plan, size_t* workspace_bytes) {
  return hand_over_plan(__func__, plan, workspace_bytes, [&] {
    return plan_export(required(exported, "exported").loaded, arguments, count);
  });
}
