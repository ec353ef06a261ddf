// Cuts the text of an expression into tokens.
#pragma once

#include <string>
#include <string_view>

#include "query/subject.hpp"

namespace hvtrace::query {

inline constexpr size_t kMaxExpressionBytes = 4096;

struct Token {
  enum class Type : uint8_t { kEnd, kWord, kNumber, kString, kSign };

  Type type = Type::kEnd;
  std::string text{};  // Of a string, without its quotes and escapes.
  size_t start = 0;    // In bytes.
  Datum number{};
  bool is_duration = false;
};

// Everything here throws UsageError, with the column.
class Lexer {
 public:
  explicit Lexer(std::string_view text);

  const Token& peek() const { return token_; }
  Token take();
  // Takes the next token if it is this sign.
  bool accept(std::string_view sign);
  void expect(std::string_view sign);
  void expect_end() const;

  // What has been taken from byte `start` on.
  std::string_view since(size_t start) const { return text_.substr(start, taken_ - start); }
  [[noreturn]] void fail(size_t start, const std::string& problem) const;

 private:
  void scan();
  void scan_word();
  void scan_number();
  std::string scan_string();
  void scan_sign();

  std::string_view text_;
  size_t next_ = 0;
  size_t taken_ = 0;
  Token token_;
};

}  // namespace hvtrace::query
