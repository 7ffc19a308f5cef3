// What a call reads and changes, beyond the instructions of the callee that are followed.
#pragma once

#include "accesses.h"

namespace tegula::python {

/// What the code of a module means for a trace.
enum class Relevance : uint8_t {
  Followed,
  /// Taken to depend only on its arguments, as C code is. What it calls is followed.
  Opaque,
  /// Neither it nor what it calls can change the result.
  None,
};

/// Of the module that has these globals.
Relevance relevance_of(nb::handle globals);

/// Whether it is one of Tegula's own Python functions.
bool is_ours(nb::handle function);
/// The package of the Python code that is running.
std::string running_package();
inline bool is_in_our_code() { return running_package() == "tegula"; }
/// Whether it is one of PyTorch's functions that are written in C.
bool is_native_to_torch(nb::handle callee);

/// Notes what decides which code a call runs, and gives whether that code will be followed.
bool note_callee(Accesses& accesses, nb::handle callee, bool uses_defaults);
void note_call(Accesses& accesses, nb::handle callee, std::vector<nb::object> arguments);

}  // namespace tegula::python
