// Users keep their exports, so every later release must read what this one writes. Nothing here may
// depend on the order of an enum, and any change to what is written needs a new version,
// with a migration from the one before.
#include "export/manifest.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "export/migration.h"
#include "export/notation.h"
#include "support/fail.h"
#include "support/sha256.h"

namespace tegula::manifest {
namespace {

using codegen::KernelCode;
using codegen::MachineCode;
using ir::Atom;
using ir::Expr;
using ir::RealOp;
using ir::Signature;

constexpr std::string_view kMagic = "tegula-export ";
constexpr int64_t kVersion = 2;
/// Of symbols and of slots, for each of which a call needs a word of memory.
constexpr int kMostItems = 1 << 24;
constexpr size_t kDigestLength = 64;

template <typename T>
using Names = std::initializer_list<std::pair<T, std::string_view>>;

std::optional<int64_t> integer_in(std::string_view word) {
  int64_t value = 0;
  const auto parsed = std::from_chars(word.data(), word.data() + word.size(), value);
  if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size()) return std::nullopt;
  return value;
}

std::string header_for(std::string_view body, int64_t version = kVersion) {
  return text(kMagic, version, "\nsha256 ", sha256(body));
}

/// Takes out what git or an editor may add and a Writer never does: a byte-order mark, blanks and
/// carriage returns at the ends of lines, and empty lines.
std::string as_written(std::string_view file) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (file.starts_with(kByteOrderMark)) file.remove_prefix(kByteOrderMark.size());
  std::string manifest;
  while (!file.empty()) {
    const std::string_view line = file.substr(0, file.find_first_of("\r\n"));
    file.remove_prefix(std::min(line.size() + 1, file.size()));
    if (const size_t last = line.find_last_not_of(" \t"); last != std::string_view::npos)
      manifest.append(line.substr(0, last + 1)) += '\n';
  }
  return manifest;
}

/// Each method writes its argument or reads into it, as the notation does, and checks it.
class Format {
 public:
  Format(Notation& notation, Contents& contents)
      : notation_(notation), contents_(contents), script_(contents.script) {}

  void whole() {
    machine_code(contents_.machine_code);
    line("symbols", [&] { number(script_.symbol_count, 0, kMostItems); });
    signature(contents_.signature);
    lines("weight_files", contents_.weight_files, [&](WeightFile& item) { weight_file(item); });
    lines("constants", contents_.constants, [&](Constant& item) { constant(item); });
    require_constants_last();
    line("slots", [&] {
      const auto arrays = static_cast<int>(contents_.signature.arrays.size());
      number(script_.first_output, arrays, arrays);
      number(script_.first_temporary, arrays, kMostItems);
      number(script_.slot_count, script_.first_temporary, kMostItems);
    });
    lines("results", contents_.results, [&](ir::Result& item) { result(item); });
    lines("kernels", script_.kernels, [&](KernelCode& item) { kernel(item); });
    require(script_.kernels.size() == contents_.machine_code.kernels.size(),
            "each kernel needs one entry");
    lines("library_calls", script_.library_calls,
          [&](ir::LibraryCall& item) { library_call(item); });
    steps(script_.steps);
    require_outputs_allocated();
    line("explanation", [&] {
      notation_.quoted(script_.target);
      notation_.quoted(script_.explanation);
    });
  }

 private:
  // The shapes that text takes.

  void require(bool holds, std::string_view why) const {
    if (!holds) notation_.refuse(why);
  }

  void open() { require(notation_.opens(true), "expected a list"); }
  void close() { require(!notation_.continues(false), "expected the end of a list"); }

  void open(std::string_view head) {
    open();
    std::string word(head);
    notation_.word(word);
    if (word != head) notation_.refuse(text("expected '", head, "'"));
  }

  void list(std::string_view head, const auto& parts) {
    open(head);
    parts();
    close();
  }

  void line(std::string_view head, const auto& parts) {
    notation_.new_line();
    list(head, parts);
  }

