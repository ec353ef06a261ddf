// Where a merged stream goes. Recording and exporting use the same sinks.
#pragma once

#include <span>
#include <vector>

#include "record/definitions.hpp"
#include "record/event.hpp"

namespace hvtrace {

// One thread makes all calls. Arguments are valid during the call only. A sink that fails throws Error.
class Sink {
 public:
  virtual ~Sink() = default;

  // Comes before the first event that needs it.
  virtual void define(const Definition& definition) = 0;
  // In order of time, within a call and from call to call.
  virtual void write(std::span<const Event> events) = 0;
  // Late and deferred records as they arrive, at their true times, in no order.
  virtual void write_side(std::span<const Event> events) = 0;
  // Pushes out what is buffered, so that it outlives a crash.
  virtual void flush() = 0;
  virtual void finish() = 0;
};

class Fanout final : public Sink {
 public:
  void add(Sink& sink) { sinks_.push_back(&sink); }

  void define(const Definition& definition) override {
    for (Sink* sink : sinks_) sink->define(definition);
  }
  void write(std::span<const Event> events) override {
    for (Sink* sink : sinks_) sink->write(events);
  }
  void write_side(std::span<const Event> events) override {
    for (Sink* sink : sinks_) sink->write_side(events);
  }
  void flush() override {
    for (Sink* sink : sinks_) sink->flush();
  }
  void finish() override {
    for (Sink* sink : sinks_) sink->finish();
  }

 private:
  std::vector<Sink*> sinks_;
};

}  // namespace hvtrace
