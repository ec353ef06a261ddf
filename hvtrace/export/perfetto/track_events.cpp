#include "export/perfetto/track_events.hpp"

#include "record/markers.hpp"

namespace hvtrace::perfetto {
namespace {

enum EventField : Tag {
  kCategoryIid = 3,
  kAnnotation = 4,
  kLegacyEvent = 6,
  kType = 9,
  kNameIid = 10,
  kTrackUuid = 11,
  kCategory = 22,
  kName = 23,
  kCounterValue = 30,
  kDoubleCounterValue = 44,
  kFlowId = 47,
};
enum AnnotationField : Tag {
  kKeyIid = 1,
  kBool = 2,
  kUint = 3,
  kInt = 4,
  kDouble = 5,
  kString = 6,
  kPointer = 7,
  kKey = 10,
  kStringId = 17,
};
enum LegacyField : Tag { kPidOverride = 18, kTidOverride = 19 };
enum InternedField : Tag { kCategories = 1, kNames = 2, kKeys = 3 };

uint64_t iid_of(SchemaId schema) { return uint64_t{raw(schema)} + 1; }
uint64_t iid_of(SchemaId schema, size_t field) { return raw(schema) * kMaxFields + field + 1; }

// `tail` is the next text of the payload.
void add_value(Message& annotation, const Event& event, const Field& field, size_t index, const Word*& tail) {
  if (has_tail(field.type)) {
    add_text(annotation, kString, field.type, tail, event.payload[index]);
    tail += words_for(event.payload[index]);
  } else if (const auto symbol =
                 field.symbols.empty() ? std::nullopt : field.symbol_for(event.payload[index])) {
    add_text(annotation, kString, *symbol);
  } else if (field.type == FieldType::kFloat) {
    annotation.add_double(kDouble, event.real(index));
  } else {
    const Tag tag = field.type == FieldType::kBool      ? kBool
                    : field.type == FieldType::kUint    ? kUint
                    : field.type == FieldType::kAddress ? kPointer
                                                        : kInt;
    annotation.add_integer(tag, event.payload[index]);
  }
}

void add_argument(Message& message, std::string_view key, std::string_view text) {
  Message annotation(message, kAnnotation);
  annotation.add_bytes(kKey, key);
  add_text(annotation, kString, text);
}

void add_argument(Message& message, std::string_view key, int64_t number) {
  Message annotation(message, kAnnotation);
  annotation.add_bytes(kKey, key);
  annotation.add_integer(kInt, number);
}

void add_bound(Message& message, const Event& event, std::string_view key) {
  if (event.error != 0ns) add_argument(message, key, event.error.count());
}

}  // namespace

template <class Fill>
[[gnu::flatten, gnu::noinline]] void TrackEvents::emit(Track track, Type type, Nanos time, Fill fill) {
  packets_.add(track.machine, [&](Message& body) {
    body.add_integer(packet::kTimestamp, packets_.timestamp_of(time));
    Message message(body, packet::kTrackEvent);
    message.add_integer(kType, raw(type));
    if (track.tid == kNoTid) {
      message.add_integer(kTrackUuid, raw(track.uuid));
    } else {
      Message thread(message, kLegacyEvent);
      thread.add_integer(kPidOverride, raw(track.pid));
      thread.add_integer(kTidOverride, raw(track.tid));
    }
    fill(message);
  });
}

void TrackEvents::add_bare_end(Track track, Nanos time) {
  emit(track, Type::kEnd, time, [](Message&) {});
}

inline void TrackEvents::intern(MachineId machine, SchemaId schema) {
  const bool known = raw(machine) < interned_.size() && raw(schema) < interned_[raw(machine)].size() &&
                     interned_[raw(machine)][raw(schema)];
  if (!known) intern_anew(machine, schema);
}

void TrackEvents::intern_anew(MachineId machine, SchemaId schema) {
  interned_.resize(catalog_.machines().size());
  std::vector<bool>& interned = interned_[raw(machine)];
  const Schema& shape = catalog_.schema(schema);
  packets_.intern(machine, [&](Message& tables) {
    add_interned(tables, kCategories, iid_of(schema), shape.category);
    add_interned(tables, kNames, iid_of(schema), shape.name);
    for (size_t i = 0; i < shape.fields.size(); ++i)
      add_interned(tables, kKeys, iid_of(schema, i), shape.fields[i].name);
  });
  interned.resize(catalog_.schemas().size());
  interned[raw(schema)] = true;
}

void TrackEvents::annotate(Message& message, const Event& event) const {
  const Schema& schema = catalog_.schema(event.schema);
  const Word* tail = event.payload + schema.fields.size();
  for (size_t i = 0; const Field& field : schema.fields) {
    if (field.type == FieldType::kFlow) {
      if (event.payload[i] != 0) message.add_fixed64(kFlowId, event.payload[i]);
    } else if (field.type != FieldType::kDuration) {
      Message annotation(message, kAnnotation);
      annotation.add_integer(kKeyIid, iid_of(event.schema, i));
      add_value(annotation, event, field, i, tail);
    }
    ++i;
  }
  add_bound(message, event, schema.kind == EventKind::kEnd ? "end_error_ns" : "error_ns");
  if (!is_marker(schema)) return;
  const SourceInfo& source = catalog_.source_of(event.lane);
  const LaneSpec& lane = catalog_.lane(event.lane).spec;
  add_argument(message, "source", source.name);
  if (source.pid > Pid{0}) add_argument(message, "pid", raw(source.pid));
  if (lane.kind == LaneKind::kCpu) add_argument(message, "cpu", lane.cpu);
}

// A mirror has a category and a name of its own, so that counting by either finds each record once.
void TrackEvents::add_named(Track track, Type type, const Event& event, bool mirror) {
  intern(track.machine, event.schema);
  emit(track, type, event.time, [&](Message& message) {
    if (mirror) {
      message.add_bytes(kCategory, "hvtrace.mirror");
      add_text(message, kName, catalog_.schema(event.schema).name + " (guest)");
    } else {
      message.add_integer(kCategoryIid, iid_of(event.schema));
      message.add_integer(kNameIid, iid_of(event.schema));
    }
    annotate(message, event);
  });
}

void TrackEvents::add_on(Track track, const Event& event, bool mirror) {
  if (catalog_.schema(event.schema).kind != EventKind::kSpan)
    return add_named(track, Type::kInstant, event, mirror);
  const Track row = tracks_.row_for(track, event.time, event.time + event.duration());
  add_named(row, Type::kBegin, event, mirror);
  add_bare_end(row, event.time + event.duration());
}

void TrackEvents::add_begin(Track track, const Event& event, bool mirrored) {
  const StackId stack{raw(track.uuid)};
  const size_t depth = slices_.depth_of(stack);
  slices_.begin(stack, event.schema) = {mirrored};
  add_named(tracks_.row_at(track, depth), Type::kBegin, event, false);
  if (mirrored) add_named(tracks_.row_at(tracks_.mirror(event), depth), Type::kBegin, event, true);
}

// Perfetto pairs by nesting alone, so each slice that this end cuts off gets an end of its own first.
void TrackEvents::add_end(const Event& event) {
  const Track track = tracks_.own(event);
  const StackId stack{raw(track.uuid)};
  const auto ended = slices_.end(stack, event.schema);
  intern(track.machine, event.schema);
  if (!ended.was_open) return;
  const size_t depth = slices_.depth_of(stack);
  const auto end_mirror = [&](const OpenSlice& slice, size_t at) {
    if (slice.mirrored) add_bare_end(tracks_.row_at(tracks_.mirror(event), at), event.time);
  };
  for (size_t inner = ended.cut_off.size(); inner > 0; --inner) {
    add_bare_end(tracks_.row_at(track, depth + inner), event.time);
    end_mirror(ended.cut_off[inner - 1].note, depth + inner);
  }
  emit(tracks_.row_at(track, depth), Type::kEnd, event.time,
       [&](Message& message) { annotate(message, event); });
  if (ended.slice != nullptr) end_mirror(ended.slice->note, depth);
}

void TrackEvents::add_counters(const Event& event) {
  const Schema& schema = catalog_.schema(event.schema);
  for (size_t i = 0; i < schema.fields.size(); ++i) {
    const FieldType type = schema.fields[i].type;
    if (type > FieldType::kBool) continue;
    emit(tracks_.counter(event, i), Type::kCounter, event.time, [&](Message& message) {
      if (type == FieldType::kFloat) {
        message.add_double(kDoubleCounterValue, event.real(i));
      } else if (type == FieldType::kUint && event.integer(i) < 0) {
        message.add_double(kDoubleCounterValue, static_cast<double>(event.payload[i]));
      } else {
        message.add_integer(kCounterValue, event.integer(i));
      }
      add_bound(message, event, "error_ns");
    });
  }
}

void TrackEvents::begin_derived(Track track, const char* category, std::string_view name, Nanos start,
                                Arguments arguments) {
  emit(track, Type::kBegin, start, [&](Message& message) {
    message.add_bytes(kCategory, category);
    add_text(message, kName, name);
    for (const auto& [key, text] : arguments) add_argument(message, key, text);
  });
}

void TrackEvents::add_derived(Track track, const char* category, std::string_view name, Nanos start,
                              Nanos end, Arguments arguments) {
  begin_derived(track, category, name, start, arguments);
  add_bare_end(track, end);
}

void TrackEvents::add_stack(Track track, const Event& event, uint64_t stack) {
  emit(track, Type::kInstant, event.time, [&](Message& message) {
    message.add_bytes(kCategory, "hvtrace.stack");
    add_text(message, kName, catalog_.schema(event.schema).name);
    Message annotation(message, kAnnotation);
    annotation.add_bytes(kKey, "stack");
    annotation.add_integer(kStringId, stack);
  });
}

void TrackEvents::add(const Event& event, const EventRole& role) {
  if (role.kind == EventKind::kCounter) return add_counters(event);
  if (role.kind == EventKind::kEnd) return add_end(event);
  const Track track =
      role.marker ? tracks_.markers(catalog_.source_of(event.lane).machine) : tracks_.own(event);
  const bool mirrored = track.machine != kHostMachine && role.flow_of(event) != 0;
  if (role.kind == EventKind::kBegin) return add_begin(track, event, mirrored);
  add_on(track, event, false);
  if (mirrored) add_on(tracks_.mirror(event), event, true);
}

}  // namespace hvtrace::perfetto
