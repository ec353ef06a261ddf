// The host's side of an agent that passes its kernel's pages on. The agent is untrusted.
#pragma once

#include <memory>

#include "sources/kernel/entry_layout.hpp"

namespace hvtrace {

// It keeps the layouts of one source, since an agent has one kernel source at a time.
class PageDecoder {
 public:
  // An agent sends up to 60 KiB at a time, or one page if that is larger. At worst an entry of
  // 12 bytes becomes a record of 66 words, so one message gives under 6 MiB of records.
  static constexpr size_t kMaxPagesBytes = size_t{128} << 10;
  // All of Linux's tracepoints together take about a third of this.
  static constexpr size_t kMaxLayoutBytes = size_t{1} << 20;

  // Notes a Layout, and replaces Pages with the Records that they stand for. Leaves other reports alone.
  // An entry that cannot be decoded is counted but absent, which the engine books as malformed. Throws
  // ProtocolError.
  void translate(wire::Report& report);

 private:
  struct Type {
    EntryLayout layout;
    LocalSchemaId schema;
    bool recorded;

    size_t weight() const { return sizeof(Type) + layout.slots().size() * sizeof(wire::Slot); }
  };

  void define(const wire::Layout& layout);
  wire::Records decode(const wire::Pages& pages) const;

  LocalSourceId source_{};
  std::vector<std::unique_ptr<Type>> types_;  // By the kernel's number.
  size_t weight_ = 0;
};

}  // namespace hvtrace
