#include "file/trim_sink.hpp"

#include <algorithm>
#include <bit>

#include "base/overloaded.hpp"
#include "record/status_sum.hpp"

namespace hvtrace {
namespace {

// So few ended programs keep their own sources, whether or not they have records.
constexpr ptrdiff_t kFewEndedPrograms = 16;

// Such as `next_pid`.
uint64_t thread_fields_of(const Schema& schema) {
  uint64_t mask = 0;
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    const Field& field = schema.fields[i];
    const bool is_id =
        field.name.ends_with("pid") || field.name.ends_with("tid") || field.name.ends_with("tgid");
    if (is_id && (field.type == FieldType::kInt || field.type == FieldType::kUint)) mask |= uint64_t{1} << i;
  }
  return mask;
}

}  // namespace

void TrimSink::begin(const Catalog& earlier, const TraceInfo& trace) {
  begun_ = true;
  catalog_ = earlier;
  recent_threads_.fill(UINT64_MAX);
  out_.define(trace);
  for (const MachineInfo& machine : earlier.machines()) out_.define(machine);
  for (uint32_t id = 0; const Schema& schema : earlier.schemas()) define(SchemaInfo{SchemaId{id++}, schema});
  for (const VcpuInfo& vcpu : earlier.vcpus()) define(vcpu);

  const auto has_ended = [&](const SourceInfo& source) {
    return source.pid != kNoPid && earlier.status(source.id).ending != Ending::kRunning;
  };
  const bool many =
      std::count_if(earlier.sources().begin(), earlier.sources().end(), has_ended) > kFewEndedPrograms;
  sources_.resize(earlier.sources().size());
  for (const SourceInfo& source : earlier.sources()) {
    if (!many || !has_ended(source)) sources_[raw(source.id)].id = add_source(source);
  }
  for (const LaneInfo& lane : earlier.lanes()) note(lane);
}

SourceId TrimSink::add_source(SourceInfo info) {
  info.id = SourceId{static_cast<uint32_t>(out_.catalog().sources().size())};
  out_.define(info);
  need_thread(info.machine, Tid{raw(info.pid)});
  return info.id;
}

void TrimSink::note(const LaneInfo& lane) {
  lanes_.push_back({std::nullopt, catalog_.source(lane.source).machine});
  Source& source = sources_[raw(lane.source)];
  if (!source.first_lane) source.first_lane = lane.id;
  if (source.id) introduce(lane.id);
}

void TrimSink::introduce(SourceId id) {
  Source& source = sources_[raw(id)];
  SourceStatus status = catalog_.status(id);
  status.source = source.id.emplace(add_source(catalog_.source(id)));
  out_.define(status);
  sums_changed_ = true;
  if (source.first_lane) introduce(*source.first_lane);
}

void TrimSink::introduce(LaneId id) {
  const LaneInfo& lane = catalog_.lane(id);
  const std::optional<SourceId>& source = sources_[raw(lane.source)].id;
  if (!source) introduce(lane.source);
  std::optional<LaneId>& own = lanes_[raw(id)].id;
  if (own) return;
  own = LaneId{static_cast<uint32_t>(out_.catalog().lanes().size())};
  renumbered_ |= own != id;
  out_.define(LaneInfo{*own, *source, lane.spec});
}

// A name that comes later is passed on as it comes, so one look-up of a thread is enough.
void TrimSink::need_thread(MachineId machine, Tid tid) {
  const uint64_t key = thread_key(machine, tid);
  uint64_t& recent = recent_threads_[(key + (key >> 32) * 331) % recent_threads_.size()];
  if (recent == key) [[likely]]
    return;
  recent = key;
  introduce(machine, tid);
}

