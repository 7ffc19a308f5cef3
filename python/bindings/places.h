// The places where Python keeps state that a traced function can read or change.
#pragma once

#include <list>
#include <unordered_map>

#include "slots.h"

namespace tegula::python {

/// What of an object is meant.
struct Part {
  enum class Kind : uint8_t {
    Item,        ///< of a dict, list, set or NumPy array. Most globals and attributes are these.
    Size,        ///< of a container
    Contents,    ///< all that a container or an array holds
    Cell,        ///< of a closure
    Variable,    ///< of a frame; the key is its slot
    Progress,    ///< of an iterator, or of a generator of random numbers
    Class,       ///< of an instance
    Dict,        ///< of an instance
    Field,       ///< of a C structure, such as a function's code; the key is its offset
    Descriptor,  ///< what the key, a slot or a getter written in C, gives for the object
    Attribute,   ///< of an object that looks attributes up in its own way, as threading.local does
    Result,      ///< of calling the object, or its method that the key names, without arguments
  };

  Kind kind;
  nb::object key = {};

  /// For messages: what the user calls it, such as "global", and its name.
  const char* noun = nullptr;
  nb::object name = {};

  bool is_of_contents() const { return kind <= Kind::Contents; }
  bool operator==(const Part& other) const;
  struct Hash {
    size_t operator()(const Part& part) const;
  };
};

/// Null if there is none. Contents are a shallow copy.
nb::object value_at(nb::handle holder, const Part& part);
/// Whether `value_at` would give this, or a value that traces alike.
bool has_value(nb::handle holder, const Part& part, nb::handle value);
/// The address of a 64-bit number that changes whenever the place does, or null. It lasts as long
/// as the holder.
const void* version_of(nb::handle holder, const Part& part);
/// Where in the holder the value's pointer lies, or null.
PyObject* const* field_of(nb::handle holder, const Part& part);
/// Whether only the object itself traces like it.
bool is_known_by_identity(nb::handle object);
/// Such as "the global 'SCALE'".
std::string describe(nb::handle holder, const Part& part);

/// The one string with this text, which dicts and classes find fastest.
nb::object interned(const char* text);

/// Whether it is an instance of the class, written in C, that has this full name.
bool derives_from(nb::handle object, std::string_view name);
/// A NumPy array or a PyTorch tensor.
bool is_real_array(nb::handle object);
/// Whether the object has Contents that can change.
bool is_container(nb::handle object);

/// Keeps its holders alive, in the order of their first use.
template <typename Note>
class PlaceMap {
 public:
  using Parts = std::unordered_map<Part, Note, Part::Hash>;
  using Holders = std::list<std::pair<nb::object, Parts>>;

  Parts& operator[](nb::handle holder) {
    const auto [found, is_new] = index_.try_emplace(holder.ptr());
    if (is_new) found->second = holders_.emplace(holders_.end(), nb::borrow(holder), Parts());
    return found->second->second;
  }
  /// Null if it has no such holder.
  Parts* find(nb::handle holder) const {
    const auto found = index_.find(holder.ptr());
    return found == index_.end() ? nullptr : &found->second->second;
  }
  const Holders& holders() const { return holders_; }

  /// Drops the holders that nothing else keeps alive.
  void drop_unreachable() {
    for (size_t before = 0; before != holders_.size();) {
      before = holders_.size();
      for (auto it = holders_.begin(); it != holders_.end();) {
        const bool is_unreachable = Py_REFCNT(it->first.ptr()) == 1;
        if (is_unreachable) index_.erase(it->first.ptr());
        it = is_unreachable ? holders_.erase(it) : std::next(it);
      }
    }
  }

 private:
  Holders holders_;
  std::unordered_map<PyObject*, typename Holders::iterator> index_;
};

}  // namespace tegula::python
