#include "query/lexer.hpp"

#include <cctype>
#include <utility>

#include "base/error.hpp"
#include "base/text.hpp"

namespace hvtrace::query {
namespace {

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool in_word(char byte) {
  return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '_' || byte == '.';
}
bool is_quote(char byte) { return byte == '"' || byte == '\''; }

}  // namespace

Lexer::Lexer(std::string_view text) : text_(text) {
  if (text.size() > kMaxExpressionBytes) {
    throw UsageError("the expression is longer than " + format_count(kMaxExpressionBytes) +
                     " bytes; shorten it");
  }
  scan();
}

void Lexer::fail(size_t start, const std::string& problem) const {
  const auto starts_character = [](char byte) { return (byte & 0xc0) != 0x80; };
  const auto column = 1 + std::count_if(text_.begin(), text_.begin() + start, starts_character);
  const std::string place =
      start < text_.size() ? "at `" + std::string(text_.substr(start, 24)) + "`" : "at the end";
  throw UsageError("column " + std::to_string(column) + ", " + place + ": " + problem);
}

Token Lexer::take() {
  Token taken = std::move(token_);
  taken_ = next_;
  scan();
  return taken;
}

bool Lexer::accept(std::string_view sign) {
  if (token_.type != Token::Type::kSign || token_.text != sign) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view sign) {
  if (!accept(sign)) fail(token_.start, "'" + std::string(sign) + "' is missing");
}

void Lexer::expect_end() const {
  if (token_.type == Token::Type::kEnd) return;
  fail(token_.start,
       token_.text == ")" ? "this ')' closes nothing" : "an operator is missing, such as ==, && or ||");
}

void Lexer::scan() {
  next_ = std::min(text_.find_first_not_of(" \t\r\n", next_), text_.size());
  token_ = {.start = next_};
  if (next_ == text_.size()) return;
  if (is_digit(text_[next_])) {
    scan_number();
  } else if (in_word(text_[next_])) {
    scan_word();
  } else if (is_quote(text_[next_])) {
    token_.type = Token::Type::kString;
    token_.text = scan_string();
  } else {
    scan_sign();
  }
}

// args."External id" is one word.
void Lexer::scan_word() {
  while (next_ < text_.size() && in_word(text_[next_])) ++next_;
  token_.type = Token::Type::kWord;
  token_.text = text_.substr(token_.start, next_ - token_.start);
  if (token_.text == "args." && next_ < text_.size() && is_quote(text_[next_])) token_.text += scan_string();
}

void Lexer::scan_number() {
  const bool hexadecimal = text_.substr(next_).starts_with("0x");
  for (; next_ < text_.size(); ++next_) {
    const char byte = text_[next_];
    const bool exponent_sign = (byte == '-' || byte == '+') && text_[next_ - 1] == 'e' && !hexadecimal;
    if (!in_word(byte) && (byte & 0x80) == 0 && !exponent_sign) break;
  }
  const std::string_view word = text_.substr(token_.start, next_ - token_.start);
  token_.type = Token::Type::kNumber;
  double real = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), real);
  if (const auto integer = parse_integer<uint64_t>(word.substr(hexadecimal ? 2 : 0), hexadecimal ? 16 : 10)) {
    token_.number = Datum::of(*integer);
  } else if (error == std::errc{} && end == word.end()) {
    token_.number = Datum::of_real(real);
  } else {
    try {
      token_.is_duration = !word.ends_with('B') && !word.ends_with('M');
      token_.number =
          token_.is_duration ? Datum::of(parse_duration(word).count()) : Datum::of(parse_size(word));
    } catch (const UsageError&) {
      fail(token_.start, "this is not a number; write one such as 12, 0xff, 1.5, 5ms or 4KiB");
    }
  }
}

std::string Lexer::scan_string() {
  const size_t start = next_;
  std::string text;
  for (++next_; next_ < text_.size() && text_[next_] != text_[start]; ++next_) {
    const bool escaped = text_[next_] == '\\' && next_ + 1 < text_.size();
    const char byte = text_[escaped ? ++next_ : next_];
    text += escaped && byte == 'n' ? '\n' : escaped && byte == 't' ? '\t' : byte;
  }
  if (next_ == text_.size()) fail(start, "this quote is never closed");
  ++next_;
  return text;
}

void Lexer::scan_sign() {
  for (const std::string_view sign : {"||", "&&", "==", "!=", "<=", ">=", "!~", "<", ">", "~",
                                      "!",  "+",  "-",  "*",  "/",  "%",  "&",  "(", ")", ","}) {
    if (!text_.substr(next_).starts_with(sign)) continue;
    token_.type = Token::Type::kSign;
    token_.text = sign;
    next_ += sign.size();
    return;
  }
  fail(next_, text_[next_] == '='   ? "write == to compare"
              : text_[next_] == '|' ? "write || for 'or'"
                                    : "this character means nothing here; put text in plain quotes");
}

}  // namespace hvtrace::query
