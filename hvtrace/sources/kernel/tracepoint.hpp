// Turns one tracepoint's binary entries into record fields.
#pragma once

#include <vector>

#include "record/record.hpp"
#include "record/schema.hpp"

struct tep_event;

namespace hvtrace {

class Tracepoint {
 public:
  // A field as the kernel's filters know it.
  struct KernelField {
    std::string name;  // Empty if they do not.
    uint32_t bytes;    // 0 if its length varies.
  };

  // From the text of its "format" file. Throws Error if that cannot be parsed.
  Tracepoint(const std::string& subsystem, std::string_view format);
  explicit Tracepoint(const tep_event& event) { plan(event); }

  // The number at the start of its entries.
  uint16_t type() const { return type_; }
  const Schema& schema() const { return schema_; }
  const KernelField& kernel_field(size_t field) const { return kernel_fields_[field]; }

  // The thread that was running. `entry` has at least the common fields.
  static Tid tid_of(std::string_view entry);
  static uint16_t type_of(std::string_view entry);
  // Of its context: 0 for a thread, then softirq, interrupt and NMI.
  static size_t depth_of(std::string_view entry);
  static constexpr size_t kCommonBytes = 8;
  static constexpr size_t kDepths = 4;
  // In an entry of ftrace:kernel_stack, whose format hides that their number varies.
  static std::vector<uint64_t> addresses_of(std::string_view entry);

  // Replaces `values`, whose strings point into `entry`. False if the entry is too short for its fields.
  bool decode(std::string_view entry, std::vector<Value>& values) const;

 private:
  enum class Storage : uint8_t {
    kUnsigned,
    kSigned,
    kInline,    // An array in place; one of size 0 takes the rest of the entry.
    kLocated,   // 16 bits of offset in the entry, and 16 of length.
    kRelative,  // The same, with the offset counted from the end of this field.
  };
  struct Slot {
    uint32_t offset;
    uint32_t size;
    Storage storage;
    bool text;  // It ends at its first NUL.
  };

  void plan(const tep_event& event);

  uint16_t type_ = 0;
  Schema schema_;
  std::vector<Slot> slots_;
  std::vector<KernelField> kernel_fields_;
};

}  // namespace hvtrace
