#include "bodies.h"

namespace tegula::python {
namespace {

using Kind = Part::Kind;

constexpr std::string_view kFix =
    ", but the body is compiled once. Compute such numbers from the loop variable, and keep other "
    "state in a tensor that you make before the body and update in place, `x[...] = ...`";

/// Null if none of `parts` shares anything with `part`.
template <typename Parts>
const typename Parts::value_type* overlapping(const Parts* parts, const Part& part) {
  if (parts == nullptr || parts->empty()) return nullptr;
  auto found = parts->find(part);
  if (found == parts->end())
    found = part.kind == Kind::Contents ? parts->begin() : parts->find({Kind::Contents});
  return found == parts->end() ? nullptr : &*found;
}

/// Whether it is through this iterator that the body gets its turns, and nothing else.
bool drives_body(nb::handle iterator) {
  if (PyGen_Check(iterator.ptr())) return iterator.attr("gi_running").ptr() == Py_True;
  return class_name(iterator) == "itertools.chain";
}

bool is_changed(nb::handle holder, const Part& part, nb::handle value_before) {
  if (part.kind == Kind::Progress) return !drives_body(holder);
  return !has_value(holder, part, value_before);
}

bool is_resized(nb::handle holder, const Part& part, nb::handle value_before) {
  return part.kind == Kind::Item && value_before.is_valid() != value_at(holder, part).is_valid();
}

bool is_variable(const Part& part) {
  return part.kind == Kind::Variable || part.kind == Kind::Cell;
}

}  // namespace

size_t Bodies::declare(ir::Origin origin) {
  unentered_.insert(regions_.size());
  regions_.push_back(std::move(origin));
  return regions_.size() - 1;
}

void Bodies::begin(size_t region) {
  if (unentered_.erase(region) != 0) {
    open_.push_back({region});
  } else {
    open_.back().first_pass = std::exchange(open_.back().pass, {});
  }
}

void Bodies::end() {
  const Body body = std::move(open_.back());
  open_.pop_back();
  if (body.first_pass) {
    require_settled(body);
    spoil(body, *body.first_pass);
  }
  spoil(body, body.pass);
}

void Bodies::require_all_entered() const {
  if (unentered_.empty()) return;
  const ir::Origin& region = regions_[*unentered_.begin()];
  fail(ErrorKind::Trace, region.describe(text("was never entered, so it has no effect. Write `",
                                              region.op == "when" ? "with" : "for i in", " tg.",
                                              region.op, "(...):`, with the body under it")));
}

void Bodies::refuse_collecting() const {
  const ir::Origin& region = regions_[open_.back().region];
  fail(ErrorKind::Trace,
       region.describe(
           text("a function such as `sum` or `list` collects what its body gives", kFix)));
}

/// Equal traces are not enough: `count // 2` first differs in the third iteration. But if the
/// second leaves all that it read as it found it, so will every later one.
void Bodies::require_settled(const Body& body) const {
  const Pass& first = *body.first_pass;
  std::string message;
  for (const auto& [holder, parts] : body.pass.writes.holders()) {
    // Otherwise the second trace made it.
    if (first.reads.find(holder) == nullptr && first.writes.find(holder) == nullptr) continue;
    const auto* reads = body.pass.reads.find(holder);
    for (const auto& [part, write] : parts) {
      const nb::handle before = write.value_before;
      const bool is_read = overlapping(reads, part) != nullptr ||
                           (is_resized(holder, part, before) && overlapping(reads, {Kind::Size}));
      // One that an iterator fills, as `enumerate` does, says more than the iterator.
      const bool is_number = is_variable(part) && before.is_valid() &&
                             (PyLong_Check(before.ptr()) || PyFloat_Check(before.ptr()));
      if (!(is_read || is_number) || !is_changed(holder, part, before)) continue;
      if (!message.empty() && !is_variable(part)) continue;
      message = regions_[body.region].describe(
                    text(describe(holder, part), " differs from one iteration to the next", kFix)) +
                write.line.also();
    }
  }
  if (!message.empty()) fail(ErrorKind::Trace, message);
}

void Bodies::spoil(const Body& body, const Pass& pass) {
  for (const auto& [holder, parts] : pass.writes.holders()) {
    if (body.new_objects.find(holder) != nullptr) continue;
    for (const auto& [part, write] : parts) {
      // Python itself refuses a later use of such a variable, unless the body ran.
      if (is_variable(part) && !write.value_before.is_valid()) continue;
      if (!write.was_spoiled && !is_changed(holder, part, write.value_before)) continue;
      const Spoiler spoiler{body.region, write.line};
      spoiled_[holder].emplace(part, spoiler);
      if (is_resized(holder, part, write.value_before))
        spoiled_[holder].emplace(Part{Kind::Size}, spoiler);
    }
  }
}

void Bodies::read(nb::handle holder, const Part& part) {
  if (const auto* spoiled = overlapping(spoiled_.find(holder), part)) {
    const auto& [changed, spoiler] = *spoiled;
    const ir::Origin& region = regions_[spoiler.region];
    fail(ErrorKind::Trace,
         here(region.op).describe(text(describe(holder, changed),
                                       " was changed in the body of a tg.", region.op,
                                       " and is used after it", kFix)),
         spoiler.line.also(), region.also());
  }
  for (Body& body : open_) {
    const auto* written = overlapping(body.pass.writes.find(holder), part);
    const bool is_replaced = written != nullptr && written->second.replaces &&
                             (part.kind != Kind::Contents || written->first == part);
    if (!is_replaced) body.pass.reads[holder].try_emplace(part);
  }
}

void Bodies::write(nb::handle holder, const Part& part, bool replaces) {
  bool was_spoiled = false;
  if (auto* spoiled = spoiled_.find(holder); spoiled != nullptr && replaces) {
    was_spoiled = part.kind == Kind::Contents ? !std::exchange(*spoiled, {}).empty()
                                              : spoiled->erase(part) != 0;
  }
  std::optional<Write> fresh;
  for (Body& body : open_) {
    auto& parts = body.pass.writes[holder];
    auto found = parts.find(part);
    if (found == parts.end()) {
      if (!fresh) fresh = {value_at(holder, part), was_spoiled, here("")};
      found = parts.emplace(part, *fresh).first;
    }
    found->second.replaces |= replaces;
  }
}

void Bodies::note_new(nb::handle object) {
  for (Body& body : open_) body.new_objects[object];
}

}  // namespace tegula::python
