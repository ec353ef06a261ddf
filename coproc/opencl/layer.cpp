// The entry points of the cl_loader_layers extension.
#include <cstring>
#include <string_view>

#include "opencl/calls.hpp"
#include "opencl/extensions.hpp"
#include "opencl/queues.hpp"

namespace hvtrace::opencl {
namespace {

constexpr cl_uint kEntries = sizeof(cl_icd_dispatch) / sizeof(void*);

cl_int initialize(cl_uint entries, const cl_icd_dispatch* below, cl_uint* entries_out,
                  const cl_icd_dispatch** layer_out) {
  if (below == nullptr || entries_out == nullptr || layer_out == nullptr || driver != nullptr)
    return CL_INVALID_VALUE;
  // An older loader has a shorter table, and never calls what lies beyond it.
  static cl_icd_dispatch copy_of_below;
  static cl_icd_dispatch layer;
  *entries_out = std::min(entries, kEntries);
  std::memcpy(&copy_of_below, below, *entries_out * sizeof(void*));
  driver = &copy_of_below;
  layer = copy_of_below;
  hook_queues(layer);
  hook_calls(layer);
  hook_extensions(layer);
  *layer_out = &layer;
  return CL_SUCCESS;
}

}  // namespace
}  // namespace hvtrace::opencl

using namespace hvtrace::opencl;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

HVT_API cl_int clGetLayerInfo(cl_layer_info what, size_t size, void* value, size_t* size_out) {
  static constexpr cl_layer_api_version kVersion = CL_LAYER_API_VERSION_100;
  static constexpr std::string_view kName = "hvtrace";
  if (what != CL_LAYER_API_VERSION && what != CL_LAYER_NAME) return CL_INVALID_VALUE;
  const size_t bytes = what == CL_LAYER_NAME ? kName.size() + 1 : sizeof kVersion;
  if (value != nullptr && size < bytes) return CL_INVALID_VALUE;
  if (value != nullptr)
    std::memcpy(value, what == CL_LAYER_NAME ? static_cast<const void*>(kName.data()) : &kVersion, bytes);
  if (size_out != nullptr) *size_out = bytes;
  return CL_SUCCESS;
}

HVT_API cl_int clInitLayer(cl_uint entries, const cl_icd_dispatch* below, cl_uint* entries_out,
                           const cl_icd_dispatch** layer_out) {
  return initialize(entries, below, entries_out, layer_out);
}

HVT_API cl_int clInitLayerWithProperties(cl_uint entries, const cl_icd_dispatch* below, cl_uint* entries_out,
                                         const cl_icd_dispatch** layer_out, const void* /*properties*/) {
  return initialize(entries, below, entries_out, layer_out);
}

// At exit a loader may call this after the drivers' own handlers. The devices have been closed before those.
HVT_API cl_int clDeinitLayer() {
  hvtrace::coproc::Source::close_all();
  return CL_SUCCESS;
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