  /// All that is left of a list.
  template <typename Items>
  void rest(Items& items, const auto& each) {
    for (size_t i = 0; notation_.continues(i < items.size()); ++i) {
      if (i == items.size()) items.push_back({});
      each(items[i]);
    }
  }

  void items(std::string_view head, auto& all, const auto& each) {
    open(head);
    rest(all, each);
  }

  void lines(std::string_view head, auto& all, const auto& each) {
    notation_.new_line();
    items(head, all, each);
  }

  /// A list that is empty or has the value's parts.
  template <typename T>
  void maybe(std::string_view head, std::optional<T>& value, const auto& parts) {
    open(head);
    if (!notation_.continues(value.has_value())) return;
    parts(value ? *value : value.emplace());
    close();
  }

  template <typename T>
  void number(T& value, int64_t lowest = std::numeric_limits<T>::min(),
              int64_t highest = std::numeric_limits<T>::max()) {
    std::string word = text(value);
    notation_.word(word);
    const std::optional<int64_t> read = integer_in(word);
    if (!read || *read < lowest || *read > highest)
      notation_.refuse(text("expected a number from ", lowest, " to ", highest));
    value = static_cast<T>(*read);
  }

  void position(auto& value, size_t count) { number(value, 0, static_cast<int64_t>(count) - 1); }
  void symbol(int& id) { position(id, script_.symbol_count); }
  void slot(int& id) { position(id, script_.slot_count); }

  /// The name of `item`, which is one of `all`.
  template <typename Items>
  void name(const typename Items::value_type& item, const Items& all,
            std::vector<std::string>& names) {
    const size_t position = &item - all.data();
    if (position == names.size()) names.emplace_back();
    notation_.quoted(names[position]);
  }

  void order(ir::DimOrder& dims, size_t rank) {
    items("order", dims, [&](int& dim) { position(dim, rank); });
    require(
        dims.empty() || (dims.size() == rank && std::set(dims.begin(), dims.end()).size() == rank),
        "an order must have each dim once");
  }

  template <typename T, typename Table = Names<T>>
  void named(T& value, const Table& names) {
    const auto known = std::ranges::find_if(names, [&](const auto& n) { return n.first == value; });
    std::string word(known != names.end() ? known->second : "?");
    notation_.word(word);
    const auto read = std::ranges::find_if(names, [&](const auto& n) { return n.second == word; });
    if (read == names.end()) {
      notation_.refuse(
          text("expected one of ", join(names, ", ", [](const auto& n) { return n.second; })));
    }
    value = read->first;
  }

  void flag(bool& value, std::string_view no, std::string_view yes) {
    named(value, {{false, no}, {true, yes}});
  }

  void dtype(DType& value) {
    std::vector<std::pair<DType, std::string>> names;
    for (int i = 0; i < kDTypeCount; ++i)
      names.emplace_back(static_cast<DType>(i), to_string(static_cast<DType>(i)));
    named(value, names);
  }

  void packed_dtype(DType& value) {
    named(value,
          {{uint8, "unpacked"}, {int4, "int4"}, {uint4, "uint4"}, {float4_e2m1, "float4_e2m1"}});
  }

  // Expressions. They are rebuilt as they were, and not simplified, so a symbol needs no range.

  void expr(Expr& e) {
    int64_t constant = e.constant_term();
    std::vector<ir::Term> terms(e.terms().begin(), e.terms().end());
    const bool is_sum = notation_.opens(!e.is_constant());
    number(constant);
    if (is_sum) {
      rest(terms, [&](ir::Term& term) {
        open();
        number(term.coefficient);
        rest(term.factors, [&](ir::AtomRef& item) { factor(item); });
      });
    }
    e = Expr(std::move(terms), constant);
  }

  void exprs(std::string_view head, std::vector<Expr>& all) {
    items(head, all, [&](Expr& item) { expr(item); });
  }

