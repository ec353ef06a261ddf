#include "import/draft.hpp"

#include <algorithm>

namespace hvtrace::import {
namespace {

// Cuts between characters.
std::string_view shortened(std::string_view text) {
  size_t size = std::min(text.size(), kMaxNameBytes);
  while (size < text.size() && size > kMaxNameBytes - 4 && (text[size] & 0xc0) == 0x80) --size;
  return text.substr(0, size);
}

}  // namespace

void Draft::append_to_key(std::string_view part, uint8_t tag) {
  key_.append({static_cast<char>(tag), static_cast<char>(part.size()), static_cast<char>(part.size() >> 8)})
      .append(part);
}

void Draft::start(std::string_view category, std::string_view name, EventKind kind) {
  category_ = shortened(category);
  name_ = shortened(name);
  kind_ = kind;
  fields_.clear();
  key_.clear();
  text_.clear();
  was_cut_ = false;
  append_to_key(category_, raw(kind));
  append_to_key(name_, 0);
  if (kind == EventKind::kSpan) add("dur", FieldType::kDuration, 0);
  // A counter's first field is its value.
  if (name_.size() < name.size() && kind != EventKind::kCounter) add_text("full_name", name);
}

void Draft::start(std::string_view full_name, EventKind kind) {
  const size_t colon = full_name.find(':');
  const bool parts =
      colon != std::string_view::npos && colon > 0 && colon <= kMaxNameBytes && colon + 1 < full_name.size();
  start(parts ? full_name.substr(0, colon) : "", parts ? full_name.substr(colon + 1) : full_name, kind);
}

void Draft::rename(std::string_view category, std::string_view name) {
  Draft renamed;
  renamed.start(category, name, kind_);
  if (kind_ == EventKind::kSpan) renamed.fields_.front().slot = fields_.front().slot;
  renamed.add_all(*this);
  renamed.was_cut_ |= was_cut_;
  *this = std::move(renamed);
}

void Draft::add(std::string_view name, FieldType type, Value value) { add(name, type, value, 0); }

void Draft::add(std::string_view name, FieldType type, Value value, size_t whole_size) {
  was_cut_ |= fields_.size() == kMaxFields || whole_size > kMaxStringBytes;
  if (fields_.size() == kMaxFields) return;
  name = shortened(name);
  append_to_key(name, raw(type));
  fields_.push_back({key_.size() - name.size(), name.size(), type, value.slot, text_.size()});
  if (has_tail(type) && value.slot > 0) text_.append(value.bytes, value.slot);
}

void Draft::add_symbolic(const Field& like, Word value) {
  const size_t before = fields_.size();
  add(like.name, like.type, value);
  if (fields_.size() == before) return;
  fields_.back().like = &like;
  append_to_key({}, UINT8_MAX);
}

void Draft::add_all(const Draft& other) {
  for (const Entry& entry : other.fields_) {
    const std::string_view name = other.name_of(entry);
    if (!find(name, has_tail(entry.type))) add(name, entry.type, other.value_of(entry));
  }
}

Value Draft::value_of(const Entry& entry) const {
  return has_tail(entry.type) ? Value(std::string_view(text_).substr(entry.text_start, entry.slot))
                              : Value(entry.slot);
}

std::optional<Value> Draft::find(std::string_view name, bool text) const {
  for (const Entry& entry : fields_) {
    if (name_of(entry) == name && has_tail(entry.type) == text) return value_of(entry);
  }
  return std::nullopt;
}

Schema Draft::schema() const {
  Schema schema{category_, name_, kind_};
  for (const Entry& entry : fields_) {
    schema.fields.push_back(entry.like != nullptr ? *entry.like
                                                  : Field{std::string(name_of(entry)), entry.type});
  }
  return schema;
}

void Draft::append_payload_to(std::vector<Word>& words) const {
  for (const Entry& entry : fields_) words.push_back(entry.slot);
  for (const Entry& entry : fields_) {
    if (!has_tail(entry.type) || entry.slot == 0) continue;
    const size_t start = words.size();
    words.resize(start + words_for(entry.slot));
    std::memcpy(&words[start], text_.data() + entry.text_start, entry.slot);
  }
}

}  // namespace hvtrace::import
