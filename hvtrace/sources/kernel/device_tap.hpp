// Makes a source of a driver's tracepoints that carry a device's own ticks.
#pragma once

#include "clock/tick_extender.hpp"
#include "record/patterns.hpp"
#include "sources/reporter.hpp"

namespace hvtrace {

// The driver reports a device's time after the fact, so the tracepoint's own time is a one-sided clock
// sample.
class DeviceTap {
 public:
  DeviceTap(const wire::DeviceSpec& spec, LocalSourceId id, const Reporter& report);

  const wire::DeviceSpec& spec() const { return spec_; }
  bool wants(const std::string& category, const std::string& name) const {
    return pattern_.matches(category, name);
  }
  // Throws Error if the tracepoint lacks the field.
  LocalSchemaId add_schema(const Schema& tracepoint);

  // Reports the source, and the schemas that are new.
  void announce();
  void add(LocalSchemaId schema, Nanos reported_at, std::span<const Value> values);
  // Sends what has been added. Nothing older than `watermark` is left in the kernel's buffers.
  void flush(Nanos watermark);
  void finish();

 private:
  struct Shape {
    Schema schema;
    size_t ticks_field;
  };
  struct Held {
    Ticks ticks;
    size_t start;
    size_t end;
  };

  wire::DeviceSpec spec_;
  Pattern pattern_;
  LocalSourceId id_;
  const Reporter& report_;
  TickExtender extender_;
  Nanos tick_;
  std::vector<Shape> schemas_;
  std::optional<size_t> announced_;  // How many schemas.
  Chunk unsorted_;
  std::vector<Held> held_;
  std::vector<ClockSample> samples_;
  Ticks last_sent_{};
};

}  // namespace hvtrace
