// Streaming JSON, one object at a time, with numbers kept as text so that no digit is lost.
#pragma once

#include <span>

#include "import/draft.hpp"
#include "import/input.hpp"

namespace hvtrace::import {

// An object, flattened: {"a":{"b":1}} has the member "a.b", and an array is kept as its JSON text.
class JsonObject {
 public:
  enum class Type : uint8_t { kNull, kBool, kNumber, kString, kArray };
  struct Member {
    std::string key;
    Type type = Type::kNull;
    std::string text;

    // Adds it with the nearest type of field, under `name`. Null adds nothing.
    void add_to(Draft& draft, std::string_view name) const;
  };

  std::span<const Member> members() const { return {members_.data(), size_}; }
  // Null if it is absent, or null.
  const Member* find(std::string_view key) const;
  // Of a string or a number; else empty.
  std::string_view text(std::string_view key) const;
  // Past 1,024 members it adds nothing.
  void add(std::string_view key, Type type, std::string_view text);

 private:
  friend class JsonReader;
  class Collector;

  std::vector<Member> members_;  // Kept beyond size_, for their memory.
  size_t size_ = 0;
};

// A whole number, which some writers spell "12.0".
std::optional<uint64_t> parse_id(std::string_view text);

class JsonReader {
 public:
  JsonReader();
  ~JsonReader();

  // Both return what is wrong, or nothing. A value that is no object becomes a member with an empty key.
  std::string_view read_line(std::string_view line, JsonObject& object);
  // Takes one value from the stream, and adds its line ends to `lines`.
  std::string_view read_value(ByteStream& bytes, uint64_t& lines, JsonObject& object);

 private:
  struct Parser;
  std::unique_ptr<Parser> parser_;
};

}  // namespace hvtrace::import
