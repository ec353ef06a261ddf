// Prints events, one a line.
#pragma once

#include <memory>

#include "base/byte_buffer.hpp"
#include "base/output_file.hpp"
#include "record/sink.hpp"

namespace hvtrace {

enum class TextFormat : uint8_t { kText, kJsonLines, kCsv };
// How kText shows times. The wall clock is in UTC, and the trace must have one.
enum class TextTimes : uint8_t { kOfTrace, kOfWallClock };

class TextLines;

// The arguments of events as JSON lines have them.
class JsonArguments {
 public:
  // The catalog follows the stream.
  explicit JsonArguments(const Catalog& catalog);
  ~JsonArguments();

  // An object. Valid until the next call.
  std::string_view of(const Event& event);

 private:
  const Catalog& catalog_;
  std::unique_ptr<TextLines> lines_;
  size_t schemas_ = 0;
};

// Whatever bytes a source gave, the output is valid UTF-8 with no control characters but its own line ends.
// Late and deferred records are printed as they come, and flagged.
class TextSink final : public Consumer {
 public:
  TextSink(OutputFile file, TextFormat format, TextTimes times = TextTimes::kOfTrace);
  ~TextSink() override;

  void flush() override;
  void finish() override { flush(); }

 private:
  void define(const Definition& definition) override;
  void consume(std::span<const Event> events) override;

  OutputFile file_;
  std::unique_ptr<TextLines> lines_;
  ByteBuffer out_;
};

}  // namespace hvtrace
