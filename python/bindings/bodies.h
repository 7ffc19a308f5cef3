// Python state in the bodies of `parallel`, `loop` and `when`.
//
// A body runs a fixed number of times while it is traced, whatever it will do at run time. So what
// it changes is harmless only while nothing reads it, in a later iteration or after the body.
#pragma once

#include <set>

#include "places.h"

namespace tegula::python {

class Bodies {
 public:
  /// Gives a number by which to enter the region.
  size_t declare(ir::Origin origin);
  /// A trace of the body begins.
  void begin(size_t region);
  /// The last trace of the innermost body has ended.
  void end();
  void require_all_entered() const;
  /// How many bodies are open.
  size_t depth() const { return open_.size(); }
  /// For when the innermost has yielded to C code, whose state cannot be seen.
  [[noreturn]] void refuse_collecting() const;

  /// False as long as nothing needs to be reported.
  bool is_alert() const { return !open_.empty() || !spoiled_.holders().empty(); }
  void read(nb::handle holder, const Part& part);
  /// Call it before the place changes, or may change. With `replaces`, nothing of it will remain.
  void write(nb::handle holder, const Part& part, bool replaces);
  /// The object was made just now, so the open bodies may do with it as they like.
  void note_new(nb::handle object);

 private:
  struct Write {
    nb::object value_before;
    bool was_spoiled;
    ir::Origin line;
    bool replaces = false;
  };
  /// One trace of a body.
  struct Pass {
    /// Of what it had not replaced.
    PlaceMap<bool> reads;
    PlaceMap<Write> writes;
  };
  struct Body {
    size_t region;
    Pass pass = {};
    std::optional<Pass> first_pass = {};
    PlaceMap<bool> new_objects = {};
  };
  struct Spoiler {
    size_t region;
    ir::Origin line;
  };

  void require_settled(const Body& body) const;
  void spoil(const Body& body, const Pass& pass);

  std::vector<ir::Origin> regions_;
  std::set<size_t> unentered_;
  std::list<Body> open_;
  /// What holds a value that a body which has ended left in it.
  PlaceMap<Spoiler> spoiled_;
};

}  // namespace tegula::python
