// One tracepoint of this kernel: its schema, and the layout of its binary entries.
#pragma once

#include <vector>

#include "record/schema.hpp"
#include "sources/kernel/entry_layout.hpp"
#include "sources/kernel/symbols.hpp"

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
  const EntryLayout& layout() const { return layout_; }
  const KernelField& kernel_field(size_t field) const { return kernel_fields_[field]; }
  // The names for KVM's `exit_reason` on that vendor's processors. The schema has this machine's.
  std::vector<Symbol> exit_reasons(KvmVendor vendor) const { return name_exit_reasons(vendor, exit_tables_); }

  // The thread that was running. `entry` has at least the common fields.
  static Tid tid_of(std::string_view entry) { return tid_of_entry(entry); }
  static uint16_t type_of(std::string_view entry) { return type_of_entry(entry); }
  // The context that it was written in: 0 for a thread, 1 for a softirq, 2 for an interrupt, 3 for an NMI.
  static size_t depth_of(std::string_view entry) { return raw(context_of_entry(entry)); }
  static constexpr size_t kCommonBytes = kCommonEntryBytes;
  static constexpr size_t kDepths = 4;

  // Replaces `values`, whose strings point into `entry`. False if the entry is too short for its fields.
  bool decode(std::string_view entry, std::vector<Value>& values) const {
    return layout_.decode(entry, values);
  }

 private:
  void plan(const tep_event& event);

  uint16_t type_ = 0;
  Schema schema_;
  EntryLayout layout_;
  std::vector<KernelField> kernel_fields_;
  SymbolTables exit_tables_;
};

// Reads the entries of ftrace:kernel_stack, whose format hides that the number of addresses varies.
class StackLayout {
 public:
  // Throws Error.
  explicit StackLayout(const Tracepoint& entries);

  uint16_t type() const { return type_; }
  std::vector<uint64_t> addresses_of(std::string_view entry) const;

 private:
  uint16_t type_;
  size_t count_offset_ = 0;
  size_t first_offset_ = 0;
};

}  // namespace hvtrace
