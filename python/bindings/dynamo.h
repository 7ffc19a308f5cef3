// Keeps PyTorch's Dynamo out of the Python that a jit function runs.
#pragma once

#include "python.h"

namespace tegula::python {

/// After a graph break, Dynamo would compile each frame that starts, a traced body's too.
class OutsideDynamo {
 public:
  OutsideDynamo() {
    if (!loaded_module("torch._dynamo").is_valid()) return;
    static const nb::handle setter = forever(loaded_module("torch")
                                                 .attr("_C")
                                                 .attr("_dynamo")
                                                 .attr("eval_frame")
                                                 .attr("set_eval_frame"));
    set_ = setter;
    callback_ = set_(nb::none());
  }
  ~OutsideDynamo() {
    if (!set_.is_valid() || callback_.is_none()) return;
    const nb::error_scope pending;
    Py_XDECREF(PyObject_CallOneArg(set_.ptr(), callback_.ptr()));
  }
  OutsideDynamo(const OutsideDynamo&) = delete;
  OutsideDynamo& operator=(const OutsideDynamo&) = delete;

 private:
  nb::handle set_;
  nb::object callback_;
};

}  // namespace tegula::python
