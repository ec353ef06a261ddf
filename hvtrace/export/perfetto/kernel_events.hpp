// Kernel records as ftrace bundles, from which Perfetto draws its scheduler and interrupt tracks.
#pragma once

#include <vector>

#include "export/perfetto/packets.hpp"
#include "model/event_roles.hpp"
#include "record/catalog.hpp"

namespace hvtrace::perfetto {

class KernelEvents {
 public:
  KernelEvents(const Catalog& catalog, Packets& packets) : catalog_(catalog), packets_(packets) {}

  // False if the event belongs on a track, and not here.
  bool try_add(const Event& event) {
    if (event.tid == kNoTid) return false;
    const LaneSpec& lane = catalog_.lane(event.lane).spec;
    return lane.kind == LaneKind::kCpu && lane.cpu < kMaxCpus && add_if_instant(event);
  }
  // Records were lost on this lane, after those added so far.
  void note_gap(LaneId lane);
  void flush();

 private:
  static constexpr uint32_t kMaxCpus = 1024;

  struct NativeField {
    Tag tag;
    FieldType type;
    size_t index;           // In the schema.
    uint64_t tails_before;  // A bit for each field whose text lies before this one's.
  };

  // How a schema's records go into Perfetto's own message for the tracepoint.
  struct Native {
    EventRole role;
    size_t field_count;
    Tag payload = 0;  // 0 if Perfetto has none.
    std::vector<NativeField> fields{};
  };

  struct Bundle {
    ByteBuffer events;
    bool after_gap = false;
    Tid running = kNoTid;  // As of the last switch.
    Nanos last_time{};
  };

  bool add_if_instant(const Event& event);
  static void add_native(Bundle& bundle, const Event& event, const Native& native);
  void learn_schemas();
  void bridge_missing_switch(Bundle& bundle, const Event& event);
  void flush(LaneId lane, Bundle& bundle);

  const Catalog& catalog_;
  Packets& packets_;
  std::vector<Native> natives_;  // By schema.
  std::vector<Bundle> bundles_;  // By lane.
};

}  // namespace hvtrace::perfetto
