// Keeps each stack of a file's samples once, in blocks of their own. In a stored sample, the field `stack`
// has "#" and the stack's number instead. docs/file-format.md has the details.
#pragma once

#include <unordered_map>

#include "record/catalog.hpp"

namespace hvtrace::hvt {

// Which schemas are those of samples.
class SampleSchemas {
 public:
  void follow(const Catalog& catalog);
  bool any() const { return any_; }
  bool has(SchemaId schema) const { return is_sample_[raw(schema)]; }

 private:
  std::vector<bool> is_sample_;
  bool any_ = false;
};

class StackWriter {
 public:
  // The events as they are stored. They are valid until the next call, and no longer than `events`.
  std::span<const Event> shorten(const Catalog& catalog, std::span<const Event> events);
  // The content of blocks that must come before those events in the file.
  std::vector<std::string> take_blocks() { return std::exchange(blocks_, {}); }

 private:
  std::string stored_form(const Event& sample, std::string_view stack);

  SampleSchemas samples_;
  std::unordered_map<std::string, uint32_t> numbers_;  // By period and stack.
  size_t bytes_ = 0;
  std::vector<std::string> blocks_;
  std::vector<Event> shortened_;
  EventBuffer payloads_;
};

class StackReader {
 public:
  // Takes a block's content. Throws Error if it is malformed, or if the file has more than a writer may
  // store.
  void add(std::string_view content);
  bool empty() const { return payloads_.empty(); }

  // Gives the samples among `events` their stacks again. Their payloads then belong to this object.
  void restore(const Catalog& catalog, std::span<Event> events);

 private:
  SampleSchemas samples_;
  std::unordered_map<uint32_t, std::vector<Word>> payloads_;  // By number.
  size_t bytes_ = 0;
};

}  // namespace hvtrace::hvt
