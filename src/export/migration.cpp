#include "export/migration.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <span>
#include <vector>

#include "export/notation.h"
#include "support/fail.h"

namespace tegula::manifest {
namespace {

[[noreturn]] void refuse(std::string_view why) {
  fail(ErrorKind::File, "its manifest is damaged: ", why);
}

/// A word, a string with its quotes, or a list.
struct Item {
  /// "(" for a list.
  std::string text;
  std::vector<Item> items = {};
  std::string space_before = " ";

  bool is(std::string_view head) const { return !items.empty() && items[0].text == head; }

  Item& at(size_t position) {
    if (position >= items.size()) refuse("a list is too short");
    return items[position];
  }
  Item& find(std::string_view head) {
    const auto found = std::ranges::find_if(items, [&](const Item& item) { return item.is(head); });
    if (found == items.end()) refuse(tegula::text("expected '", head, "'"));
    return *found;
  }
  /// All but the head.
  std::span<Item> rest() { return std::span(items).subspan(items.empty() ? 0 : 1); }

  size_t number() const {
    size_t value = 0;
    const char* const end = text.data() + text.size();
    const auto parsed = std::from_chars(text.data(), end, value);
    if (parsed.ec != std::errc() || parsed.ptr != end) refuse("expected a number");
    return value;
  }

  /// A copy that adds no line.
  Item flat() const {
    Item copy{text};
    for (const Item& item : items) copy.items.push_back(item.flat());
    return copy;
  }
};

Item list(std::vector<Item> items) { return {"(", std::move(items)}; }
Item word(std::string text) { return {std::move(text)}; }
Item empty_string() { return {"\"\""}; }

/// Takes the items up to the parenthesis that ends the list, or at depth 0 up to the end.
std::vector<Item> parse(std::string_view& rest, size_t depth) {
  if (depth > kDeepestNesting) refuse(text("lists nest more than ", kDeepestNesting, " deep"));
  const auto take = [&](size_t count) {
    std::string taken(rest.substr(0, count));
    rest.remove_prefix(taken.size());
    return taken;
  };
  std::vector<Item> items;
  while (true) {
    Item item{.space_before = take(rest.find_first_not_of(" \n"))};
    if (rest.empty() || rest[0] == ')') {
      if (take(1).empty() != (depth == 0)) refuse("its parentheses do not match");
      return items;
    }
    if (rest[0] == '(') {
      item.text = take(1);
      item.items = parse(rest, depth + 1);
    } else if (rest[0] == '"') {
      item.text = take(std::min(rest.find('"', 1), rest.size()) + 1);
    } else {
      item.text = take(rest.find_first_of(" \n()\""));
    }
    items.push_back(std::move(item));
  }
}

void print(const std::vector<Item>& items, std::string& out) {
  for (const Item& item : items) {
    out += item.space_before + item.text;
    print(item.items, out);
    if (item.text == "(") out += ')';
  }
}

/// Version 1 had a kernel's `matmul` point into its slots and parameters.
Item library_call(Item& kernel, Item& matmul) {
  constexpr size_t kSizeCount = 16;
  Item slots = list({word("slots")}), sizes = list({word("sizes")});
  const auto nth = [&](std::string_view head, size_t position) {
    const std::span<Item> all = kernel.find(head).rest();
    if (position >= all.size()) refuse(text("a matmul is not within its kernel's ", head));
    return all[position].flat();
  };
  for (size_t i = 0; i < kSizeCount; ++i)
    sizes.items.push_back(nth("parameters", matmul.at(4).number() + i));
  for (size_t i = 5; i < 8; ++i) slots.items.push_back(nth("slots", matmul.at(i).number()));
  return list({word("matmul"), matmul.at(1).flat(), matmul.at(2).flat(), matmul.at(3).flat(),
               std::move(slots), std::move(sizes)});
}

/// `calls` has the library call of each kernel that has one.
void migrate_steps(Item& steps, const std::map<size_t, size_t>& calls) {
  for (Item& step : steps.rest()) {
    if (step.is("allocate")) step.items.push_back(list({word("order")}));
    if (step.is("loop") || step.is("when")) migrate_steps(step.find("steps"), calls);
    if (!step.is("launch")) continue;
    if (const auto call = calls.find(step.at(1).number()); call != calls.end())
      step.items = {word("library"), word(text(call->second)), list({word("steps"), step.flat()})};
  }
}

}  // namespace

std::string from_version_1(std::string_view body) {
  Item whole = list(parse(body, 0));
  for (Item& argument : whole.find("arguments").rest()) argument = list({argument, empty_string()});
  for (Item& tensor : whole.find("tensors").rest()) tensor.items.push_back(list({word("order")}));
  for (Item& result : whole.find("results").rest()) result.items.push_back(empty_string());

  Item library_calls = list({word("library_calls")});
  std::map<size_t, size_t> calls;
  const std::span<Item> kernels = whole.find("kernels").rest();
  for (size_t i = 0; i < kernels.size(); ++i) {
    Item& matmul = kernels[i].find("matmul");
    if (!matmul.rest().empty()) {
      calls[i] = library_calls.rest().size();
      library_calls.items.push_back(library_call(kernels[i], matmul));
    }
    matmul.items = {word("schedule"), word("\"not recorded\""), word("chosen")};
  }
  migrate_steps(whole.find("steps"), calls);

  const auto insert_before = [&](std::string_view head, Item item) {
    whole.items.insert(whole.items.begin() + (&whole.find(head) - whole.items.data()),
                       std::move(item));
  };
  insert_before("slots", list({word("weight_files")}));
  insert_before("slots", list({word("constants")}));
  insert_before("steps", std::move(library_calls));
  std::string out;
  print(whole.items, out);
  return out;
}

}  // namespace tegula::manifest
