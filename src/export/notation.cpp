#include "export/notation.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "support/fail.h"

namespace tegula::manifest {
namespace {

bool is_visible(char c) { return c > ' ' && c <= '~'; }
bool is_in_word(char c) { return is_visible(c) && c != '(' && c != ')' && c != '"'; }

}  // namespace

bool Notation::opens(bool is_list) {
  if (!mark('(', is_list)) return false;
  if (++depth_ > kDeepestNesting) refuse(text("lists nest more than ", kDeepestNesting, " deep"));
  return true;
}

bool Notation::continues(bool has_item) {
  if (!mark(')', !has_item)) return true;
  --depth_;
  return false;
}

void Notation::refuse(std::string_view why) const { fail(ErrorKind::File, complaint(), ": ", why); }

void Writer::word(std::string& word) {
  separate();
  out += word;
}

void Writer::quoted(std::string& bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  separate();
  out += '"';
  for (const char c : bytes) {
    const auto code = static_cast<unsigned char>(c);
    const bool is_plain = c == ' ' || (is_visible(c) && c != '"' && c != '\\');
    out += is_plain ? text(c) : text('\\', kDigits[code >> 4], kDigits[code & 15]);
  }
  out += '"';
}

void Writer::new_line() { out += text('\n', std::string(depth_, ' ')); }

bool Writer::mark(char parenthesis, bool is_due) {
  if (is_due && parenthesis == '(') separate();
  if (is_due) out += parenthesis;
  return is_due;
}

std::string Writer::complaint() const { return "the format cannot hold this plan"; }

void Writer::separate() {
  if (!out.empty() && is_visible(out.back()) && out.back() != '(') out += ' ';
}

void Reader::word(std::string& word) {
  skip_space();
  word.assign(rest_.begin(), std::ranges::find_if_not(rest_, is_in_word));
  if (word.empty()) refuse("expected a word");
  rest_.remove_prefix(word.size());
}

void Reader::quoted(std::string& bytes) {
  skip_space();
  if (take() != '"') refuse("expected a string");
  bytes.clear();
  for (char c = take(); c != '"'; c = take()) {
    auto code = static_cast<unsigned char>(c);
    if (c == '\\') {
      const std::array digits = {take(), take()};
      if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end())
        refuse("expected two hex digits");
    }
    bytes += static_cast<char>(code);
  }
}

void Reader::require_end() {
  skip_space();
  if (!rest_.empty()) refuse("expected the end");
}

bool Reader::mark(char parenthesis, bool /*is_due*/) {
  skip_space();
  if (!rest_.starts_with(parenthesis)) return false;
  take();
  return true;
}

std::string Reader::complaint() const {
  const std::string_view done = whole_.substr(0, whole_.size() - rest_.size());
  return text("its manifest is damaged at line ", std::ranges::count(done, '\n') + 1);
}

void Reader::skip_space() {
  rest_.remove_prefix(std::min(rest_.find_first_not_of(" \n"), rest_.size()));
}

char Reader::take() {
  if (rest_.empty()) refuse("it ends too soon");
  const char next = rest_.front();
  rest_.remove_prefix(1);
  return next;
}

}  // namespace tegula::manifest
