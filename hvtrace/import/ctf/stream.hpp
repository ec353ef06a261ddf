// Turns the messages of one data stream into records.
#pragma once

#include "import/ctf/lttng_kernel.hpp"
#include "import/places.hpp"

namespace hvtrace::import::ctf {

// The pieces of a damaged stream go through one importer, in order.
class StreamImporter {
 public:
  explicit StreamImporter(Stage& stage) : stage_(stage) {}

  void add(const bt_message* message);
  // An unknown number of events is missing before the next.
  void note_damage() { after_damage_ = started_; }

 private:
  void begin(const bt_stream* stream);
  Int128 reading_of(const bt_clock_snapshot* snapshot) const;
  void lose(const bt_clock_snapshot* snapshot, uint64_t count, const std::string& cause);
  bool take_place(std::string_view name, const bt_field* field, Place& place) const;
  void start_draft(std::string_view name, const bt_field* context, const bt_field* payload, Place& place);
  void add_event(const bt_event* event, Stamp reading);

  Stage& stage_;
  const bt_stream_class* class_ = nullptr;
  bool has_clock_ = false;
  bool ours_ = false;
  std::optional<LttngKernel> lttng_;
  std::string machine_;
  std::string source_;
  std::optional<uint32_t> cpu_;
  Unwrapper unwrapper_{stage_};
  WriterClock clock_{stage_};
  bool started_ = false;
  bool after_damage_ = false;
  Draft draft_;
};

}  // namespace hvtrace::import::ctf
