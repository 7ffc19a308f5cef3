#include "ir/schedule.h"

#include "support/text.h"

namespace tegula::ir {

std::string to_string(const Schedule& schedule, const Sizes* sizes) {
  const std::string blocks = join(schedule.blocks, "x", [&](const Expr& block) {
    return block.is_constant() ? text(block) : sizes != nullptr ? text(sizes->of(block)) : "n";
  });
  const auto dim = [](const std::vector<int>& parts) { return join(parts, "*"); };
  const std::string_view depth = schedule.splits_depth ? ", depth split" : "";
  std::vector<std::string> parts;
  switch (schedule.tiling) {
    case Schedule::Tiling::Blocks:
      parts = {schedule.dims.empty() ? "one tile"
                                     : text("blocks of ", blocks, " over dims (",
                                            join(schedule.dims, ", ", dim), ")")};
      break;
    case Schedule::Tiling::Lanes: parts = {text("partial totals, rows by ", blocks)}; break;
    case Schedule::Tiling::Product:
      return text("product in blocks of ", blocks, schedule.uses_amx ? ", on AMX" : "", depth);
    case Schedule::Tiling::Stream:
      return text("stream of weights, ", blocks, " columns to a block", depth);
    case Schedule::Tiling::Batch: return text(blocks, " small kernels in one launch");
    case Schedule::Tiling::Written:
      return text("tiles as written", schedule.uses_amx ? ", with products on AMX" : "");
  }
  if (schedule.lanes) {
    parts.push_back(*schedule.lanes == Schedule::kAlongRows
                        ? "lanes along each row"
                        : text("lanes along dim ", dim(schedule.dims.at(*schedule.lanes))));
  }
  if (schedule.transposes) parts.emplace_back("transposes");
  if (schedule.trims_chunks) parts.emplace_back("reduces chunks");
  if (schedule.kept_bytes == 0) parts.emplace_back("recomputes");
  return join(parts);
}

}  // namespace tegula::ir
