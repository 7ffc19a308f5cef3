#include "cpu/loop_printer.h"

#include <map>

namespace tegula::cpu {

using namespace ir;

VectorAccess LoopPrinter::any_vector(std::optional<Expr> count) const {
  return {c_.names, Vector::any(coordinate_, c_.lanes(), std::move(count))};
}

VectorAccess LoopPrinter::tail_of(const Expr& extent) const {
  const Expr rest = mod(extent, c_.lanes());
  return any_vector(rest.is_constant() ? rest : extent - coordinate_);
}

void LoopPrinter::print_prefetches(const SweepBody& body) {
  for (const Prefetch& ahead : c_.hints.prefetches[&sweep_]) {
    std::vector<std::string> conditions;
    if (ahead.condition != 1) conditions.push_back(c_.print(ahead.condition));
    if (!c_.streams(ahead.buffer).empty()) conditions.push_back("!" + c_.streams(ahead.buffer));
    c_.out.line(conditions.empty() ? "" : text("if (", join(conditions, " && "), ") "), "prefetch(",
                c_.pointer(ahead.buffer), " + (", c_.print(body.restated(ahead.offset)), "));");
  }
}

void LoopPrinter::print_vector(const SweepBody& body, const VectorAccess& access,
                               const Step& step) {
  if (access.is_whole()) print_prefetches(body);
  nodes_.print(body.inside(), body, access);
  step(body, access);
}

std::string LoopPrinter::start_loop(const Span& span) {
  c_.out.line("int64_t ", c_.print(coordinate_), " = ", span.is_chunk ? "chunk" : "0", ";");
  return span.is_chunk ? "chunk_end" : c_.print(span.extent);
}

void LoopPrinter::count_vectors(const std::string& end, const std::function<void()>& each) {
  const std::string j = c_.print(coordinate_);
  c_.out.block(text("for (; ", j, " + ", c_.lanes(), " <= ", end, "; ", j, " += ", c_.lanes(), ")"),
               each);
}

void LoopPrinter::in_stages(const std::string& end, const SweepBody& body,
                            std::span<const Stage> stages, const Step& step) {
  const std::string j = c_.print(coordinate_);
  const auto waiting = [&](Value value) { return text(nodes_.name(value), "s"); };
  c_.out.block(text("while (", j, " + ", c_.lanes(), " <= ", end, ")"), [&] {
    c_.out.line("const int64_t batch = ", j, ", batch_end = min(batch + ",
                kBatchVectors * c_.lanes(), ", ", end, ");");
    c_.out.line("int place;");
    for (const Stage& stage : stages) {
      for (const Value value : stage.left)
        c_.out.line(nodes_.type_of(*value), " ", waiting(value), "[", kBatchVectors, "];");
      c_.out.line(j, " = batch, place = 0;");
      count_vectors("batch_end", [&] {
        if (&stage == stages.data()) print_prefetches(body);
        for (const Value value : stage.taken)
          c_.out.line("auto ", nodes_.name(value), " = ", waiting(value), "[place];");
        nodes_.print(stage.nodes, body, any_vector());
        for (const Value value : stage.left)
          c_.out.line(waiting(value), "[place] = ", nodes_.name(value), ";");
        if (&stage == &stages.back()) step(body, any_vector());
        c_.out.line("++place;");
      });
    }
  });
}

void LoopPrinter::whole_vectors(const std::string& end, const SweepBody& body, const Step& step) {
  const std::vector<Stage> stages = stages_of(body);
  if (stages.size() > 1 && !proves_nonnegative(2 * c_.lanes() - 1 - sweep_.shape.back()))
    return in_stages(end, body, stages, step);
  if (body.cost() + std::ssize(body.outside()) < kShortBody) c_.out.line("#pragma GCC unroll 2");
  count_vectors(end, [&] { print_vector(body, any_vector(), step); });
}

void LoopPrinter::print_phase(const VectorLoop::Phase& phase, const Step& step) {
  nodes_.print_newly_fixed(phase.body, body_, any_vector());
  print_vector(phase.body, VectorAccess(c_.names, phase.vector), step);
}

void LoopPrinter::in_phases(const Span& span, const std::string& end,
                            const std::vector<VectorLoop::Phase>& phases, const Step& step) {
  const std::string j = c_.print(coordinate_);
  const Vector& first = phases[0].vector;
  const bool may_end_early = first.period != 0 && mod(span.extent, first.period) != 0;
  const auto turn = [&] {
    for (const VectorLoop::Phase& phase : phases) {
      if (may_end_early && phase.vector.phase != 0)
        c_.out.line("if (", j, " + ", c_.lanes(), " > ", end, ") break;");
      c_.out.block("", [&] { print_phase(phase, step); });
      c_.out.line(j, " += ", c_.lanes(), ";");
    }
  };
  if (first.period == 0) return turn();
  const std::string count = c_.print(first.turn);
  c_.out.block(text("for (int64_t ", count, " = ", j, " / ", first.period, "; ", j, " + ",
                    c_.lanes(), " <= ", end, "; ++", count, ")"),
               turn);
}

void LoopPrinter::print_version(const VectorLoop::Version& version, const Step& step) {
  std::string stop = "limit";
  std::vector<std::string> tests;
  for (const Expr& guard : version.guards) {
    const int64_t rise = slope(guard, coordinate_).value().constant_term();
    if (rise >= 0) tests.push_back(text(c_.print(guard), " >= 0"));
    if (rise < 0) {
      const Expr last = floor_div(guard - coordinate_ * rise, -rise);
      stop = text("min(", stop, ", ", c_.print(last + 1), ")");
    }
  }
  tests.push_back(text(c_.print(coordinate_), " + ", c_.lanes(), " <= stop"));
  c_.out.block(text("if (const int64_t stop = ", stop, "; ", join(tests, " && "), ")"), [&] {
    nodes_.print_newly_fixed(version.body, body_, any_vector());
    whole_vectors("stop", version.body, step);
    // What is left before `limit` is less than a vector, so no other version could take it.
    c_.out.line("if (stop < limit || ", c_.print(coordinate_), " == limit) continue;");
  });
}

void LoopPrinter::in_stretches(const Span& span, const std::string& end, const VectorLoop& loop,
                               const Step& step) {
  const std::string j = c_.print(coordinate_);
  std::map<Expr, Expr, ExprOrder> symbols;
  for (const VectorLoop::Quotient& known : loop.quotients) {
    c_.out.line("int64_t ", c_.print(known.symbol), " = 0;");
    symbols[known.quotient] = known.symbol;
  }
  c_.out.block(text("while (", j, " < ", end, ")"), [&] {
    std::string limit = end;
    for (const auto& [quotient, dividend, symbol] : loop.quotients) {
      const Expr& divisor = quotient.atom()->operands[1];
      const std::string name = c_.print(symbol);
      const std::string operands = join(std::vector{c_.print(dividend), c_.print(divisor)});
      c_.out.line(name, " = floor_div_near(", operands, ", ", name, ");");
      const Expr rise = slope(dividend, coordinate_).value();
      const Expr next = ceil_div((symbol + 1) * divisor - dividend + coordinate_ * rise, rise);
      limit = text("min(", limit, ", ", c_.print(next), ")");
    }
    c_.out.line("const int64_t limit = ", limit, ";");
    for (const VectorLoop::Version& version : loop.versions) print_version(version, step);
    std::optional<Expr> count;
    // Chunks are whole vectors, so only the last has a tail.
    if (mod(span.extent, c_.lanes()) != 0) count = min(span.extent - coordinate_, c_.lanes());
    print_vector(body_, any_vector(count).between_stretches(symbols), step);
    c_.out.line(j, " += ", c_.lanes(), ";");
  });
}

void LoopPrinter::vector_loop(const Span& span, const VectorLoop& loop, const Step& step) {
  if (coordinate_.is_constant()) return print_vector(body_, any_vector(1), step);
  const std::string end = start_loop(span);
  if (!loop.versions.empty()) return in_stretches(span, end, loop, step);
  if (!loop.phases.empty()) {
    in_phases(span, end, loop.phases, step);
  } else if (!proves_nonnegative(c_.lanes() - 1 - span.extent)) {
    whole_vectors(end, body_, step);
  }
  const Expr rest = mod(span.extent, c_.lanes());
  if (rest == 0) return;
  c_.out.block(text("if (", c_.print(coordinate_), " < ", end, ")"), [&] {
    if (loop.tail) return print_phase(*loop.tail, step);
    print_vector(body_, tail_of(span.extent), step);
  });
}

void LoopPrinter::each_vector(const std::function<void(const VectorAccess&)>& step) {
  if (coordinate_.is_constant()) return step(any_vector(1));
  const Expr& extent = sweep_.shape[sweep_.vector_axis];
  const std::string end = start_loop({extent});
  if (!proves_nonnegative(c_.lanes() - 1 - extent)) count_vectors(end, [&] { step(any_vector()); });
  if (mod(extent, c_.lanes()) != 0)
    c_.out.block(text("if (", c_.print(coordinate_), " < ", end, ")"),
                 [&] { step(tail_of(extent)); });
}

}  // namespace tegula::cpu
