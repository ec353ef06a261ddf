// Slices, instants, counters and markers as Perfetto track events.
#pragma once

#include "export/perfetto/tracks.hpp"
#include "model/event_roles.hpp"
#include "model/slices.hpp"

namespace hvtrace::perfetto {

class TrackEvents {
 public:
  TrackEvents(const Catalog& catalog, Packets& packets, Tracks& tracks)
      : catalog_(catalog), packets_(packets), tracks_(tracks) {}

  void add(const Event& event, const EventRole& role);

  // Slices that are no records of the trace. Their categories start with kDerivedCategories.
  using Arguments = std::initializer_list<std::pair<std::string_view, std::string_view>>;
  void add_derived(Track track, const char* category, std::string_view name, Nanos start, Nanos end,
                   Arguments arguments = {});
  // For one that has others inside it.
  void begin_derived(Track track, const char* category, std::string_view name, Nanos start,
                     Arguments arguments);
  void add_bare_end(Track track, Nanos time);
  // An instant with a kernel event's interned stack.
  void add_stack(Track track, const Event& event, uint64_t stack);

 private:
  enum class Type : uint8_t { kBegin = 1, kEnd = 2, kInstant = 3, kCounter = 4 };
  struct OpenSlice {
    bool mirrored = false;
  };

  template <class Fill>
  void emit(Track track, Type type, Nanos time, Fill fill);
  void intern(MachineId machine, SchemaId schema);
  void intern_anew(MachineId machine, SchemaId schema);
  void add_named(Track track, Type type, const Event& event, bool mirror);
  void add_on(Track track, const Event& event, bool mirror);
  void add_begin(Track track, const Event& event, bool mirrored);
  void add_end(const Event& event);
  void add_counters(const Event& event);
  void annotate(Message& message, const Event& event) const;

  const Catalog& catalog_;
  Packets& packets_;
  Tracks& tracks_;
  std::vector<std::vector<bool>> interned_;              // By machine, then schema.
  SliceTracker<OpenSlice> slices_{catalog_, kAnyDepth};  // By track.
};

}  // namespace hvtrace::perfetto
