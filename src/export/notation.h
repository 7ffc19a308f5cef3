// The text of a manifest: words and quoted strings in nested parentheses.
//
// A Reader and a Writer take the same calls, so that one description of the format serves both.
// Each call is given what there is to write, and gives back what was read.
#pragma once

#include <string>
#include <string_view>

namespace tegula::manifest {

/// Readers recurse. A loop takes two levels, and each function in an expression three.
inline constexpr size_t kDeepestNesting = 1000;

class Notation {
 public:
  virtual ~Notation() = default;

  /// Whether a list starts here.
  bool opens(bool is_list);
  /// Whether the list has another item. If not, it is closed.
  bool continues(bool has_item);
  /// Letters, digits and signs.
  virtual void word(std::string& word) = 0;
  /// Any bytes.
  virtual void quoted(std::string& bytes) = 0;
  /// Only for people.
  virtual void new_line() {}

  [[noreturn]] void refuse(std::string_view why) const;

 protected:
  /// Whether the parenthesis comes next. If so, it is passed.
  virtual bool mark(char parenthesis, bool is_due) = 0;
  /// How a refusal starts.
  virtual std::string complaint() const = 0;

  size_t depth_ = 0;
};

class Writer final : public Notation {
 public:
  void word(std::string& word) override;
  void quoted(std::string& bytes) override;
  void new_line() override;

  std::string out;

 private:
  bool mark(char parenthesis, bool is_due) override;
  std::string complaint() const override;
  void separate();
};

class Reader final : public Notation {
 public:
  /// Reads `whole` from `start` on.
  Reader(std::string_view whole, size_t start) : whole_(whole), rest_(whole.substr(start)) {}

  void word(std::string& word) override;
  void quoted(std::string& bytes) override;
  void require_end();

 private:
  bool mark(char parenthesis, bool is_due) override;
  std::string complaint() const override;
  void skip_space();
  char take();

  std::string_view whole_;
  std::string_view rest_;
};

}  // namespace tegula::manifest
