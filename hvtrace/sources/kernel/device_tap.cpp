#include "sources/kernel/device_tap.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {

DeviceTap::DeviceTap(const wire::DeviceSpec& spec, LocalSourceId id, const Reporter& report)
    : spec_(spec),
      pattern_(spec.pattern),
      id_(id),
      report_(report),
      extender_(spec.clock),
      tick_(Nanos{1s} * static_cast<int64_t>(spec.clock.rate.seconds) /
                static_cast<int64_t>(spec.clock.rate.ticks) +
            1ns) {}

LocalSchemaId DeviceTap::add_schema(const Schema& tracepoint) {
  for (size_t id = 0; id < schemas_.size(); ++id) {
    if (schemas_[id].schema == tracepoint) return LocalSchemaId{static_cast<uint16_t>(id)};
  }
  const auto field = tracepoint.find(spec_.field);
  if (!field || tracepoint.fields[*field].type > FieldType::kUint) {
    std::string numbers;
    for (const Field& other : tracepoint.fields)
      numbers += other.type <= FieldType::kUint ? " " + other.name : "";
    throw Error(tracepoint.full_name() + " has no integer field '" + spec_.field +
                "'; give ts= one of:" + numbers);
  }
  schemas_.push_back({tracepoint, *field});
  return LocalSchemaId{static_cast<uint16_t>(schemas_.size() - 1)};
}

void DeviceTap::announce() {
  if (!announced_) {
    report_(wire::SourceAdded{id_, spec_.name, SourceRole::kDevice, kNoPid, spec_.clock});
    report_(wire::LaneAdded{id_, {}, {LaneKind::kQueue, "events"}});
  }
  for (size_t id = announced_.value_or(0); id < schemas_.size(); ++id)
    report_(wire::SchemaAdded{id_, LocalSchemaId{static_cast<uint16_t>(id)}, schemas_[id].schema});
  announced_ = schemas_.size();
}

void DeviceTap::add(LocalSchemaId schema, Nanos reported_at, std::span<const Value> values) {
  ClockSample sample = extender_.extend(
      {.reading = Ticks{values[schemas_[raw(schema)].ticks_field].slot}, .after = reported_at});
  const size_t start = unsorted_.words.size();
  unsorted_.append(sample.reading, {.schema = schema}, values);
  held_.push_back({sample.reading, start, unsorted_.words.size()});
  // A sample counts for readings below its own, so this speaks of the next tick.
  samples_.push_back({.reading = Ticks{raw(sample.reading) + 1}, .after = reported_at + tick_});
}

void DeviceTap::flush(Nanos watermark) {
  // Reports come from all CPUs, and need not be in the device's order.
  std::stable_sort(held_.begin(), held_.end(),
                   [](const Held& a, const Held& b) { return a.ticks < b.ticks; });
  Chunk chunk;
  for (const Held& record : held_) {
    Word* const words = unsorted_.words.data();
    RecordHeader header = RecordHeader::unpack(words[record.start + 1]);
    header.deferred = record.ticks < last_sent_;
    words[record.start + 1] = header.pack();
    last_sent_ = std::max(last_sent_, record.ticks);
    chunk.words.insert(chunk.words.end(), words + record.start, words + record.end);
    ++chunk.count;
    if (chunk.words.size() >= kChunkWords || &record == &held_.back())
      report_(wire::Records{id_, {}, std::exchange(chunk, {})});
  }
  held_.clear();
  unsorted_ = {};

  // Every nth, and always the newest.
  std::sort(samples_.begin(), samples_.end(), [](auto& a, auto& b) { return a.reading > b.reading; });
  const size_t stride = samples_.size() / local::kMaxSamplesPerRound + 1;
  wire::ClockSamples round{id_, {}};
  for (size_t i = 0; i < samples_.size(); i += stride) round.samples.push_back(samples_[i]);
  if (!std::exchange(samples_, {}).empty()) report_(std::move(round));
  report_(wire::SourceWatermark{id_, as_ticks(watermark)});
}

void DeviceTap::finish() {
  flush(0ns);
  report_(wire::SourceEnded{id_, Ending::kStopped});
}

}  // namespace hvtrace
