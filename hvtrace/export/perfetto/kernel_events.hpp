// Kernel records as ftrace bundles, from which Perfetto draws its scheduler and interrupt tracks.
#pragma once

#include <vector>

#include "export/perfetto/packets.hpp"
#include "record/catalog.hpp"

namespace hvtrace::perfetto {

class KernelEvents {
 public:
  KernelEvents(const Catalog& catalog, Packets& packets) : catalog_(catalog), packets_(packets) {}

  // Whether the event belongs here, and not on a track.
  bool takes(const Event& event) const;
  void add(const Event& event);
  // Records were lost on this lane, after those added so far.
  void note_gap(LaneId lane);
  void flush();

 private:
  // Which field of the schema goes into which field of Perfetto's own message for this tracepoint.
  struct Native {
    Tag payload = 0;  // 0 if Perfetto has none.
    std::vector<std::pair<Tag, size_t>> fields;
  };
  struct Bundle {
    ByteBuffer events;
    bool after_gap = false;
    Tid running = kNoTid;  // As of the last switch.
    Nanos last_time{};
  };

  void learn_schemas();
  void bridge_missing_switch(Bundle& bundle, const Event& event);
  void flush(LaneId lane, Bundle& bundle);

  const Catalog& catalog_;
  Packets& packets_;
  std::vector<Native> natives_;  // By schema.
  std::vector<Bundle> bundles_;  // By lane.
};

}  // namespace hvtrace::perfetto
