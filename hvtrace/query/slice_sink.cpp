#include "query/slice_sink.hpp"

#include <algorithm>

#include "record/markers.hpp"

namespace hvtrace::query {
namespace {

// Past this, the older half of the open spans is given up. It is about 60,000 of them.
constexpr size_t kMaxOpenSpanBytes = size_t{16} << 20;
constexpr size_t kBytesOfOpenSpan = 200;

}  // namespace

SliceSink::SliceSink(std::vector<SliceSpec> slices, Sink& next, size_t hold_bytes)
    : slices_(std::move(slices)),
      out_(next, hold_bytes),
      frames_([this](const SliceFrames::Frame& frame, std::string_view cause) {
        write_missed_end(frame, cause);
      }) {}

void SliceSink::set_recorded(Recorded recorded) {
  recorded_ = std::move(recorded);
  machines_.clear();
  treatments_.resize(1);
}

bool SliceSink::is_own_probe(const Schema& schema) const {
  return std::any_of(slices_.begin(), slices_.end(), [&](const SliceSpec& slice) {
    return !slice.probes.empty() && (SliceEdge::find(slice, EventKind::kBegin, schema) ||
                                     SliceEdge::find(slice, EventKind::kEnd, schema));
  });
}

uint32_t SliceSink::learn(MachineId machine, const Schema& schema) {
  const std::string& where = catalog_.machine(machine).name;
  const std::string name = schema.full_name();
  Treatment treatment;
  treatment.sign = name == kThreadExitEvent   ? Sign::kExit
                   : name == kThreadExecEvent ? Sign::kExec
                   : name == "hvtrace:lost"   ? Sign::kLoss
                   : name == "hvtrace:detach" ? Sign::kDetach
                                              : Sign::kNone;
  bool only_serves = treatment.sign == Sign::kExit || treatment.sign == Sign::kExec;
  bool is_named = false;
  for (const SliceSpec& slice : slices_) {
    for (const EventKind kind : {EventKind::kBegin, EventKind::kEnd}) {
      std::optional<SliceEdge> edge = SliceEdge::find(slice, kind, schema, &where);
      if (!edge) continue;
      const SchemaId id = out_.define(edge->schema());
      (kind == EventKind::kBegin ? treatment.begins : treatment.ends)
          .push_back({&slice, std::move(*edge), id});
      (slice.form == SliceSpec::Form::kEvents ? is_named : only_serves) = true;
    }
  }
  // Slices that share both their events then nest.
  std::reverse(treatment.ends.begin(), treatment.ends.end());
  treatment.stays =
      !is_own_probe(schema) && (is_named || !only_serves || !recorded_ || recorded_(where, schema));
  if (treatment.is_plain()) return kPlain;
  treatments_.push_back(std::move(treatment));
  return static_cast<uint32_t>(treatments_.size() - 1);
}

void SliceSink::write(const SharedBatch& batch) {
  catalog_ = batch->catalog;
  machines_.resize(catalog_.machines().size());
  lane_has_edges_.resize(catalog_.lanes().size());
  out_.begin_batch(batch, [this](const Schema& schema) { return is_own_probe(schema); });
  std::vector<Event> side(batch->side.begin(), batch->side.end());
  sort_by_time(side);
  out_.set_side(true);
  take_all(side);
  out_.set_side(false);
  take_all(batch->events);
  out_.end_batch();
}

void SliceSink::take_all(std::span<const Event> events) {
  for (const Event& event : events) {
    const MachineId machine = catalog_.source_of(event.lane).machine;
    std::vector<uint32_t>& known = machines_[raw(machine)].treatments;
    if (raw(event.schema) >= known.size()) known.resize(catalog_.schemas().size(), kUnknown);
    uint32_t& treatment = known[raw(event.schema)];
    if (treatment == kUnknown) treatment = learn(machine, catalog_.schema(event.schema));
    if (treatment == kPlain) {
      out_.pass(event);
    } else {
      take(event, treatments_[treatment]);
    }
  }
}

// One event may end a slice and begin the next.
void SliceSink::take(const Event& event, const Treatment& treatment) {
  cause_ = &event;
  if (treatment.stays) out_.pass(event);
  bool served = treatment.sign != Sign::kNone || !treatment.begins.empty();
  for (const Edge& edge : treatment.ends)
    served |= edge.slice->has_key() ? end_span(event, edge) : end(event, edge);
  heed(event, treatment.sign);
  for (const Edge& edge : treatment.begins)
    edge.slice->has_key() ? begin_span(event, edge) : begin(event, edge);
  if (!treatment.begins.empty() || !treatment.ends.empty()) lane_has_edges_[raw(event.lane)] = true;
  if (!treatment.stays) out_.drop(event, served);
}

void SliceSink::heed(const Event& event, Sign sign) {
  using Frame = SliceFrames::Frame;
  const SourceInfo& source = catalog_.source_of(event.lane);
  const auto in_source = [&](LaneId lane) { return catalog_.lane(lane).source == source.id; };
  if (sign == Sign::kExit) {
    frames_.give_up(thread_of(event), "thread exited", [](const Frame&) { return true; });
  } else if (sign == Sign::kExec) {
    frames_.give_up(thread_of(event), "exec", [](const Frame& frame) {
      return frame.slice->form == SliceSpec::Form::kUserFunction ||
             frame.slice->form == SliceSpec::Form::kStaticProbes;
    });
  } else if (sign == Sign::kLoss) {
    // With an end and the next begin both lost, two slices would pass for one long one. Threads move between
    // CPUs, so the loss can have hit any of them.
    const LaneKind kind = catalog_.lane(event.lane).spec.kind;
    if (kind != LaneKind::kMarkers && !lane_has_edges_[raw(event.lane)]) return;
    frames_.give_up_all("records were lost", [&](const Frame& frame) {
      return kind == LaneKind::kThread ? frame.lane == event.lane : in_source(frame.lane);
    });
    give_up_spans([&](const OpenSpan& span) { return in_source(span.begin.get().lane); });
  } else if (sign == Sign::kDetach) {
    // The threads of the machine's next boot are others.
    frames_.forget([&](const Frame& frame) {
      return in_source(frame.lane) || (source.role == SourceRole::kCollector &&
                                       catalog_.source_of(frame.lane).machine == source.machine);
    });
  }
}

// The idle threads of all CPUs have the id 0.
SliceFrames::ThreadId SliceSink::thread_of(const Event& event) const {
  if (raw(event.tid) <= 0) return SliceFrames::ThreadId{uint64_t{1} << 63 | raw(event.lane)};
  return SliceFrames::ThreadId{thread_key(catalog_.source_of(event.lane).machine, event.tid)};
}

void SliceSink::begin(const Event& event, const Edge& edge) {
  Event begin = event;
  begin.schema = edge.schema;
  if (raw(begin.tid) <= 0) begin.tid = kNoTid;
  frames_.begin(thread_of(event), {edge.slice, edge.shape.frame_of(event), begin.lane, begin.tid});
  values_.clear();
  edge.shape.append_values(event, catalog_.schema(event.schema), values_);
  out_.add(begin, values_);
}

bool SliceSink::end(const Event& event, const Edge& edge) {
  const std::optional<SliceFrames::Frame> frame =
      frames_.end(thread_of(event), *edge.slice, edge.shape.frame_of(event));
  if (!frame) return false;
  Event end = event;
  end.schema = edge.schema;
  end.tid = frame->tid;
  // Slices nest within a source.
  if (catalog_.lane(frame->lane).source != catalog_.lane(event.lane).source) end.lane = frame->lane;
  values_.clear();
  edge.shape.append_values(event, catalog_.schema(event.schema), values_);
  out_.add(end, values_);
  return true;
}

void SliceSink::write_missed_end(const SliceFrames::Frame& frame, std::string_view cause) {
  Event end = *cause_;
  end.schema = out_.define(missed_end_schema(frame.slice->name));
  end.lane = frame.lane;
  end.tid = frame.tid;
  out_.add(end, std::array{Value(cause)});
}

const std::string& SliceSink::key_of(const Event& event, const Edge& edge) {
  const std::array<uint32_t, 2> scope{
      static_cast<uint32_t>(edge.slice - slices_.data()),
      edge.slice->crosses_machines ? 0 : raw(catalog_.source_of(event.lane).machine)};
  key_.assign(reinterpret_cast<const char*>(scope.data()), sizeof scope);
  edge.shape.append_key(event, catalog_.schema(event.schema), key_);
  return key_;
}

// A key that begins again has missed its end, and gives no span.
void SliceSink::begin_span(const Event& event, const Edge& edge) {
  if (span_bytes_ > kMaxOpenSpanBytes) {
    const uint64_t newer = spans_begun_ - spans_.size() / 2;
    give_up_spans([&](const OpenSpan& span) { return span.number < newer; });
  }
  values_.clear();
  edge.shape.append_values(event, catalog_.schema(event.schema), values_);
  words_.clear();
  append_payload(words_, values_);
  Event begin = event;
  begin.schema = edge.schema;
  begin.payload = words_.data();
  begin.payload_words = static_cast<uint16_t>(words_.size());

  OpenSpan& span = spans_[key_of(event, edge)];
  out_.give_up(span.place);
  span_bytes_ -= span.bytes;
  span = {{}, out_.reserve(), spans_begun_++, kBytesOfOpenSpan + key_.size() + words_.size() * sizeof(Word)};
  span.begin.assign(begin);
  span_bytes_ += span.bytes;
}

bool SliceSink::end_span(const Event& event, const Edge& edge) {
  const auto found = spans_.find(key_of(event, edge));
  if (found == spans_.end()) return false;
  const Event begin = found->second.begin.get();
  const SpanShape& shape = shape_of_span(begin.schema, edge.schema);
  const Schema& first = out_.schema(begin.schema);
  values_.assign(1, Value(std::max(0ns, event.time - begin.time)));
  for (size_t i = 0; i < first.fields.size(); ++i) values_.push_back(value_of(begin, first, i));
  end_values_.clear();
  edge.shape.append_values(event, catalog_.schema(event.schema), end_values_);
  for (const size_t field : shape.end_fields) values_.push_back(end_values_[field]);
  Event span = begin;
  span.schema = shape.schema;
  span.error = std::max(begin.error, event.error);
  out_.fill(found->second.place, span, values_);
  span_bytes_ -= found->second.bytes;
  spans_.erase(found);
  return true;
}

const SliceSink::SpanShape& SliceSink::shape_of_span(SchemaId begin, SchemaId end) {
  const auto [entry, is_new] = span_shapes_.try_emplace({begin, end});
  SpanShape& shape = entry->second;
  if (!is_new) return shape;
  Schema span = out_.schema(begin);
  span.kind = EventKind::kSpan;
  span.fields.insert(span.fields.begin(), {"dur", FieldType::kDuration});
  const std::vector<Field>& last = out_.schema(end).fields;
  for (size_t i = 0; i < last.size() && span.fields.size() < kMaxFields; ++i) {
    if (span.find(last[i].name)) continue;
    span.fields.push_back(last[i]);
    shape.end_fields.push_back(i);
  }
  shape.schema = out_.define(span);
  return shape;
}

void SliceSink::give_up_spans(const std::function<bool(const OpenSpan&)>& choose) {
  std::erase_if(spans_, [&](const auto& entry) {
    if (!choose(entry.second)) return false;
    out_.give_up(entry.second.place);
    span_bytes_ -= entry.second.bytes;
    return true;
  });
}

void SliceSink::finish() {
  frames_.forget([](const SliceFrames::Frame&) { return true; });
  give_up_spans([](const OpenSpan&) { return true; });
  out_.finish();
}

}  // namespace hvtrace::query
