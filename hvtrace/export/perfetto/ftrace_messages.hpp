// The tracepoints for which Perfetto has a message of its own, for the export and the importer.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace hvtrace::perfetto {

struct FtraceMessage {
  enum class Type : char {
    kString = 's',
    kSigned = 'i',
    kUnsigned = 'u',
    kAddress = 'x',
    kSymbol = 'k',    // An address, or the id of an interned name.
    kRepeated = '*',  // Addresses, which a record has as NAME0, NAME1 and so on.
    kUnused = '-',    // Kernels no longer have it.
  };
  struct Field {
    std::string_view name;
    Type type;
  };

  uint32_t tag;
  std::string_view event;  // category:name
  // Perfetto makes tracks of it. The export writes all others as generic events, which keep every field.
  bool is_drawn;
  std::vector<Field> fields;  // In the order of their numbers, from 1.
};

const std::vector<FtraceMessage>& ftrace_messages();

namespace ftrace_tag {
enum : uint32_t {
  kPrint = 3,
  kSwitch = 4,
  kWaking = 20,
  kProcessFree = 240,
  kGeneric = 327,
  kSystemCall = 329,
  kSystemCallEnd = 330,
};
}  // namespace ftrace_tag

// The bits of a tracepoint's common_flags that say where it ran.
inline constexpr uint32_t kInInterrupt = 0x08;
inline constexpr uint32_t kInSoftirq = 0x10;
inline constexpr uint32_t kInNmi = 0x40;

// What marks an export of hvtrace, as the version of its tracing service.
inline constexpr std::string_view kOwnWriter = "hvtrace";
// A field that Perfetto's messages do not have, and so its readers skip. It holds what they have no place
// for: the bound of a bundle or a sample, the category of a generic event, what was added to all times, and
// that a kernel's event is the export's own.
inline constexpr uint32_t kOwnField = 2047;
// In place of its bound, for a sample that only repeats a tracepoint's stack.
inline constexpr int64_t kDerivedSample = -1;
// Categories that start with this are of slices that the export derived. They are no records.
inline constexpr std::string_view kDerivedCategories = "hvtrace.";
inline constexpr std::string_view kInferredSwitch = "hvtrace_inferred_switch";

}  // namespace hvtrace::perfetto
