#include "insight/report.h"

#include <algorithm>

#include "insight/op_graph.h"
#include "support/escaping.h"
#include "support/files.h"
#include "support/float_environment.h"
#include "support/text.h"

namespace tegula {
namespace {

constexpr int kColours = 10;
/// How many lines are shown before and after one that has ops.
constexpr int kContextLines = 4;

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Tegula plan</title>
<style>
:root { color-scheme: light dark; --line: #8886; --shade: #8881; --light: 86% }
@media (prefers-color-scheme: dark) { :root { --light: 26% } }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1280px; margin: auto; padding: 0 20px 40px }
h1 { font-size: 22px } h2 { font-size: 17px; margin-top: 28px } h3 { font-size: 13px; overflow-wrap: anywhere }
pre, td, svg { font: 12px/1.5 ui-monospace, monospace }
pre { background: var(--shade); padding: 10px; overflow: auto }
.prose { white-space: pre-wrap }
.beside { display: flex; flex-wrap: wrap; gap: 0 28px } .beside > * { flex: 1 1 420px; min-width: 0 }
.scrolls { overflow: auto; max-height: 85vh }
table { border-collapse: collapse } td { white-space: pre; padding: 0 6px }
.number { text-align: right; opacity: .6; user-select: none }
.tag { background: var(--colour); color: inherit; padding: 1px 6px; border-radius: 4px; text-decoration: none }
tr[class] { background: color-mix(in srgb, var(--colour) 45%, transparent) }
summary { cursor: pointer; padding: 3px 0 } :target { outline: 2px solid var(--line) }
path { fill: none; stroke: #888 } rect { fill: var(--colour, Canvas); stroke: #888 }
text { fill: CanvasText; text-anchor: middle } .detail { font-size: 10px; opacity: .75 }
)";

std::string tag_for(int kernel) {
  return text("<a class='tag k", kernel % kColours, "' href='#kernel", kernel, "'>", kernel,
              "</a>");
}

std::string folded(const std::string& attributes, const std::string& heading,
                   std::string_view code) {
  return text("<details", attributes, "><summary>", heading, "</summary><pre>", as_html(code),
              "</pre></details>\n");
}

/// The lines around those in `kernels`, which has the kernels of each line.
std::string source_table(std::string_view source, const std::map<int, std::set<int>>& kernels) {
  std::string rows;
  int last_shown = 0;
  for (int number = 1; !source.empty(); ++number) {
    const std::string_view line = source.substr(0, source.find('\n'));
    source.remove_prefix(std::min(line.size() + 1, source.size()));
    const auto near = kernels.lower_bound(number - kContextLines);
    if (near == kernels.end() || near->first > number + kContextLines) continue;
    if (last_shown > 0 && last_shown + 1 < number) rows += "<tr><td><td class='number'>&#8942;\n";
    last_shown = number;
    const auto own = kernels.find(number);
    rows += own == kernels.end() ? "<tr><td>"
                                 : text("<tr class='k", *own->second.begin() % kColours, "'><td>");
    if (own != kernels.end()) {
      // A layer's line may be in hundreds.
      constexpr ptrdiff_t kMostTags = 4;
      const std::vector<int> all(own->second.begin(), own->second.end());
      rows += join(std::span(all).first(std::min(std::ssize(all), kMostTags)), "", tag_for);
      if (std::ssize(all) > kMostTags) rows += "&hellip;";
    }
    rows += text("<td class='number'>", number, "<td>",
                 as_html(line.substr(0, line.find_last_not_of('\r') + 1)), "\n");
  }
  return text("<table>", rows, "</table>\n");
}

std::string source_section(const KernelsOfOps& kernels, const SourceReader& read_source) {
  std::map<std::string, std::map<int, std::set<int>>> by_file;
  for (const auto& [op, numbers] : kernels) {
    if (op->line > 0) by_file[op->file][op->line].insert(numbers.begin(), numbers.end());
  }
  std::string out;
  for (const auto& [file, lines] : by_file) {
    const std::optional<std::string> source = read_source(file);
    out += text("<h3>", as_html(file), "</h3>\n",
                source ? source_table(*source, lines) : "<p>This file cannot be read.</p>\n");
  }
  return out;
}

std::string passes_section(const Variant& plan) {
  ir::Program program = plan.traced().program.fork();
  std::string before = text(program);
  std::string out = folded("", "traced", before);
  for (const passes::Pass& pass : plan.pipeline()) {
    program = passes::run_passes(std::move(program), {&pass, 1});
    std::string after = text(program);
    out += folded("", text("after ", pass.name, after == before ? " (no change)" : ""), after);
    before = std::move(after);
  }
  return out;
}

}  // namespace

void write_report(const Variant& plan, const std::string& path, const SourceReader& read_source) {
  const DefaultFloatEnvironment environment;
  const Script& script = plan.executable().script();
  std::string page(kHead);
  // Steps of 3/10 of the circle keep the hues of neighbouring kernels apart.
  for (int k = 0; k < kColours; ++k)
    page += text(".k", k, " { --colour: hsl(", (210 + k * 108) % 360, " 70% var(--light)) }\n");
  page += text("</style>\n<h1>Tegula plan for ", as_html(script.target), "</h1>\n");

  if (plan.backend() != nullptr) {
    KernelsOfOps kernels;
    for (size_t k = 0; k < script.summaries.size(); ++k) {
      for (const auto& op : script.summaries[k]->ops) kernels[op.get()].insert(static_cast<int>(k));
    }
    page +=
        text("<div class='beside'><section><h2>Source</h2><div class='scrolls'>\n",
             source_section(kernels, read_source),
             "</div></section><section><h2>Graph, coloured by kernel</h2><div class='scrolls'>\n",
             draw_op_graph(plan.traced().program, kernels, kColours), "</div></section></div>\n");
  }
  page += text("<h2>Steps</h2><pre class='prose scrolls'>", as_html(plan.explain()), "</pre>\n");
  page += plan.backend() != nullptr
              ? "<h2>IR after each pass</h2>\n" + passes_section(plan)
              : "<p>This plan was loaded from an export, which has no source or IR.</p>\n";
  page += "<h2>Generated code</h2>\n";
  for (size_t k = 0; k < script.kernels.size(); ++k) {
    const std::string name = k < script.summaries.size() ? script.summaries[k]->name : "";
    page +=
        folded(text(" id='kernel", k, "'", script.kernels.size() == 1 ? " open" : ""),
               text(tag_for(static_cast<int>(k)), " ", as_html(name)), script.kernels[k].source);
  }
  overwrite_file("Plan.report", path, page + "</html>\n");
}

}  // namespace tegula
