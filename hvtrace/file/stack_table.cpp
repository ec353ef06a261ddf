#include "file/stack_table.hpp"

#include "base/text.hpp"
#include "model/stacks.hpp"
#include "wire/codec.hpp"

namespace hvtrace::hvt {
namespace {

// A reader holds all of a file's stacks, so those beyond this stay in their samples.
constexpr size_t kFileStackBytes = size_t{32} << 20;
constexpr size_t kFullStackBlockBytes = size_t{1} << 20;
constexpr size_t kSampleFields = 2;

struct StoredStack {
  uint32_t number = 0;
  uint64_t period = 0;
  std::string stack;

  static void members(auto& self, auto&& visit) { visit(self.number, self.period, self.stack); }
};
using StackEntry = std::variant<StoredStack>;

size_t cost_in_file(std::string_view stack) { return stack.size() + 96; }

std::string_view stack_in(const Event& sample) {
  return {reinterpret_cast<const char*>(sample.payload + kSampleFields), sample.payload[1]};
}

// The number in "#12".
std::optional<uint32_t> reference_in(std::string_view stack) {
  return stack.starts_with('#') ? parse_integer<uint32_t>(stack.substr(1)) : std::nullopt;
}

}  // namespace

void SampleSchemas::follow(const Catalog& catalog) {
  static const Schema sample = sample_schema();
  while (is_sample_.size() < catalog.schemas().size()) {
    is_sample_.push_back(catalog.schemas()[is_sample_.size()] == sample);
    any_ |= is_sample_.back();
  }
}

std::string StackWriter::stored_form(const Event& sample, std::string_view stack) {
  std::string key = std::to_string(sample.payload[0]).append(" ").append(stack);
  auto known = numbers_.find(key);
  if (known == numbers_.end()) {
    // No sampler makes a stack that looks like a reference, but it must not pass for another one.
    if (bytes_ + cost_in_file(stack) > kFileStackBytes) return reference_in(stack) ? "" : std::string(stack);
    bytes_ += cost_in_file(stack);
    known = numbers_.emplace(std::move(key), static_cast<uint32_t>(numbers_.size())).first;
    if (blocks_.empty() || blocks_.back().size() >= kFullStackBlockBytes) blocks_.emplace_back();
    codec::append(blocks_.back(),
                  StackEntry{StoredStack{known->second, sample.payload[0], std::string(stack)}});
  }
  return "#" + std::to_string(known->second);
}

std::span<const Event> StackWriter::shorten(const Catalog& catalog, std::span<const Event> events) {
  samples_.follow(catalog);
  if (!samples_.any()) return events;
  payloads_.clear();
  for (const Event& event : events) {
    if (!samples_.has(event.schema)) continue;
    const std::string stored = stored_form(event, stack_in(event));
    payloads_.push(event, std::array<Value, kSampleFields>{event.payload[0], std::string_view(stored)});
  }
  if (payloads_.empty()) return events;
  shortened_.assign(events.begin(), events.end());
  auto next = payloads_.events().begin();
  for (Event& event : shortened_) {
    if (samples_.has(event.schema)) event = *next++;
  }
  return shortened_;
}

void StackReader::add(std::string_view content) {
  for (const StackEntry& entry : codec::decode_all<StackEntry>(content, kFileStackBytes)) {
    const auto& [number, period, stack] = std::get<StoredStack>(entry);
    bytes_ += cost_in_file(stack);
    if (bytes_ > kFileStackBytes || payloads_.contains(number)) throw Error("too many stacks");
    append_payload(payloads_[number], std::array<Value, kSampleFields>{period, std::string_view(stack)});
  }
}

void StackReader::restore(const Catalog& catalog, std::span<Event> events) {
  if (empty()) return;
  samples_.follow(catalog);
  for (Event& event : events) {
    const auto number = samples_.has(event.schema) ? reference_in(stack_in(event)) : std::nullopt;
    const auto found = number ? payloads_.find(*number) : payloads_.end();
    if (found == payloads_.end()) continue;
    event.payload = found->second.data();
    event.payload_words = static_cast<uint16_t>(found->second.size());
  }
}

}  // namespace hvtrace::hvt