// With its process, which goes by its first thread's name, and that one's ancestors.
void TrimSink::introduce(MachineId machine, Tid tid) {
  const auto is_missing = [&](Tid one) {
    return out_.catalog().thread(machine, one) == nullptr && catalog_.thread(machine, one) != nullptr;
  };
  while (is_missing(tid)) {
    const ThreadName& thread = *catalog_.thread(machine, tid);
    out_.define(ThreadInfo{machine, thread});
    tid = Tid{raw(is_missing(Tid{raw(thread.pid)}) ? thread.pid : thread.parent)};
  }
}

void TrimSink::define(const Definition& definition) {
  const auto pass_if_defined = [this](auto state) {
    const std::optional<SourceId> own = sources_[raw(state.source)].id;
    if (!own) return false;
    state.source = *own;
    out_.define(state);
    return true;
  };
  std::visit(Overloaded{
                 [&](const SourceInfo& source) {
                   sources_.push_back({add_source(source), std::nullopt});
                 },
                 [&](const LaneInfo& lane) { note(lane); },
                 [&](const SchemaInfo& added) {
                   thread_fields_.push_back(thread_fields_of(added.schema));
                   out_.define(added);
                 },
                 [&](const ThreadInfo& info) {
                   out_.define(info);
                   if (info.thread.withdrawn()) return;
                   if (raw(info.thread.pid) != raw(info.thread.tid))
                     need_thread(info.machine, Tid{raw(info.thread.pid)});
                   need_thread(info.machine, Tid{raw(info.thread.parent)});
                 },
                 [&](const SourceStatus& status) { sums_changed_ |= !pass_if_defined(status); },
                 [&](const ClockKnot& knot) { pass_if_defined(knot); },
                 [&](const VcpuInfo& vcpu) {
                   out_.define(vcpu);
                   need_thread(vcpu.host, vcpu.thread);
                 },
                 [&](const auto& other) { out_.define(other); },
             },
             definition);
}

std::span<const Event> TrimSink::translate(std::span<const Event> events) {
  for (const Event& event : events) {
    const Lane& lane = lanes_[raw(event.lane)];
    if (!lane.id) [[unlikely]]
      introduce(event.lane);
    need_thread(lane.machine, event.tid);
    for (uint64_t mask = thread_fields_[raw(event.schema)]; mask != 0; mask &= mask - 1)
      need_thread(lane.machine, Tid{static_cast<int32_t>(event.payload[std::countr_zero(mask)])});
  }
  if (!renumbered_) return events;
  translated_.assign(events.begin(), events.end());
  for (Event& event : translated_) event.lane = *lanes_[raw(event.lane)].id;
  return translated_;
}

void TrimSink::write(const SharedBatch& batch) {
  if (!begun_) return next_.write(batch);
  catalog_ = batch->catalog;
  for (const Definition& definition : batch->definitions) define(definition);
  out_.write_side(translate(batch->side));
  out_.forward(batch, translate(batch->events), batch->horizon);
}

void TrimSink::send_sums() {
  if (!std::exchange(sums_changed_, false)) return;
  std::map<MachineId, SourceStatus> sums;
  for (const auto& [machine, id] : sums_) sums[machine] = {};
  for (const SourceInfo& source : catalog_.sources()) {
    if (!sources_[raw(source.id)].id) add_status(sums[source.machine], catalog_.status(source.id));
  }
  for (auto& [machine, sum] : sums) {
    if (!sums_.contains(machine)) {
      sums_[machine] = add_source({{}, machine, "earlier programs"});
      out_.define(LaneInfo{LaneId{static_cast<uint32_t>(out_.catalog().lanes().size())},
                           sums_[machine],
                           {LaneKind::kMarkers}});
    }
    sum.source = sums_[machine];
    sum.ending = sum.ending >= Ending::kVanished ? Ending::kVanished : Ending::kStopped;
    out_.define(sum);
  }
}

void TrimSink::flush() {
  send_sums();
  out_.flush();
}

void TrimSink::finish() {
  send_sums();
  out_.finish();
}

}  // namespace hvtrace