  void factor(ir::AtomRef& reference) {
    using Kind = Atom::Kind;
    Atom atom = reference ? *reference : Atom{Kind::Scalar};
    if (notation_.opens(!atom.is_symbol())) {
      const auto real = [](RealOp op) { return std::pair(Kind::Real, static_cast<int>(op)); };
      std::pair function(atom.kind, atom.id);
      named(function, {{{Kind::FloorDiv, 0}, "floor_div"},
                       {{Kind::Min, 0}, "min"},
                       {{Kind::Max, 0}, "max"},
                       {{Kind::NonNegative, 0}, "non_negative"},
                       {{Kind::IsZero, 0}, "is_zero"},
                       {real(RealOp::Opaque), "identity"},
                       {real(RealOp::FromInteger), "to_float"},
                       {real(RealOp::ToInteger), "to_integer"},
                       {real(RealOp::Add), "float_add"},
                       {real(RealOp::Subtract), "float_subtract"},
                       {real(RealOp::Multiply), "float_multiply"},
                       {real(RealOp::Divide), "float_divide"},
                       {real(RealOp::FloorDivide), "float_floor_divide"},
                       {real(RealOp::Remainder), "float_remainder"},
                       {real(RealOp::Power), "float_power"},
                       {real(RealOp::Abs), "float_abs"},
                       {real(RealOp::Floor), "float_floor"},
                       {real(RealOp::Less), "float_less"},
                       {real(RealOp::LessEqual), "float_less_equal"},
                       {real(RealOp::Equal), "float_equal"}});
      std::tie(atom.kind, atom.id) = function;
      atom.operands.resize(atom.kind == Kind::NonNegative || atom.kind == Kind::IsZero ? 1 : 2);
      for (Expr& operand : atom.operands) expr(operand);
      close();
    } else {
      symbol(atom.id);
    }
    reference = std::make_shared<const Atom>(std::move(atom));
  }

  // The sections.

  void machine_code(MachineCode& code) {
    line("target", [&] {
      flag(code.for_gpu, "cpu", "cuda");
      notation_.word(code.architecture);
      items("features", code.features, [&](std::string& item) { notation_.word(item); });
      list("convention", [&] { number(code.convention); });
    });
    lines("files", code.files, [&](MachineCode::File& file) {
      notation_.new_line();
      notation_.word(file.digest);
      require(file.digest.size() == kDigestLength &&
                  file.digest.find_first_not_of("0123456789abcdef") == std::string::npos,
              "expected a digest");
    });
    const auto entry = [&](MachineCode::Entry& item) {
      line("entry", [&] {
        position(item.file, code.files.size());
        notation_.word(item.symbol);
      });
    };
    lines("entries", code.kernels, entry);
    notation_.new_line();
    maybe("self_check", code.self_check, entry);
  }

  void signature(Signature& signature) {
    ArgumentKinds& kinds = contents_.argument_kinds;
    lines("arguments", kinds, [&](char& kind) {
      open();
      named(kind, {{kTensorLetter, "tensor"},
                   {letter_of(ir::ScalarKind::Bool), "bool"},
                   {letter_of(ir::ScalarKind::Integer), "integer"},
                   {letter_of(ir::ScalarKind::Real), "float"}});
      name(kind, kinds, contents_.names.arguments);
      close();
    });
    lines("tensors", signature.arrays, [&](Signature::Array& item) { tensor(item); });
    lines("scalars", signature.scalar_symbols, [&](int& id) { symbol(id); });
    require(std::ranges::count(kinds, kTensorLetter) == std::ssize(signature.arrays) &&
                kinds.size() == signature.arrays.size() + signature.scalar_symbols.size(),
            "the tensors and scalars are not those of the arguments");
    lines("definitions", signature.definitions, [&](Signature::Definition& definition) {
      line("define", [&] {
        symbol(definition.symbol);
        expr(definition.value);
      });
    });
    lines("overlaps", signature.pairs, [&](Signature::Pair& pair) {
      list("pair", [&] {
        position(pair.first, signature.arrays.size());
        position(pair.second, signature.arrays.size());
        named(pair.overlap, {{ir::Overlap::Disjoint, "disjoint"},
                             {ir::Overlap::Identical, "identical"},
                             {ir::Overlap::Partial, "partial"}});
      });
    });
    notation_.new_line();
    exprs("guards", signature.guards);
  }

