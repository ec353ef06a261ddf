// CUPTI, which is found and loaded where the program runs.
#pragma once

#include <cupti_activity.h>

#include <optional>
#include <string>
#include <vector>

namespace hvtrace::cuda {

// clang-format off
#define HVT_CUPTI_FUNCTIONS(each) \
  each(Subscribe) each(Unsubscribe) each(EnableCallback) each(GetCallbackName) each(GetResultString) \
  each(GetDeviceId) each(GetContextId) each(GetStreamIdEx) \
  each(ActivityRegisterTimestampCallback) each(ActivityRegisterCallbacks) each(ActivityEnable) \
  each(ActivityDisable) each(ActivityFlushAll) each(ActivityGetNextRecord) each(ActivityGetNumDroppedRecords)
// clang-format on

struct Cupti {
  // Nothing if that is no library, or lacks one of the functions. It is never unloaded.
  static std::optional<Cupti> load(const std::string& path);

  // "error 39, CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED"
  std::string describe(CUptiResult result) const;

#define HVT_MEMBER(Name) decltype(&cupti##Name) Name = nullptr;
  HVT_CUPTI_FUNCTIONS(HVT_MEMBER)
#undef HVT_MEMBER
};

// Where CUPTI may be, the likeliest first. With $HVTRACE_CUPTI, only there.
std::vector<std::string> cupti_candidates();

}  // namespace hvtrace::cuda
