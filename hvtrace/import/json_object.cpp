#include "import/json_object.hpp"

#include <rapidjson/error/en.h>
#include <rapidjson/reader.h>

#include "base/text.hpp"

namespace hvtrace::import {
namespace {

constexpr unsigned kFlags = rapidjson::kParseIterativeFlag | rapidjson::kParseNumbersAsStringsFlag |
                            rapidjson::kParseNanAndInfFlag | rapidjson::kParseStopWhenDoneFlag |
                            rapidjson::kParseTrailingCommasFlag;
// Far more than a record can hold. What is past them is parsed and dropped.
constexpr size_t kMaxMembers = 1024;
constexpr size_t kMaxKeyBytes = 1024;
constexpr size_t kMaxJsonDepth = 256;

// RapidJSON holds a whole string or number in memory, so it is shown only this much of a string. An escape
// takes at most 6 bytes for each that it stands for, so that is still more than a record keeps.
constexpr size_t kShownStringBytes = 6 * (kMaxStringBytes + 2);
// A pair of surrogates.
constexpr size_t kLongestEscape = 12;
// No string that is shown has so many in a row.
constexpr size_t kMaxDigits = 32'768;
static_assert(kMaxDigits > kShownStringBytes + kLongestEscape);

// Of the character or escape that a string's text goes on with.
size_t bytes_of_character(std::string_view text) {
  if (text.front() != '\\') return 1;
  if (text.size() < 4 || text[1] != 'u') return 2;
  const bool high_surrogate = (text[2] == 'd' || text[2] == 'D') &&
                              std::string_view("89abAB").find(text[3]) != std::string_view::npos;
  return high_surrogate ? kLongestEscape : 6;
}

// RapidJSON's input stream: a line, or a window on `more` that moves on when it runs out. What comes from
// `more` may be of any length, so its strings are shortened. It ends at a number that is too long.
class Stream {
 public:
  using Ch = char;

  Stream(std::string_view window, ByteStream* more) : window_(window), more_(more) {}

  char Peek() {
    if (next_ == window_.size() && more_ != nullptr) [[unlikely]] {
      if (std::exchange(string_is_cut_, false)) skip_rest_of_string();
      move_window(1);
    }
    return next_ < window_.size() ? window_[next_] : '\0';
  }
  char Take() {
    const char byte = Peek();
    next_ += next_ < window_.size() ? 1U : 0U;
    lines += byte == '\n' ? 1 : 0;
    digits_ = byte >= '0' && byte <= '9' ? digits_ + 1 : 0;
    if (digits_ > kMaxDigits && more_ != nullptr) [[unlikely]] {
      number_is_too_long = true;
      window_ = window_.substr(0, next_);
      more_ = nullptr;
    }
    if (byte == '"' && more_ != nullptr && Tell() > string_end_) measure_string();
    return byte;
  }
  size_t Tell() const { return before_ + next_; }
  size_t taken_from_window() const { return next_; }

  // Only parsing in place writes.
  static char* PutBegin() { return nullptr; }
  static void Put(char /*byte*/) {}
  static size_t PutEnd(char* /*begin*/) { return 0; }

  uint64_t lines = 0;
  bool number_is_too_long = false;

 private:
  void move_window(size_t least_bytes) {
    more_->skip(next_);
    before_ += std::exchange(next_, 0);
    window_ = more_->peek(least_bytes);
  }

  // After an opening quote. If the string is too long, the window is made to end between two characters.
  void measure_string() {
    if (window_.size() - next_ < kShownStringBytes + kLongestEscape)
      move_window(kShownStringBytes + kLongestEscape);
    size_t at = next_;
    while (at < window_.size() && window_[at] != '"' && at - next_ < kShownStringBytes)
      at += bytes_of_character(window_.substr(at));
    string_end_ = before_ + at + 1;
    string_is_cut_ = at < window_.size() && window_[at] != '"';
    if (string_is_cut_) window_ = window_.substr(0, at);
  }

  // Stops at the closing quote, or at a line end, which the parser then refuses.
  void skip_rest_of_string() {
    bool escaped = false;
    const auto ends_string = [&](char byte) {
      const bool ends = byte == '\n' || (byte == '"' && !escaped);
      escaped = byte == '\\' && !escaped;
      return ends;
    };
    do {
      move_window(1);
      while (next_ < window_.size() && !ends_string(window_[next_])) ++next_;
    } while (next_ == window_.size() && !window_.empty());
    string_end_ = Tell() + 1;
  }

  std::string_view window_;
  ByteStream* more_;
  size_t next_ = 0;
  size_t before_ = 0;
  size_t string_end_ = 0;  // Tell() after the closing quote of the latest string.
  bool string_is_cut_ = false;
  size_t digits_ = 0;  // In a row, up to here.
};

}  // namespace

// RapidJSON's own allocator gives null when memory runs out, and RapidJSON then writes there.
struct CheckedAllocator : rapidjson::CrtAllocator {
  void* Realloc(void* old, size_t old_bytes, size_t bytes) {
    void* memory = CrtAllocator::Realloc(old, old_bytes, bytes);
    if (memory == nullptr && bytes > 0) throw std::bad_alloc();
    return memory;
  }
};

// RapidJSON's handler.
class JsonObject::Collector : public rapidjson::BaseReaderHandler<rapidjson::UTF8<>, Collector> {
 public:
  void start(JsonObject& object) {
    object_ = &object;
    object.size_ = 0;
    key_.clear();
    prefixes_.clear();
    array_depth_ = 0;
  }

