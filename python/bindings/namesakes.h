// The methods of a traced tensor whose namesakes in PyTorch or NumPy mean something else.
//
// A spelling that only one side takes has that side's meaning. One that both take, with different
// results, is refused with a fix for each meaning.
#pragma once

#include "presumptions.h"

namespace tegula::python {

/// Makes a method of each of the module's ops that takes a tensor first, and adds `size` and
/// `dtype`.
void def_namesakes(nb::module_& module, nb::class_<Tensor>& type);

/// Before `isinstance` and before `hasattr` or `getattr`. They reject a test that a traced tensor
/// fails and the array that it stands for would pass.
void require_same_class_test(nb::handle object, nb::handle classes);
void require_same_attribute_test(nb::handle object, nb::handle name);
/// For `a is b`.
void note_identity_test(Presumptions& presumptions, nb::handle a, nb::handle b);

}  // namespace tegula::python
