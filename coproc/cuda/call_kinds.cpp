#include "cuda/call_kinds.hpp"

#include <algorithm>
#include <string_view>

namespace hvtrace::cuda {
namespace {

// Without "cuda" or "cu" in front.
constexpr std::string_view kTrivialCalls[] = {"CtxGet",
                                              "CtxPopCurrent",
                                              "CtxPushCurrent",
                                              "CtxSetCurrent",
                                              "DeviceGet",
                                              "DevicePrimaryCtxGetState",
                                              "DriverGetVersion",
                                              "FuncGet",
                                              "GetDevice",
                                              "GetDriverEntryPoint",
                                              "GetError",
                                              "GetExportTable",
                                              "GetLastError",
                                              "GetProcAddress",
                                              "KernelGet",
                                              "Occupancy",
                                              "PeekAtLastError",
                                              "PointerGet",
                                              "PopCallConfiguration",
                                              "PushCallConfiguration",
                                              "RuntimeGetVersion",
                                              "SetDevice",
                                              "StreamGet",
                                              "StreamIsCapturing",
                                              "ThreadExchangeStreamCaptureMode"};

CallKind::Role role_of(std::string_view name) {
  using Role = CallKind::Role;
  name.remove_prefix(std::min(name.find_first_not_of('_'), name.size()));
  name.remove_prefix(name.starts_with("cuda") ? 4 : name.starts_with("cu") ? 2 : 0);
  if (std::ranges::any_of(kTrivialCalls, [&](std::string_view start) { return name.starts_with(start); }))
    return Role::kTrivial;
  if (name.starts_with("Launch"))
    return name.starts_with("LaunchHostFunc") ? Role::kPlain : Role::kLaunchesKernel;
  if (name.starts_with("Memcpy"))
    return name.ends_with("Async") ? Role::kGivesOtherWork : Role::kCopiesAndWaits;
  if (name.starts_with("Memset") || name == "GraphLaunch") return Role::kGivesOtherWork;
  if (name == "StreamSynchronize") return Role::kWaitsForStream;
  if (name == "DeviceSynchronize" || name == "CtxSynchronize" || name == "ThreadSynchronize")
    return Role::kWaitsForContext;
  if (name.starts_with("StreamBeginCapture")) return Role::kBeginsCapture;
  return name == "StreamEndCapture" ? Role::kEndsCapture : Role::kPlain;
}

}  // namespace

CallKind CallKind::of(std::string_view full_name) {
  const std::string_view name = full_name.substr(0, full_name.find('_', full_name.find_first_not_of('_')));
  return {std::string(name), role_of(name), full_name.find("_pts") != std::string_view::npos,
          full_name.starts_with("cuCtxSynchronize_v")};
}

}  // namespace hvtrace::cuda
