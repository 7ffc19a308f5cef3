// Prints a sweep's statements for one pack: neighbouring points along one dim, the first of which
// is `first`. The other coordinates are `j0` and so on.
#pragma once

#include <unordered_map>

#include "cuda/windows.h"

namespace tegula::cuda {

struct PackLayout {
  int size;
  /// The dim that it lies along.
  int axis;
  /// Element `k` of the pack, in a buffer that is in registers.
  std::function<std::string(const ir::Node& access)> slot;
  /// Where several threads compute each point, what holds in the one that writes to memory.
  std::string is_writer = {};
};

/// The prelude's name for joining by the primitive of a Reduce or an Atomic.
std::string combiner(const ir::Node& node);
std::string identity(const ir::Node& reduce);

class PackPrinter {
 public:
  /// Notes in the context what its wide accesses need.
  PackPrinter(KernelContext& context, const ir::Node& sweep, PackLayout layout);

  /// The Stores of reductions, which are left to the caller.
  const ir::Block& totals() const { return totals_; }
  /// Visits each of those reductions, with its number.
  void for_each_total(const std::function<void(size_t, const ir::Node&)>& visit) const;
  bool has_wide_loads() const;
  bool has_wide_accesses() const { return !windows_.empty(); }
  /// Whether it writes or checks anything but those totals.
  bool has_effects() const { return !std::ranges::all_of(pointwise_, &ir::Node::is_value); }

  std::string name(ir::Value value);
  /// At element `k` of the pack.
  std::string address(const ir::Node& access, const std::string& k);

  /// Elements for which `is_absent` holds are skipped; it may be empty. `finish_element` adds to
  /// the code of each. All wide loads are issued before any arithmetic, and the wide stores after.
  void print(const std::string& is_absent, const std::function<void()>& finish_element);

 private:
  /// Whether it is the same throughout the pack, and may be computed before any of the pack's work.
  bool is_uniform(ir::Value value);
  void lead_with(ir::Value value);
  std::string at(const ir::Node& node, const ir::Expr& e, const std::string& k);
  std::string holds(const ir::Node& node, const std::string& k);
  std::string window_address(const ir::Node& access);
  std::string window_element(const ir::Node& access);
  std::string load_one(const ir::Node& load, const std::string& k);
  void print_value(const ir::Node& node, const std::string& k);
  void print_effect(const ir::Node& node);
  void print_window(const ir::Node& access);

  KernelContext& c_;
  const ir::Node& sweep_;
  PackLayout layout_;
  Packs packs_;
  ir::Block totals_;
  /// All but the reductions and their Stores.
  ir::Block pointwise_;
  std::map<const ir::Node*, Window> windows_;
  /// The indices of those accesses, and all that they are computed from.
  std::set<ir::Value> leading_;
  std::unordered_map<ir::Value, bool> is_uniform_;
  std::unordered_map<ir::Value, size_t> numbers_;
};

}  // namespace tegula::cuda
