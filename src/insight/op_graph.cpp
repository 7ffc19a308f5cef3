#include "insight/op_graph.h"

#include <algorithm>

#include "support/escaping.h"
#include "support/text.h"

namespace tegula {

using namespace ir;

namespace {

// In pixels.
constexpr int kBoxWidth = 168, kBoxHeight = 38, kColumnPitch = 184, kRowPitch = 62;
constexpr size_t kLongestLabel = 24;

struct Box {
  std::string title;
  /// Its result's dtype and shape.
  std::string detail;
  const Origin* op = nullptr;
  std::set<size_t> inputs = {};
  int row = 0;
  int column = 0;
};

/// In an order where inputs come first.
class BoxMaker {
 public:
  explicit BoxMaker(const Program& program) {
    for_each_node(program.body, [&](const Node& node) {
      if (node.op != Op::Load || arguments_.contains(node.buffer)) return;
      const Buffer& buffer = program.buffers[node.buffer];
      if (buffer.kind == Buffer::Kind::Argument)
        arguments_[node.buffer] = add_buffer("argument ", buffer);
    });
    for_each_node(program.body, [&](const Node& node) { add(node); });
    for (const auto& [id, writers] : writers_) {
      const Buffer& buffer = program.buffers[id];
      if (buffer.kind == Buffer::Kind::Output) add_buffer("output ", buffer, writers);
      if (buffer.kind == Buffer::Kind::Argument) add_buffer("into argument ", buffer, writers);
    }
  }

  std::vector<Box> boxes;

 private:
  size_t add_buffer(std::string_view kind, const Buffer& buffer, std::set<size_t> inputs = {}) {
    boxes.push_back({text(kind, buffer.position), text(buffer.dtype, format_shape(buffer.shape)),
                     nullptr, std::move(inputs)});
    return boxes.size() - 1;
  }

  void add(const Node& node) {
    std::set<size_t> sources;
    for (const Value operand : node.operands)
      sources.insert(sources_[operand].begin(), sources_[operand].end());
    if (node.op == Op::Load) {
      if (const auto found = writers_.find(node.buffer); found != writers_.end()) {
        sources.insert(found->second.begin(), found->second.end());
      } else if (arguments_.contains(node.buffer)) {
        sources.insert(arguments_[node.buffer]);
      }
    }
    if (node.origin && node.computes()) sources = {add_to_op(node, sources)};
    if (node.writes()) writers_[node.buffer].insert(sources.begin(), sources.end());
    sources_[&node] = std::move(sources);
  }

  size_t add_to_op(const Node& node, std::set<size_t> sources) {
    // An op that reads a later box would break the order, so its rest gets a box of its own.
    auto found = ops_.find(node.origin.get());
    if (found == ops_.end() || (!sources.empty() && *sources.rbegin() > found->second)) {
      boxes.push_back({node.origin->op, "", node.origin.get()});
      found = ops_.insert_or_assign(node.origin.get(), boxes.size() - 1).first;
    }
    Box& box = boxes[found->second];
    sources.erase(found->second);
    box.inputs.merge(sources);
    box.detail = text(node.dtype, format_shape(node.shape));
    return found->second;
  }