  void tensor(Signature::Array& array) {
    line("tensor", [&] {
      dtype(array.dtype);
      packed_dtype(array.packing.dtype);
      if (array.packing.is_packed()) flag(array.packing.is_odd, "even", "odd");
      flag(array.written, "read", "written");
      items("strides", array.strides, [&](ir::StrideClass& stride) {
        named(stride, {{ir::StrideClass::Dense, "dense"},
                       {ir::StrideClass::Zero, "zero"},
                       {ir::StrideClass::One, "one"},
                       {ir::StrideClass::RunTime, "other"}});
      });
      require(array.strides.size() <= ir::kMaxRank, "a tensor has too many dims");
      number(array.first_symbol, 0, script_.symbol_count - 2 * std::ssize(array.strides));
      order(array.order, array.strides.size());
      require(array.order.empty() || std::ranges::count(array.strides, ir::StrideClass::Dense) ==
                                         std::ssize(array.strides),
              "a tensor with an order must be dense");
    });
  }

  void weight_file(WeightFile& file) {
    line("file", [&] {
      notation_.quoted(file.name);
      number(file.bytes, 0);
      list("crc32c", [&] { number(file.crc32c); });
    });
    require(file.name.ends_with(".safetensors") &&
                file.name.find_first_of(std::string_view("/\0", 2)) == std::string::npos,
            "expected the name of a safetensors file in this folder");
  }

  void constant(Constant& constant) {
    const std::vector<Signature::Array>& arrays = contents_.signature.arrays;
    line("constant", [&] {
      position(constant.tensor, arrays.size());
      items("shape", constant.shape, [&](int64_t& size) { number(size, 0); });
      maybe("stored", constant.stored, [&](Constant::Stored& stored) {
        position(stored.file, contents_.weight_files.size());
        notation_.quoted(stored.key);
      });
    });
    require(constant.shape.size() == arrays[constant.tensor].strides.size(),
            "a constant's shape does not fit its tensor");
  }

  void require_constants_last() const {
    const std::vector<Constant>& constants = contents_.constants;
    size_t tensor = contents_.signature.arrays.size() - constants.size();
    require(
        contents_.argument_kinds.ends_with(ArgumentKinds(constants.size(), kTensorLetter)) &&
            std::ranges::all_of(constants, [&](const Constant& c) { return c.tensor == tensor++; }),
        "the constants must be the last arguments, in order");
  }

  void result(ir::Result& result) {
    using Kind = ir::Result::Kind;
    notation_.new_line();
    open();
    named(result.kind,
          {{Kind::Output, "output"}, {Kind::Argument, "argument"}, {Kind::Scalar, "scalar"}});
    if (result.kind == Kind::Scalar) {
      named(result.scalar_kind, {{ir::ScalarKind::Bool, "bool"},
                                 {ir::ScalarKind::Integer, "integer"},
                                 {ir::ScalarKind::Real, "float"}});
    } else {
      position(result.position, result.kind == Kind::Argument
                                    ? script_.first_output - contents_.constants.size()
                                    : script_.first_temporary - script_.first_output);
      packed_dtype(result.packed_dtype);
    }
    if (result.kind == Kind::Scalar || result.packed_dtype != uint8) expr(result.value);
    name(result, contents_.results, contents_.names.results);
    close();
  }

  void origin(ir::Origin& origin) {
    notation_.quoted(origin.op);
    notation_.quoted(origin.file);
    number(origin.line);
  }

  void check(codegen::Check& check) {
    line("check", [&] {
      origin(check.origin);
      named(check.fault.kind, {{ErrorKind::Value, "value"},
                               {ErrorKind::Type, "type"},
                               {ErrorKind::Index, "index"},
                               {ErrorKind::Overflow, "overflow"},
                               {ErrorKind::ZeroDivision, "zero_division"},
                               {ErrorKind::Trace, "trace"},
                               {ErrorKind::Memory, "memory"},
                               {ErrorKind::Internal, "internal"}});
      notation_.quoted(check.fault.message);
      flag(check.shows_values, "plain", "with_values");
    });
  }

