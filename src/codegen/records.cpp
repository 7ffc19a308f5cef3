#include "codegen/records.h"

namespace tegula::codegen {

using namespace ir;

namespace {

void put_elements(KernelWriter& writer, const Node& load, size_t dim) {
  if (dim < load.shape.size()) {
    return writer.count_up(axes_of(load.shape)[dim], load.shape[dim],
                           [&] { put_elements(writer, load, dim + 1); });
  }
  const std::string pointer = writer.pointer(load.buffer);
  writer.out.line("put(", pointer, " + (", writer.print(writer.offset_of(load)), "));");
}

}  // namespace

void append_record(KernelWriter& writer, const Node& print) {
  std::vector<std::string> head = {text(writer.names.record_of(print))};
  Expr bytes;
  for (const Value load : print.operands) {
    for (const Expr& size : load->shape) head.push_back(writer.print(size));
    bytes = bytes + element_count(load->shape) * itemsize(load->dtype);
  }
  Source& out = writer.out;
  out.block(text("if (auto* const header = reinterpret_cast<uint64_t*>(", writer.names.log(), "))"),
            [&] {
              out.line("const int64_t head[] = {", join(head), "};");
              out.line("const uint64_t bytes = sizeof head + (", writer.print(bytes), ");");
              out.line("const uint64_t start = fetch_add(header, bytes);");
              out.block("if (start + bytes <= header[1])", [&] {
                out.line("char* next = reinterpret_cast<char*>(header) + start;");
                out.block(
                    "const auto put = [&](const auto* item)",
                    [&] {
                      out.line("const char* const first = reinterpret_cast<const char*>(item);");
                      out.line("for (unsigned k = 0; k < sizeof *item; ++k) *next++ = first[k];");
                    },
                    ";");
                out.line("put(&head);");
                for (const Value load : print.operands) put_elements(writer, *load, 0);
              });
            });
}

}  // namespace tegula::codegen