  std::map<Value, std::set<size_t>> sources_;
  std::map<int, std::set<size_t>> writers_;
  std::map<int, size_t> arguments_;
  std::map<const Origin*, size_t> ops_;
};

/// A box lies below all its inputs, and one that has none just above its first user. In a row, each
/// takes the free column nearest to its inputs'.
void lay_out(std::vector<Box>& boxes) {
  for (Box& box : boxes) {
    for (const size_t input : box.inputs) box.row = std::max(box.row, boxes[input].row + 1);
  }
  std::map<size_t, int> first_use;
  for (const Box& box : boxes) {
    for (const size_t input : box.inputs) {
      int& row = first_use.try_emplace(input, box.row).first->second;
      row = std::min(row, box.row);
    }
  }
  for (const auto& [input, row] : first_use) {
    if (boxes[input].inputs.empty()) boxes[input].row = row - 1;
  }
  std::set<std::pair<int, int>> taken;
  const auto place = [&](Box& box, int wanted) {
    for (int step = 0;; ++step) {
      box.column = wanted + (step % 2 == 0 ? -step / 2 : (step + 1) / 2);
      if (box.column >= 0 && taken.emplace(box.row, box.column).second) return;
    }
  };
  // Arguments come last, so that the chain of ops runs straight down.
  std::map<size_t, int> user_columns;
  for (Box& box : boxes) {
    if (box.inputs.empty()) continue;
    const Box& nearest = boxes[*box.inputs.rbegin()];
    place(box, nearest.column);
    for (const size_t input : box.inputs) user_columns.try_emplace(input, box.column);
  }
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (boxes[i].inputs.empty()) place(boxes[i], user_columns[i]);
  }
}

/// An edge that passes other rows swings out to the left of the boxes.
std::string draw_edge(const Box& from, const Box& to) {
  const int rows = to.row - from.row;
  const int x1 = from.column * kColumnPitch, y1 = from.row * kRowPitch;
  const int x2 = to.column * kColumnPitch, y2 = to.row * kRowPitch;
  if (rows > 1) {
    const int swing = std::min(x1, x2) - std::min(10 + 8 * rows, 70);
    return text("<path d='M", x1, " ", y1 + kBoxHeight / 2, "C", swing, " ", y1 + kBoxHeight, " ",
                swing, " ", y2, " ", x2, " ", y2 + kBoxHeight / 2, "'/>\n");
  }
  return text("<path d='M", x1 + kBoxWidth / 2, " ", y1 + kBoxHeight, "C", x1 + kBoxWidth / 2, " ",
              y2, " ", x2 + kBoxWidth / 2, " ", y1 + kBoxHeight, " ", x2 + kBoxWidth / 2, " ", y2,
              "'/>\n");
}

std::string shortened(const std::string& label) {
  if (label.size() <= kLongestLabel) return as_html(label);
  size_t end = kLongestLabel - 1;
  while (end > 0 && (label[end] & 0xC0) == 0x80) --end;  // not within a character
  return as_html(label.substr(0, end)) + "&hellip;";
}

std::string draw_box(const Box& box, const std::set<int>& kernels, int colours) {
  const int x = box.column * kColumnPitch, y = box.row * kRowPitch;
  std::string tip = text(box.title, ": ", box.detail);
  if (box.op != nullptr) {
    tip += text("\n", box.op->file, ":", box.op->line, "\n",
                kernels.empty() ? "in no kernel of its own" : text("kernel ", join(kernels)));
  }
  const std::string drawn =
      text("<title>", as_html(tip), "</title><rect x='", x, "' y='", y, "' width='", kBoxWidth,
           "' height='", kBoxHeight, "' rx='", box.op != nullptr ? 4 : kBoxHeight / 2,
           "'/><text x='", x + kBoxWidth / 2, "' y='", y + 16, "'>", shortened(box.title),
           "</text><text class='detail' x='", x + kBoxWidth / 2, "' y='", y + 31, "'>",
           shortened(box.detail), "</text>");
  if (kernels.empty()) return text("<g>", drawn, "</g>\n");
  return text("<a class='k", *kernels.begin() % colours, "' href='#kernel", *kernels.begin(), "'>",
              drawn, "</a>\n");
}

}  // namespace

std::string draw_op_graph(const Program& traced, const KernelsOfOps& kernels, int colours) {
  constexpr int kMargin = 56;
  std::vector<Box> boxes = BoxMaker(traced).boxes;
  lay_out(boxes);
  std::string edges, drawn;
  int width = 0, height = 0;
  for (const Box& box : boxes) {
    for (const size_t input : box.inputs) edges += draw_edge(boxes[input], box);
    const auto found = kernels.find(box.op);
    drawn += draw_box(box, found != kernels.end() ? found->second : std::set<int>(), colours);
    width = std::max(width, kMargin + (box.column + 1) * kColumnPitch);
    height = std::max(height, (box.row + 1) * kRowPitch);
  }
  return text("<svg role='img' aria-label='The graph of ops' width='", width, "' height='", height,
              "' viewBox='", -kMargin, " -2 ", width, " ", height, "'>\n", edges, drawn, "</svg>");
}

}  // namespace tegula
