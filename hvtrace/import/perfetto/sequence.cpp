#include "import/perfetto/sequence.hpp"

#include <algorithm>

#include "model/stacks.hpp"

namespace hvtrace::import::perfetto {
namespace {

constexpr size_t kBytesOfInterned = 96;
// More than fit in a record.
constexpr size_t kMostFrames = 1024;

}  // namespace

void Sequence::clear() {
  interned_.clear();
  bytes_ = 0;
  valid = true;
  default_clock = default_track = 0;
}

void Sequence::add_interned(std::string_view message) {
  enum EntryField : uint32_t { kId = 1, kText = 2 };
  constexpr Table kKept[] = {Table::kCategories, Table::kNames,  Table::kKeys,          Table::kFunctions,
                             Table::kFrames,     Table::kStacks, Table::kKernelSymbols, Table::kStrings};
  for_each_field(message, [&](const MessageField& entry) {
    const Table table{entry.tag};
    if (std::find(std::begin(kKept), std::end(kKept), table) == std::end(kKept)) return;
    // One byte more than a record keeps, so that the cut is noticed.
    const std::string_view kept = table == Table::kFrames || table == Table::kStacks
                                      ? entry.bytes
                                      : field_of(entry.bytes, kText).bytes.substr(0, kMaxStringBytes + 1);
    bytes_ += kBytesOfInterned + kept.size();
    if (bytes_ > most_bytes_) stage_.count_name(bytes_ - std::exchange(most_bytes_, bytes_));
    interned_[{table, field_of(entry.bytes, kId).number}] = kept;
  });
}

void Sequence::set_defaults(std::string_view message) {
  enum DefaultsField : uint32_t {
    kOfTrackEvents = 11,
    kDefaultTrack = 11,
    kSamples = 12,
    kDefaultClock = 58
  };
  enum TimebaseField : uint32_t { kTimebase = 1, kTracepoint = 3, kCounter = 4, kRawEvent = 5 };
  constexpr uint64_t kCpuClock = 1;
  default_clock = field_of(message, kDefaultClock).number;
  default_track = field_of(field_of(message, kOfTrackEvents).bytes, kDefaultTrack).number;
  const std::string_view timebase = field_of(field_of(message, kSamples).bytes, kTimebase).bytes;
  samples_count_time = field_of(timebase, kCounter).number <= kCpuClock &&
                       field_of(timebase, kTracepoint).tag == 0 && field_of(timebase, kRawEvent).tag == 0;
}

const std::string* Sequence::find(Table table, uint64_t id) const {
  const auto found = interned_.find({table, id});
  return found != interned_.end() ? &found->second : nullptr;
}

const std::string& Sequence::at(Table table, uint64_t id) const {
  if (const std::string* text = find(table, id)) return *text;
  throw BadMessage{"the event uses a name that was never defined"};
}

std::string Sequence::stack(uint64_t id) const {
  enum StackField : uint32_t { kFrame = 2, kFunction = 2 };
  std::vector<uint64_t> frames;
  for_each_field(at(Table::kStacks, id), [&](const MessageField& field) {
    if (field.tag == kFrame) for_each_number(field, [&](uint64_t frame) { frames.push_back(frame); });
  });
  std::vector<std::string_view> functions;
  for (size_t i = frames.size() - std::min(frames.size(), kMostFrames); i < frames.size(); ++i) {
    const std::string* name =
        find(Table::kFunctions, field_of(at(Table::kFrames, frames[i]), kFunction).number);
    functions.push_back(name != nullptr && !name->empty() ? std::string_view(*name) : "[unknown]");
  }
  return stack_of(functions);
}

std::string stack_of(const std::vector<std::string_view>& functions) {
  std::string text;
  for (auto function = functions.rbegin(); function != functions.rend() && text.size() <= kMaxStringBytes;
       ++function)
    text.append(text.empty() ? "" : kFrameSeparator).append(*function);
  return text;
}

}  // namespace hvtrace::import::perfetto
