#include "jit/plan_call.h"

#include <algorithm>
#include <map>

#include "support/fail.h"

namespace tegula {
namespace {

using ir::Signature;

std::string_view kind_name(char letter) {
  if (letter == kTensorLetter) return "a tensor";
  if (letter == letter_of(ir::ScalarKind::Bool)) return "a bool";
  return letter == letter_of(ir::ScalarKind::Integer) ? "an integer" : "a float";
}

std::string dtype_name(DType dtype, const ir::Packing& packing) {
  if (!packing.is_packed()) return text(dtype);
  return text("packed ", packing.dtype, " with an ", packing.is_odd ? "odd" : "even", " last size");
}

std::string_view stride_name(ir::StrideClass kind) {
  if (kind == ir::StrideClass::Dense) return "dense";
  if (kind == ir::StrideClass::RunTime) return "other";
  return kind == ir::StrideClass::Zero ? "0" : "1";
}

/// What is wrong with the array by itself; empty if nothing is.
std::string array_mismatch(Signature::Array expected, const ir::ArrayView& array) {
  if (array.dtype != expected.dtype || array.packing != expected.packing) {
    return text("must be ", dtype_name(expected.dtype, expected.packing), ", got ",
                dtype_name(array.dtype, array.packing));
  }
  if (array.rank != std::ssize(expected.strides))
    return text("must have ", expected.strides.size(), " dims, got ", array.rank);
  if (expected.written && array.read_only) return "is written, but is read-only";
  if (expected.written && array.may_overlap_itself())
    return "is written, but its elements may share memory";
  expected.first_symbol = 0;
  const Signature alone{.device = std::nullopt, .arrays = {expected}};
  std::array<int64_t, 2 * ir::kMaxRank> symbols{};
  if (alone.bind({{&array, 1}, {}}, symbols.data())) return "";
  const std::string wanted =
      expected.order.empty()
          ? text("have strides of the kinds [", join(expected.strides, ", ", stride_name), "]")
          : text("be dense in the dim order [", join(expected.order), "]");
  return text("must ", wanted, ", got ", expected.order.empty() ? "[" : "the strides [",
              join(std::span(array.strides).first(array.rank)), "] for the shape [",
              join(std::span(array.shape).first(array.rank)), "]");
}

/// Why `Signature::bind` refused arguments of the right kinds, leaving `symbols` as far as it got.
Misfit mismatch(const Signature& signature, const ArgumentKinds& kinds,
                const ir::Arguments& arguments, const Symbols& symbols) {
  std::vector<std::string> arrays;
  std::map<int, std::string> names;
  std::map<int, size_t> positions;
  for (size_t i = 0; i < kinds.size(); ++i) {
    const std::string name = text("argument ", i);
    if (kinds[i] != kTensorLetter) {
      names[signature.scalar_symbols[i - arrays.size()]] = name;
      positions[signature.scalar_symbols[i - arrays.size()]] = i;
      continue;
    }
    const Signature::Array& expected = signature.arrays[arrays.size()];
    const ir::ArrayView& array = arguments.arrays[arrays.size()];
    const Device device = signature.device.value_or(arguments.device());
    if (array.device != device) return {text(name, " must be on ", device, ", got ", array.device)};
    if (const std::string why = array_mismatch(expected, array); !why.empty())
      return {text(name, " ", why)};
    for (int dim = 0; dim < array.rank; ++dim) {
      names[expected.first_symbol + dim] = text("size ", dim, " of ", name);
      positions[expected.first_symbol + dim] = i;
    }
    arrays.push_back(name);
  }
  if (signature.packs_results && *signature.packs_results != arguments.packs_results)
    return {"4-bit results take a byte each for NumPy, and are packed for all others"};
  if (signature.overlapping_pairs(arguments.arrays) != signature.pairs) {
    if (signature.pairs.empty()) return {"an argument that it writes must not overlap another"};
    return {text("these must overlap as they did, and no others that it writes: ",
                 join(signature.pairs, "; ", [&](const Signature::Pair& pair) {
                   return text(arrays[pair.first], " and ", arrays[pair.second]);
                 }))};
  }
  const auto guard = std::ranges::find_if(
      signature.guards, [&](const ir::Expr& e) { return ir::evaluate(e, symbols.data()) == 0; });
  ensure(guard != signature.guards.end(), "a plan refused a call for no reason");
  std::map<int, std::string> involved;
  const ir::Expr opposite = 1 - *guard;
  const bool is_negation = opposite.atom() != nullptr;
  const std::string condition =
      ir::to_string(is_negation ? opposite : *guard, [&](const ir::Atom& atom) {
        if (atom.is_symbol() && names.contains(atom.id)) involved[atom.id] = names[atom.id];
        return std::nullopt;
      });
  Misfit misfit{text(is_negation ? "it excludes " : "it specialised on ", condition,
                     join(involved, "", [&](const auto& symbol) {
                       return text(", where s", symbol.first, " is ", symbol.second,
                                   symbol.second.starts_with("size")
                                       ? text(" (here ", symbols.data()[symbol.first], ")")
                                       : "");
                     }))};
  for (const int symbol : symbols_in(*guard, signature)) {
    if (!positions.contains(symbol)) continue;
    misfit.argument = positions[symbol];
    misfit.symbol = symbol;
  }
  return misfit;
}

}  // namespace

void require_plan_argument_kinds(const Variant& plan, const ArgumentKinds& expected,
                                 const ArgumentKinds& given, Device device, PlanUse use) {
  require_plan_argument_count(expected, given.size());
  if (const size_t i = std::ranges::mismatch(given, expected).in1 - given.begin();
      i < given.size()) {
    reject_plan_call(
        text("argument ", i, " must be ", kind_name(expected[i]), ", got ", kind_name(given[i])));
  }
  if (use == PlanUse::Run || device != Device()) plan.require_device(device);
}

void bind_plan_call(const Variant& plan, const ArgumentKinds& expected, const ArgumentKinds& given,
                    const ir::Arguments& arguments, Symbols& symbols, PlanUse use) {
  require_plan_argument_kinds(plan, expected, given, arguments.device(), use);
  if (!plan.bind(arguments, symbols))
    reject_plan_call(mismatch(plan.traced().signature, expected, arguments, symbols).reason);
}

Misfit why_none_fits(const Dispatcher& dispatcher, const ArgumentKinds& kinds,
                     const ir::Arguments& arguments) {
  const auto entries = dispatcher.entries();
  Symbols symbols;
  // Another thread may just have traced one that fits.
  if (entries->empty() || entries->back()->variant->bind(arguments, symbols)) return {};
  Misfit misfit = mismatch(entries->back()->variant->traced().signature, kinds, arguments, symbols);
  misfit.reason.insert(0, "the last plan did not fit: ");
  return misfit;
}

std::string retracing_warning(std::string_view cause, std::string_view fix) {
  return text("has been traced again ", kRetracesBeforeWarning, " times for new values of ", cause,
              ", and each may need a compile. ", fix);
}

void require_plan_argument_count(const ArgumentKinds& expected, size_t count) {
  if (count != expected.size())
    reject_plan_call(text("it takes ", expected.size(), " run-time arguments, got ", count));
}

void reject_plan_call(std::string_view why) {
  fail(ErrorKind::Value,
       "[Plan] the arguments differ from those that this plan was compiled for: ", why,
       ". Unlike a jit function, a plan never compiles again");
}

}  // namespace tegula
