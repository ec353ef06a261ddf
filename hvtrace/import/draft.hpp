// A record of a format that has no schemas, as its importer puts it together.
#pragma once

#include <string>
#include <vector>

#include "record/record.hpp"
#include "record/schema.hpp"

namespace hvtrace::import {

// It copies what it is given, and keeps the limits of a record: a name that is too long is shortened and kept
// whole in `full_name`; text is cut at kMaxStringBytes, and fields past the limit are left out.
class Draft {
 public:
  // An end with an empty name takes that of its begin.
  void start(std::string_view category, std::string_view name, EventKind kind);
  // By "category:name".
  void start(std::string_view full_name, EventKind kind);
  // It keeps its kind and its fields.
  void rename(std::string_view category, std::string_view name);
  // Of a span, in the input's ticks.
  void set_duration(int64_t ticks) { fields_.front().slot = static_cast<Word>(ticks); }

  void add(std::string_view name, FieldType type, Value value);
  void add_text(std::string_view name, std::string_view text) {
    add(name, FieldType::kString, text, text.size());
  }
  // `like` outlives the draft, and is the same for all fields of that name and type.
  void add_symbolic(const Field& like, Word value);
  // The fields of another, but for those that this one has.
  void add_all(const Draft& other);

  EventKind kind() const { return kind_; }
  const std::string& category() const { return category_; }
  const std::string& name() const { return name_; }
  // Roughly the memory that a copy takes.
  size_t bytes() const {
    return sizeof *this + 2 * key_.size() + text_.size() + fields_.size() * sizeof(Entry);
  }
  bool was_cut() const { return was_cut_; }
  // Its importer has left out what does not fit.
  void note_cut() { was_cut_ = true; }
  // Empty if there is no such field, or it has text where `text` is false, or the reverse.
  std::optional<Value> find(std::string_view name, bool text) const;

  // Equal for drafts whose schemas are equal.
  const std::string& key() const { return key_; }
  Schema schema() const;
  void append_payload_to(std::vector<Word>& words) const;

 private:
  struct Entry {
    size_t name_start;  // In key_.
    size_t name_size;
    FieldType type;
    Word slot;
    size_t text_start;  // In text_.
    const Field* like = nullptr;
  };

  void add(std::string_view name, FieldType type, Value value, size_t whole_size);
  void append_to_key(std::string_view part, uint8_t tag);
  std::string_view name_of(const Entry& entry) const {
    return {key_.data() + entry.name_start, entry.name_size};
  }
  Value value_of(const Entry& entry) const;

  std::string category_;
  std::string name_;
  EventKind kind_ = EventKind::kInstant;
  std::vector<Entry> fields_;
  std::string key_;
  std::string text_;
  bool was_cut_ = false;
};

}  // namespace hvtrace::import
