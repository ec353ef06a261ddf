// CUPTI's numbers for things.
#pragma once

#include <cstdint>

namespace hvtrace::cuda {

enum class DeviceId : uint32_t {};
enum class ContextId : uint32_t {};
enum class StreamId : uint32_t { kAll = UINT32_MAX };
// Each call has the next one, and the work that it leads to has it too.
enum class CallId : uint32_t {};

}  // namespace hvtrace::cuda
