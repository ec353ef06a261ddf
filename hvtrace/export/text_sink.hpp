// Prints events, one a line.
#pragma once

#include "base/byte_buffer.hpp"
#include "base/output_file.hpp"
#include "record/catalog.hpp"
#include "record/sink.hpp"

namespace hvtrace {

enum class TextFormat : uint8_t { kText, kJsonLines, kCsv };

// Whatever bytes a source gave, the output is valid UTF-8 with no control characters but its own line ends.
class TextSink final : public Consumer {
 public:
  TextSink(OutputFile file, TextFormat format);

  void define(const Definition& definition) override;
  void consume(std::span<const Event> events) override;
  void flush() override;
  void finish() override { flush(); }

 private:
  // The parts of a line that are the same for every record of a schema, or of a lane.
  struct FieldText {
    std::string key;
    FieldType type;
    bool symbolic;
    // If it is: how some recent values read, by a hash of the value.
    std::vector<std::pair<Word, std::string>> recent{};
  };
  struct SchemaText {
    std::string head;
    std::vector<FieldText> fields;
    std::optional<size_t> flow;
  };
  struct LaneText {
    std::string head;
    std::string place;
  };
  struct ThreadText {
    std::optional<Tid> tid;
    SourceId source{};
    std::string text{};
  };
  static constexpr size_t kRecentThreads = 1024;

  void add_schema(const Schema& schema);
  void add_lane(const LaneInfo& lane);
  const std::string& thread_text(const Event& event);
  void append_field(ByteBuffer& out, const Event& event, FieldText& field, size_t index);
  void append_arguments(ByteBuffer& out, const Event& event);
  void append_text(const Event& event);
  void append_json(const Event& event);
  void append_csv(const Event& event);

  OutputFile file_;
  TextFormat format_;
  std::vector<SchemaText> schemas_;
  std::vector<LaneText> lanes_;
  std::vector<ThreadText> threads_{kRecentThreads};  // By the low bits of the id.
  ByteBuffer out_;
  ByteBuffer cell_;
  std::string value_;
};

}  // namespace hvtrace