  bool Null() { return value(Type::kNull, "null"); }
  bool Bool(bool truth) { return value(Type::kBool, truth ? "true" : "false"); }
  bool RawNumber(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return value(Type::kNumber, {text, size});
  }
  bool String(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    return value(Type::kString, {text, size});
  }
  bool Key(const char* text, rapidjson::SizeType size, bool /*copy*/) {
    if (array_depth_ > 0) {
      value(Type::kString, {text, size});
      return write(":", false);
    }
    key_.resize(prefixes_.back());
    key_.append(text, std::min<size_t>(size, kMaxKeyBytes));
    return true;
  }
  bool StartObject() {
    if (array_depth_ > 0) return write("{", true) && ++array_depth_ < kMaxJsonDepth;
    if (!prefixes_.empty()) key_ += '.';
    prefixes_.push_back(key_.size());
    return prefixes_.size() < kMaxJsonDepth;
  }
  bool EndObject(rapidjson::SizeType /*members*/) {
    if (array_depth_ > 0) return close("}");
    prefixes_.pop_back();
    return true;
  }
  bool StartArray() {
    if (array_depth_ == 0) array_.clear();
    return write("[", true) && ++array_depth_ < kMaxJsonDepth;
  }
  bool EndArray(rapidjson::SizeType /*elements*/) {
    return close("]") && (array_depth_ > 0 || value(Type::kArray, array_));
  }

 private:
  bool write(std::string_view text, bool is_element) {
    if (array_.size() > kMaxStringBytes) return true;
    if (is_element && !array_.empty() &&
        std::string_view("[{:").find(array_.back()) == std::string_view::npos)
      array_ += ',';
    array_ += text;
    return true;
  }
  bool close(std::string_view bracket) {
    --array_depth_;
    return write(bracket, false);
  }
  bool value(Type type, std::string_view text) {
    // One byte more than a record keeps, so that the cut is noticed.
    text = text.substr(0, kMaxStringBytes + 1);
    if (array_depth_ > 0) {
      if (type != Type::kString) return write(text, true);
      std::string literal = "\"";
      append_escaped(literal, text);
      return write(literal + '"', true);
    }
    object_->add(key_, type, text);
    return true;
  }

  JsonObject* object_ = nullptr;
  std::string key_;
  std::vector<size_t> prefixes_;  // The lengths of key_ at which each open object's keys start.
  std::string array_;
  size_t array_depth_ = 0;
};

struct JsonReader::Parser {
  std::string_view parse(Stream& stream, JsonObject& object) {
    collector.start(object);
    const rapidjson::ParseErrorCode code = reader.Parse<kFlags>(stream, collector).Code();
    if (stream.number_is_too_long) return "It has more than 32,768 digits in a row";
    if (code == rapidjson::kParseErrorNone) return {};
    if (code == rapidjson::kParseErrorTermination) return "It is nested more than 256 deep";
    const std::string_view sentence = rapidjson::GetParseError_En(code);
    return sentence.substr(0, sentence.size() - 1);
  }

  rapidjson::GenericReader<rapidjson::UTF8<>, rapidjson::UTF8<>, CheckedAllocator> reader;
  JsonObject::Collector collector;
};

std::optional<uint64_t> parse_id(std::string_view text) {
  return parse_integer<uint64_t>(text.substr(0, text.size() - (text.ends_with(".0") ? 2 : 0)));
}

JsonReader::JsonReader() : parser_(std::make_unique<Parser>()) {}
JsonReader::~JsonReader() = default;

std::string_view JsonReader::read_line(std::string_view line, JsonObject& object) {
  Stream stream(line, nullptr);
  const std::string_view problem = parser_->parse(stream, object);
  const bool more = line.find_first_not_of(" \t,", stream.Tell()) != std::string_view::npos;
  return problem.empty() && more ? "Something follows the value" : problem;
}

std::string_view JsonReader::read_value(ByteStream& bytes, uint64_t& lines, JsonObject& object) {
  Stream stream({}, &bytes);
  const std::string_view problem = parser_->parse(stream, object);
  bytes.skip(stream.taken_from_window());
  lines += stream.lines;
  return problem;
}

void JsonObject::add(std::string_view key, Type type, std::string_view text) {
  if (size_ == kMaxMembers) return;
  if (size_ == members_.size()) members_.emplace_back();
  Member& member = members_[size_++];
  member.key = key.substr(0, kMaxKeyBytes);
  member.type = type;
  member.text = text;
}

const JsonObject::Member* JsonObject::find(std::string_view key) const {
  for (const Member& member : members()) {
    if (member.key == key) return member.type == Type::kNull ? nullptr : &member;
  }
  return nullptr;
}

std::string_view JsonObject::text(std::string_view key) const {
  const Member* member = find(key);
  return member != nullptr && (member->type == Type::kString || member->type == Type::kNumber)
             ? member->text
             : std::string_view();
}

void JsonObject::Member::add_to(Draft& draft, std::string_view name) const {
  if (type == Type::kNull) return;
  if (type == Type::kBool) return draft.add(name, FieldType::kBool, text == "true");
  // A counter has no use for text.
  if (type == Type::kNumber || (draft.kind() == EventKind::kCounter && parse_scaled(text, 0))) {
    if (const auto number = parse_integer<int64_t>(text); number && text != "-0") {
      return draft.add(name, FieldType::kInt, *number);
    }
    if (const auto number = parse_integer<uint64_t>(text)) return draft.add(name, FieldType::kUint, *number);
    double real = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), real);
    if (error == std::errc{}) return draft.add(name, FieldType::kFloat, real);
  }
  draft.add_text(name, text);
}

}  // namespace hvtrace::import
