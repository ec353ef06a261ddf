// The layer's own versions of a device's functions.
#pragma once

#include <map>
#include <string_view>

#include "vulkan/driver.hpp"

namespace hvtrace::vulkan {

// By name. One that came from an extension is under its name in the core.
using Hooks = std::map<std::string_view, PFN_vkVoidFunction>;

// The last argument is a lambda with no state.
#define HVT_HOOK(Name, ...) \
  { "vk" #Name, reinterpret_cast<PFN_vkVoidFunction>(static_cast<PFN_vk##Name>(__VA_ARGS__)) }

// Queues, submissions, presents and waits.
const Hooks& queue_hooks();
// Labels, and all that it takes to follow them through command buffers. Only for an instance that has labels.
const Hooks& label_hooks();

}  // namespace hvtrace::vulkan
