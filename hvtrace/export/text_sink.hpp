// Prints events, one a line.
#pragma once

#include "base/output_file.hpp"
#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace {

enum class TextFormat : uint8_t { kText, kJsonLines, kCsv };

// Whatever bytes a source gave, the output is valid UTF-8 with no control characters but its own line ends.
class TextSink final : public Sink {
 public:
  TextSink(OutputFile file, TextFormat format);

  void define(const Definition& definition) override;
  void write(std::span<const Event> events) override;
  // Prints them as they come, flagged as late or deferred.
  void write_side(std::span<const Event> events) override { write(events); }
  void flush() override;
  void finish() override { flush(); }

 private:
  // The parts of a line that are the same for every record of a schema, or of a lane.
  struct SchemaText {
    std::string head;
    std::vector<std::string> keys;
    std::optional<size_t> flow;
  };
  struct LaneText {
    std::string head;
    std::string place;
    MachineId machine{};
    // Of the last thread on this lane.
    std::optional<Tid> tid{};
    std::string thread{};
  };

  void add_schema(const Schema& schema);
  void add_lane(const LaneInfo& lane);
  const std::string& thread_text(const Event& event);
  void append_arguments(std::string& out, const Event& event) const;
  void append_text(const Event& event);
  void append_json(const Event& event);
  void append_csv(const Event& event);

  OutputFile file_;
  TextFormat format_;
  Catalog catalog_;
  std::vector<SchemaText> schemas_;
  std::vector<LaneText> lanes_;
  std::string out_;
  std::string cell_;
};

}  // namespace hvtrace
