#include "guards.h"

#include <algorithm>
#include <cstring>
#include <unordered_set>
#include <utility>

namespace tegula::python {
namespace {

using Kind = Part::Kind;

/// The address in the stamps that always match, and in those that never do.
constexpr uint64_t kZero = 0;

uint64_t word_at(const void* address) {
  uint64_t word = 0;
  std::memcpy(&word, address, sizeof word);
  return word;
}

/// The cursor at which `PyDict_Next` gives the key itself, or -1. A large dict is not searched.
Py_ssize_t cursor_of(nb::handle dict, nb::handle key) {
  constexpr Py_ssize_t kMostSearched = 4096;
  PyObject* found = nullptr;
  for (Py_ssize_t cursor = 0;
       cursor < kMostSearched && PyDict_Next(dict.ptr(), &cursor, &found, nullptr) != 0;) {
    if (found == key.ptr()) return cursor - 1;
  }
  return -1;
}

bool have_same_items(PyObject* list, PyObject* other) {
  PyObject** items = PySequence_Fast_ITEMS(list);
  return Py_SIZE(list) == Py_SIZE(other) &&
         std::equal(items, items + Py_SIZE(list), PySequence_Fast_ITEMS(other));
}

/// Whether a chain of references leads from `roots` to one of `targets`; if so, to which.
nb::handle first_reached(nb::handle roots,
                         const std::unordered_map<PyObject*, const Part*>& targets) {
  const nb::object referents = nb::module_::import_("gc").attr("get_referents");
  std::unordered_set<PyObject*> seen;
  for (nb::object level = referents(roots); nb::len(level) > 0;) {
    nb::list next;
    for (const nb::handle object : level) {
      if (targets.contains(object.ptr())) return object;
      if (PyObject_IS_GC(object.ptr()) != 0 && seen.insert(object.ptr()).second)
        next.append(object);
    }
    level = referents(*next);
  }
  return {};
}

}  // namespace

/// The quickest check of an item. Globals need it whenever any global has been assigned.
inline bool Guards::is_in_place(const Guard& guard) {
  if (guard.cursor < 0 || guard.holder == nullptr) return false;
  Py_ssize_t cursor = guard.cursor;
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  PyDict_Next(guard.holder, &cursor, &key, &value);
  return key == guard.part.key.ptr() && value == guard.value;
}

/// This may run Python code, and so `note_death`.
bool Guards::passes(size_t position) {
  const Guard& guard = guards_[position];
  // Either may be in its destructor, with other callbacks running before `note_death`.
  if (guard.holder == nullptr || Py_REFCNT(guard.holder) == 0) return true;
  if (guard.value != nullptr && Py_REFCNT(guard.value) == 0) return false;
  // Such as the name of a built-in, which the globals must go on lacking.
  if (guard.part.kind == Kind::Item && PyDict_CheckExact(guard.holder) &&
      PyUnicode_CheckExact(guard.part.key.ptr()) &&
      PyDict_GetItemWithError(guard.holder, guard.part.key.ptr()) == guard.value)
    return true;
  if (guard.part.kind == Kind::Contents && PyList_Check(guard.holder) && guard.value != nullptr &&
      have_same_items(guard.holder, guard.value))
    return true;
  return has_value(nb::borrow(guard.holder), guard.part, nb::borrow(guard.value));
}

bool Guards::run_passes(size_t position) {
  const Run run = runs_[position];
  const Stamp now = {stamps_[position].address, word_at(stamps_[position].address)};
  for (size_t i = run.begin; i < run.end; ++i) {
    if (!is_in_place(guards_[i]) && !passes(i)) return false;
  }
  if (run.is_versioned && guards_[run.begin].holder != nullptr) stamps_[position] = now;
  return true;
}

bool Guards::hold() {
#pragma GCC unroll 4
  for (const Stamp& stamp : stamps_) {
    if (word_at(stamp.address) != stamp.bits && !run_passes(&stamp - stamps_.data())) return false;
  }
  return can_ever_hold();
}

std::string Guards::what_changed() {
  for (size_t i = 0; i < guards_.size(); ++i) {
    if (!passes(i) && lost_.empty()) return describe(i);
  }
  return lost_;
}

nb::list Guards::places() const {
  nb::list places;
  for (const Guard& guard : guards_) {
    if (guard.holder == nullptr) continue;
    places.append(nb::make_tuple(nb::handle(guard.holder),
                                 guard.part.key.is_valid() ? guard.part.key : nb::none()));
  }
  return places;
}

/// A container has no name, so it goes by the place where it was found.
std::string Guards::describe(size_t position, int depth) const {
  constexpr int kLongestPath = 4;
  const Guard& guard = guards_[position];
  const auto parent = std::ranges::find(guards_, guard.holder, &Guard::value);
  const bool has_parent = guard.part.noun == nullptr && parent != guards_.end() &&
                          parent->holder != nullptr && depth < kLongestPath;
  const std::string path = has_parent ? " in " + describe(parent - guards_.begin(), depth + 1) : "";
  return python::describe(guard.holder, guard.part) + path;
}

void Guards::traverse(Visitor& visit) const {
  visit(kept_);
  for (const Guard& guard : guards_) {
    visit(guard.part.key);
    visit(guard.part.name);
  }
}

void Guards::add(nb::handle holder, const Part& part, nb::handle value) {
  const void* version = version_of(holder, part);
  const auto* field = static_cast<const void*>(field_of(holder, part));
  Stamp stamp = {&kZero, 1};
  if (version != nullptr) stamp = {version, word_at(version)};
  if (field != nullptr) stamp = {field, reinterpret_cast<uintptr_t>(value.ptr())};
  if (guards_.empty() || !holder.is(guards_.back().holder) ||
      stamps_.back().address != stamp.address) {
    stamps_.push_back(stamp);
    runs_.push_back({guards_.size(), guards_.size(), version != nullptr});
  }
  ++runs_.back().end;
  const bool is_entry = part.kind == Kind::Item && PyDict_Check(holder.ptr()) && value.is_valid();
  guards_.push_back({holder.ptr(), value.ptr(), is_entry ? cursor_of(holder, part.key) : -1, part});
  keep(holder, /*weakly=*/true);
  // The other kinds of value may be made anew for each reader.
  if (value.is_valid()) {
    const bool is_stored = part.kind == Kind::Item || field != nullptr;
    keep(value, is_stored && is_known_by_identity(value));
  }
}

void Guards::keep(nb::handle object, bool weakly) {
  PyObject* raw = object.ptr();
  if (!weakly || Py_TYPE(raw)->tp_weaklistoffset == 0 || PyModule_Check(raw) || PyType_Check(raw)) {
    kept_.push_back(nb::borrow(object));
  } else if (!weak_references_.contains(raw)) {
    weak_references_[raw] = checked(PyWeakref_NewRef(raw, on_death_.ptr()));
  }
}

void Guards::forget_holders(const std::function<bool(PyObject*)>& is_gone) {
  for (Guard& guard : guards_) {
    if (is_gone(guard.holder)) guard.holder = nullptr;
  }
  for (size_t run = 0; run < runs_.size(); ++run) {
    if (guards_[runs_[run].begin].holder == nullptr) stamps_[run] = {&kZero, 0};
  }
}

/// The object is being destroyed, so only its address may be used. `guards_` keeps its size, since
/// a check may be under way.
void Guards::note_death(nb::handle reference) {
  const auto found = std::ranges::find_if(
      weak_references_, [&](const auto& each) { return each.second.is(reference); });
  if (found == weak_references_.end()) return;
  PyObject* dead = found->first;
  weak_references_.erase(found);
  forget_holders([&](PyObject* holder) { return holder == dead; });
  const auto lost = std::ranges::find_if(
      guards_, [&](const Guard& guard) { return guard.value == dead && guard.holder != nullptr; });
  if (lost != guards_.end()) lose(lost - guards_.begin());
}

void Guards::lose(size_t position) {
  lost_ = describe(position);
  forget_holders([](PyObject* /*holder*/) { return true; });
  weak_references_.clear();
  const std::vector<nb::object> released = std::exchange(kept_, {});
}

ReadLog::Parts& ReadLog::parts_of(nb::handle holder) {
  if (uses_.holders().size() >= holders_before_dropping_) {
    uses_.drop_unreachable();
    holders_before_dropping_ = std::max(holders_before_dropping_, 2 * uses_.holders().size());
  }
  return uses_[holder];
}

ReadLog::Use& ReadLog::use_of(Parts& parts, nb::handle holder, const Part& part) {
  const auto found = parts.find(part);
  if (found != parts.end()) return found->second;
  return parts.emplace(part, Use{value_at(holder, part)}).first->second;
}

void ReadLog::read(nb::handle holder, const Part& part) {
  Parts& parts = parts_of(holder);
  if (part.is_of_contents()) {
    // After `append` or the like, any item may depend on all that was there.
    const auto whole = parts.find({Kind::Contents});
    if (whole != parts.end() && whole->second.is_written) {
      whole->second.is_needed |= !whole->second.is_replaced;
      if (!parts.contains(part) || part.kind != Kind::Item) return;
    }
  }
  if (part.kind == Kind::Contents && !parts.contains(part)) {
    // The copy that is about to be made does not show what the function has overwritten.
    for (auto& [other, use] : parts) use.is_needed |= other.is_of_contents() && !use.is_replaced;
  }
  Use& use = use_of(parts, holder, part);
  if (use.is_replaced) return;
  use.is_needed |= use.reader.has_value() || part.kind == Kind::Contents;
  use.reader = statement_;
}

void ReadLog::write(nb::handle holder, const Part& part, bool replaces) {
  Parts& parts = parts_of(holder);
  if (part.is_of_contents()) use_of(parts, holder, {Kind::Size});
  const bool is_first_use = !parts.contains(part);
  Use& use = use_of(parts, holder, part);
  use.is_written = true;
  use.is_replaced |= replaces && is_first_use;
  if (replaces && use.reader == statement_) use.reader.reset();
}

std::shared_ptr<Guards> ReadLog::finish(nb::handle roots) {
  uses_.drop_unreachable();
  const auto guards = std::make_shared<Guards>();
  guards->on_death_ = nb::cpp_function([weak = std::weak_ptr(guards)](nb::handle reference) {
    if (const std::shared_ptr<Guards> alive = weak.lock()) alive->note_death(reference);
  });
  std::unordered_map<PyObject*, const Part*> changed_parts;
  for (const auto& [holder, parts] : uses_.holders()) {
    for (const auto& [part, use] : parts) {
      if (!use.is_needed && !use.reader) continue;
      if (has_value(holder, part, use.value)) {
        guards->add(holder, part, use.value);
      } else {
        changed_parts[holder.ptr()] = &part;
      }
    }
  }
  // The function's own objects are still here if they are in a cycle. A change to any other must
  // happen in each call that finds the old value, so this trace can serve no further call.
  const nb::handle changed = changed_parts.empty() ? nullptr : first_reached(roots, changed_parts);
  if (changed.is_valid()) {
    guards->add(changed, *changed_parts.at(changed.ptr()), {});
    guards->lose(guards->guards_.size() - 1);
  }
  return guards->guards_.empty() ? nullptr : guards;
}

}  // namespace tegula::python
