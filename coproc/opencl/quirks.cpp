#include "opencl/quirks.hpp"

#include <algorithm>
#include <vector>

#include "common/source.hpp"

namespace hvtrace::opencl {
namespace {

constexpr cl_uint kIntel = 0x8086;
// Intel derives QUEUED from a reading that it keeps for up to a second, and is then off by up to 50 µs.
constexpr std::chrono::microseconds kIntelSlack{60};

}  // namespace

Quirks::Quirks(cl_device_id device) {
  const auto platform = info<std::string>(driver->clGetPlatformInfo, platform_of(device), CL_PLATFORM_NAME);
  queries_block = platform == "rusticl";
  transfers_need_flush = platform == "Clover";
  if (info<cl_uint>(driver->clGetDeviceInfo, device, CL_DEVICE_VENDOR_ID) == kIntel &&
      (info<cl_device_type>(driver->clGetDeviceInfo, device, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_GPU) != 0) {
    queued_slack = kIntelSlack;
  }
}

// By the platform's order, so that all processes give a device the same name. A part of a device has the name
// of the whole.
std::string source_name(cl_device_id device) {
  const auto name_of = [](cl_device_id one) {
    return info<std::string>(driver->clGetDeviceInfo, one, CL_DEVICE_NAME);
  };
  while (cl_device_id whole = info<cl_device_id>(driver->clGetDeviceInfo, device, CL_DEVICE_PARENT_DEVICE))
    device = whole;
  cl_uint count = 0;
  cl_platform_id platform = platform_of(device);
  driver->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count);
  std::vector<cl_device_id> all(count);
  if (count > 0) driver->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, all.data(), nullptr);
  const std::string name = name_of(device);
  const auto equals = std::count_if(all.begin(), std::ranges::find(all, device),
                                    [&](cl_device_id other) { return name_of(other) == name; });
  return coproc::distinct_name("OpenCL " + name, static_cast<size_t>(equals));
}

}  // namespace hvtrace::opencl
