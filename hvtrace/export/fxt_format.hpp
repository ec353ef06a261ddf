// The numbers of the Fuchsia trace format, for its writer and its reader.
#pragma once

#include <cstdint>
#include <string_view>

namespace hvtrace::fxt {

inline constexpr uint64_t kMagic = 0x0016547846040010;
inline constexpr uint64_t kInlineString = 0x8000;  // In a string reference, with the length.
inline constexpr std::string_view kOwnProvider = "hvtrace";
inline constexpr size_t kMaxWords = 4095;
inline constexpr size_t kMaxArguments = 15;

enum RecordType : uint64_t {
  kMetadata,
  kInitialization,
  kString,
  kThread,
  kEvent,
  kObject = 7,
  kScheduling,
  kLog,
  kLarge = 15,
};
enum MetadataType : uint64_t { kProviderInfo = 1, kProviderSection, kProviderEvent };
enum ObjectType : uint64_t { kProcessObject = 1, kThreadObject };
enum EventType : uint64_t {
  kInstant,
  kCounter,
  kBegin,
  kEnd,
  kComplete,
  kAsyncBegin,
  kAsyncInstant,
  kAsyncEnd,
  kFlowBegin,
  kFlowStep,
  kFlowEnd,
};
enum ArgumentType : uint64_t {
  kNull,
  kInt32,
  kUint32,
  kInt64,
  kUint64,
  kDouble,
  kText,
  kPointer,
  kObjectId,
  kBool,
  kBlob,
};

}  // namespace hvtrace::fxt