  void printer(ir::Printer& printer) {
    ir::Message& message = printer.message;
    line("printer", [&] {
      origin(printer.origin);
      flag(message.is_path, "line", "file");
      items("pieces", message.pieces, [&](std::string& piece) { notation_.quoted(piece); });
      items("operands", printer.operands, [&](ir::Printer::Operand& operand) {
        dtype(operand.dtype);
        number(operand.rank, 0, ir::kMaxRank);
      });
    });
    require(!message.pieces.empty() &&
                message.pieces.size() == printer.operands.size() + (message.is_path ? 0 : 1),
            "a printer's pieces do not fit its operands");
  }

  void kernel(KernelCode& code) {
    line("kernel", [&] {
      items("slots", code.buffers, [&](int& id) { slot(id); });
      exprs("parameters", code.parameters);
      line("iterations", [&] {
        for (Expr* e : {&code.iterations, &code.scratch_bytes, &code.iteration_work}) expr(*e);
        flag(code.is_uneven, "even", "uneven");
        flag(code.depends_on_order, "any_order", "order_shows");
      });
      line("block", [&] {
        number(code.block_threads, 1);
        number(code.shared_bytes, 0, std::numeric_limits<int>::max());
        flag(code.uses_tensor_cores, "plain", "tensor_cores");
      });
      require(!code.uses_tensor_cores || contents_.machine_code.self_check,
              "tensor cores need a self-check");
      line("schedule", [&] {
        notation_.quoted(code.schedule);
        flag(code.is_spare, "chosen", "spare");
      });
      lines("checks", code.checks, [&](codegen::Check& item) { check(item); });
      lines("printers", code.prints, [&](ir::Printer& item) { printer(item); });
      maybe("log", code.log_parameter, [&](size_t& at) { position(at, code.parameters.size()); });
      require(!code.log_parameter || !code.prints.empty(), "a log needs a printer");
      line("source", [&] { notation_.quoted(code.source); });
    });
  }

  void library_call(ir::LibraryCall& matmul) {
    const bool is_plain = matmul.b_dtype == matmul.a_dtype && !matmul.bias && matmul.scales.empty();
    notation_.new_line();
    open("matmul");
    dtype(matmul.a_dtype);
    dtype(matmul.result_dtype);
    flag(matmul.allows_tf32, "exact", "tf32");
    list("slots", [&] {
      for (int& id : matmul.buffers) slot(id);
    });
    list("sizes", [&] {
      for (Expr& size : matmul.sizes) expr(size);
    });
    if (!notation_.continues(!is_plain)) {
      matmul.b_dtype = matmul.a_dtype;
      return;
    }
    const auto vector = [&](ir::LibraryCall::Vector& item) {
      slot(item.buffer);
      expr(item.start);
    };
    dtype(matmul.b_dtype);
    maybe("bias", matmul.bias, vector);
    items("scales", matmul.scales, vector);
    require(matmul.scales.size() <= 2, "a matmul has too many scales");
    close();
  }

  void steps(StepList& all) {
    lines("steps", all, [&](Step& step) {
      notation_.new_line();
      open();
      action<step::Allocate, step::Release, step::Launch, step::Library, step::Bind, step::Require,
             step::Print, step::Loop, step::When>(
          step,
          {"allocate", "release", "launch", "library", "bind", "require", "print", "loop", "when"});
      close();
    });
  }

  template <typename... Actions>
  void action(Step& step, const std::array<std::string_view, sizeof...(Actions)>& heads) {
    std::vector<std::pair<size_t, std::string_view>> names;
    const std::array blanks = {Step{Actions{}}...};
    for (const Step& blank : blanks) names.emplace_back(blank.action.index(), heads[names.size()]);
    size_t index = step.action.index();
    named(index, names);
    for (const Step& blank : blanks) {
      if (blank.action.index() == index && step.action.index() != index) step = blank;
    }
    std::visit([&](auto& held) { parts(held); }, step.action);
  }

