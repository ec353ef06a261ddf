// One source of facts in a trace. It has one lane, on the machine's clock.
#pragma once

#include <bitset>

#include "record/facts.hpp"
#include "record/patterns.hpp"
#include "sources/source.hpp"

namespace hvtrace {

// The source is added with its first record, so a trace with no facts has no sign of it. Nothing is reported
// outside flush() and end().
class FactWriter {
 public:
  // Facts that `filter` does not pass are not produced. It and `context` must outlive the writer.
  FactWriter(SourceContext& context, const EventFilter& filter, std::string name)
      : context_(context), filter_(filter), name_(std::move(name)) {}

  bool wants(Fact fact) const;
  // A time before the last record's becomes that one's. One that is behind the watermark is deferred.
  void write(Fact fact, Nanos time, std::initializer_list<Value> values);
  // Until its first record, the collector's watermark `promised` stands for it.
  void flush(Nanos watermark, Nanos promised);
  // A later record begins a new source.
  void end();

 private:
  void send();

  SourceContext& context_;
  const EventFilter& filter_;
  std::string name_;
  std::optional<LocalSourceId> id_;
  std::bitset<8> used_;  // Both by Fact.
  std::bitset<8> defined_;
  Chunk chunk_;
  Nanos last_time_{};
  Nanos watermark_{};
};

}  // namespace hvtrace
