#include "common/event_table.hpp"

#include <algorithm>
#include <cstdio>

namespace hvtrace::coproc {
namespace {

constexpr size_t kLongestName = 256;
constexpr size_t kLongestFullName = 4000;

std::string shortened(std::string_view name) {
  std::array<char, 16> hash{};
  std::snprintf(hash.data(), hash.size(), "...%08x",
                static_cast<uint32_t>(std::hash<std::string_view>{}(name)));
  size_t size = kLongestName - hash.size();
  // Not in the middle of a UTF-8 character.
  while (size > 0 && (name[size] & 0xc0) == 0x80) --size;
  return std::string(name.substr(0, size)) + hash.data();
}

NamedEvent defined(hvt_source* source, const Shape& shape, std::string name,
                   std::span<const hvt_field> fields) {
  NamedEvent named{std::move(name)};
  hvt_event_desc desc{sizeof desc, shape.category, named.name.c_str(),
                      shape.kind,  fields.data(),  fields.size()};
  named.event = hvt_event_define(source, &desc);
  if (shape.kind == HVT_KIND_BEGIN) {
    desc = {sizeof desc, shape.category, named.name.c_str(), HVT_KIND_END, nullptr, 0};
    named.end = hvt_event_define(source, &desc);
  }
  return named;
}

}  // namespace

// Only `(other)` has a field for the last one.
NamedEvent::Values NamedEvent::values(std::span<const hvt_value> given) const {
  Values all;
  *std::ranges::copy(given, all.begin()).out = hvt_bytes(name.data(), name.size());
  return all;
}

std::shared_ptr<const NamedEvent> EventTable::find(hvt_source* source, const Shape& shape,
                                                   std::string_view name) {
  if (name.empty()) name = "(unnamed)";
  const std::string cut = name.size() > kLongestName ? shortened(name) : std::string();
  const std::string_view key = cut.empty() ? name : cut;
  const std::lock_guard lock(mutex_);
  OfShape& known = shapes_[&shape];
  if (const auto found = known.named.find(key); found != known.named.end()) return found->second;
  if (names_ < kMostNames) {
    ++names_;
    return known.named[std::string(key)] =
               std::make_shared<NamedEvent>(defined(source, shape, std::string(key), shape.fields));
  }
  if (!known.other) {
    std::vector<hvt_field> fields = shape.fields;
    fields.push_back({"full_name", HVT_TYPE_STRING});
    known.other = defined(source, shape, "(other)", fields);
  }
  return std::make_shared<NamedEvent>(
      NamedEvent{std::string(name.substr(0, kLongestFullName)), known.other->event, known.other->end});
}

}  // namespace hvtrace::coproc
