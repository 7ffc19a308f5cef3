#include "traces.h"

#include <utility>

namespace tegula::python {

std::shared_ptr<void> Attachment::shared() && {
  return {nb::cast(std::move(*this)).release().ptr(), [](PyObject* object) { Py_DECREF(object); }};
}

void Attachment::traverse(Visitor& visit) const {
  layout.traverse(visit);
  if (guards != nullptr) guards->traverse(visit);
}

std::shared_ptr<Specialization> Traces::specialization_for(const Leaves& leaves) {
  if (specializations_.size() == 1) {
    std::shared_ptr<Specialization> only = specializations_.begin()->second;
    if (leaves.matches(only->key)) return only;
  }
  const size_t hash = leaves.hash();
  // No iterator is held while keys are compared.
  for (size_t tried = 0;; ++tried) {
    auto [it, end] = specializations_.equal_range(hash);
    for (size_t i = 0; i < tried && it != end; ++i) ++it;
    if (it == end) break;
    std::shared_ptr<Specialization> candidate = it->second;
    if (leaves.matches(candidate->key)) return candidate;
  }
  return specializations_
      .emplace(hash, std::make_shared<Specialization>(leaves.key(), options_, capacity_))
      ->second;
}

void Traces::make_room() {
  // Destructors may run Python code, so nothing is let go during the search.
  std::vector<std::shared_ptr<Specialization>> unused;
  std::vector<std::pair<std::shared_ptr<Specialization>, Dispatcher::EntryRef>> kept;
  for (auto it = specializations_.begin(); it != specializations_.end();) {
    const auto entries = it->second->dispatcher.entries();
    for (const Dispatcher::EntryRef& entry : *entries) kept.emplace_back(it->second, entry);
    // One that a call holds is about to get a variant.
    const bool is_unused = it->second.use_count() == 1;
    if (is_unused) unused.push_back(it->second);
    it = is_unused ? specializations_.erase(it) : std::next(it);
  }
  std::erase_if(kept, [](const auto& each) {
    const bool is_lost = !Attachment::of(Attachment::object_of(*each.second)).can_ever_hold();
    if (is_lost) each.first->dispatcher.drop(each.second);
    return is_lost;
  });
  while (kept.size() >= capacity_) {
    const auto oldest = std::ranges::min_element(
        kept, {}, [](const auto& each) { return each.second->last_use.load(); });
    oldest->first->dispatcher.drop(oldest->second);
    kept.erase(oldest);
  }
}

void Traces::clear() { const auto dropped = std::exchange(specializations_, {}); }

void Traces::traverse(Visitor& visit) const {
  for (const auto& [hash, specialization] : specializations_) {
    visit(specialization->key.objects);
    const auto entries = specialization->dispatcher.entries();
    for (const Dispatcher::EntryRef& entry : *entries) visit(Attachment::object_of(*entry));
  }
}

void bind_attachment(nb::module_& module) {
  static const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(Visitor::slot<Attachment>)}, {0, nullptr}}};
  const nb::class_<Attachment> type(module, "_Attachment", nb::type_slots(slots.data()));
}

}  // namespace tegula::python