  void parts(step::Allocate& step) {
    number(step.slot, script_.first_output, script_.slot_count - 1);
    dtype(step.dtype);
    exprs("shape", step.shape);
    order(step.order, step.shape.size());
    require(step.slot < script_.first_temporary || step.order.empty(), "a temporary has no order");
    require(step.slot >= script_.first_temporary || step.shape.size() <= ir::kMaxRank,
            "an output has too many dims");
  }
  void parts(step::Release& step) {
    number(step.slot, script_.first_temporary, script_.slot_count - 1);
  }
  void parts(step::Launch& step) { position(step.kernel, script_.kernels.size()); }
  void parts(step::Library& step) {
    position(step.call, script_.library_calls.size());
    steps(step.fallback);
  }
  void parts(step::Bind& step) {
    symbol(step.symbol);
    slot(step.slot);
    expr(step.offset);
  }
  void parts(step::Require& step) {
    expr(step.condition);
    exprs("values", step.values);
    check(step.check);
  }
  void parts(step::Print& step) {
    items("slots", step.slots, [&](int& id) { slot(id); });
    items("shapes", step.shapes, [&](ir::Shape& shape) { exprs("shape", shape); });
    printer(step.printer);
    require(step.slots.size() == step.printer.operands.size() &&
                step.shapes.size() == step.slots.size(),
            "a print needs a slot and a shape for each operand");
  }
  void parts(step::Loop& step) {
    expr(step.count);
    maybe("counter", step.counter, [&](int& id) { symbol(id); });
    steps(step.body);
  }
  void parts(step::When& step) {
    expr(step.condition);
    steps(step.body);
  }

  void require_outputs_allocated() const {
    std::set<int> outputs;
    for (const Step& step : script_.steps) {
      const auto* allocate = std::get_if<step::Allocate>(&step.action);
      if (allocate != nullptr && allocate->slot < script_.first_temporary)
        outputs.insert(allocate->slot);
    }
    require(std::ssize(outputs) == script_.first_temporary - script_.first_output,
            "an output is never allocated");
  }

  Notation& notation_;
  Contents& contents_;
  Script& script_;
};

}  // namespace

std::string write(Contents contents) {
  Writer writer;
  Format(writer, contents).whole();
  writer.new_line();
  return header_for(writer.out) + writer.out;
}

bool starts_as_one(std::string_view file) { return as_written(file).starts_with(kMagic); }

Contents read(std::string_view file) {
  std::string whole = as_written(file);
  const std::string_view manifest = whole;
  const std::string_view first_line = manifest.substr(0, manifest.find('\n'));
  const std::optional<int64_t> version =
      first_line.starts_with(kMagic) ? integer_in(first_line.substr(kMagic.size())) : std::nullopt;
  if (!version || *version < 1)
    fail(ErrorKind::File, "its manifest is damaged, or is some other file");
  if (*version > kVersion) {
    fail(ErrorKind::File, "it has format version ", *version,
         ", but this release of Tegula reads only up to ", kVersion,
         ". Use a later release; if there is none, the manifest is damaged");
  }
  const size_t start = std::min(header_for("", *version).size(), manifest.size());
  if (manifest.substr(0, start) != header_for(manifest.substr(start), *version))
    fail(ErrorKind::File, "its manifest is damaged or cut short: the checksum is wrong");

  if (*version == 1) whole = whole.substr(0, start) + from_version_1(manifest.substr(start));

  Contents contents;
  Reader reader(whole, start);
  Format(reader, contents).whole();
  reader.require_end();
  contents.signature.device.reset();
  const auto is_packed = [](const ir::Result& result) { return result.packed_dtype != uint8; };
  if (std::ranges::any_of(contents.results, is_packed)) contents.signature.packs_results = true;
  return contents;
}

}  // namespace tegula::manifest
