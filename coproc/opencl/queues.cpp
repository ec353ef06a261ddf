#include "opencl/queues.hpp"

#include <algorithm>
#include <unordered_map>

namespace hvtrace::opencl {
namespace {

using Properties = std::vector<cl_queue_properties>;

// An entry outlives its queue's last release, because events still answer for the queue. It is replaced when
// the driver gives the address out again.
struct Entry {
  Queue queue;
  cl_context context = nullptr;
  size_t references = 1;  // The program's.
  bool profiling_forced = false;
  std::optional<Properties> asked;  // As given to clCreateCommandQueueWithProperties.
};

// Never destroyed: threads may enqueue while the process exits. Neither mutex is held around the other.
struct Table {
  std::mutex queues_mutex;
  std::unordered_map<cl_command_queue, Entry> queues;
  std::mutex devices_mutex;
  std::map<cl_device_id, Device*> devices;
};

Table& table() {
  static auto* const all = new Table;
  return *all;
}

Device& device_of(cl_device_id id) {
  const std::lock_guard lock(table().devices_mutex);
  Device*& device = table().devices[id];
  if (device == nullptr) device = new Device(id);
  return *device;
}

// Runs `action` on the queue's entry, if it has one, under the lock.
template <class Action>
void with_entry(cl_command_queue queue, Action action) {
  const std::lock_guard lock(table().queues_mutex);
  if (const auto found = table().queues.find(queue); found != table().queues.end()) action(found->second);
}

// `create(profiling)` asks the driver for a queue with the program's properties, plus profiling if told to.
template <class Create>
cl_command_queue create_traced(cl_context context, cl_device_id id, cl_command_queue_properties bits,
                               std::optional<Properties> asked, Create create) {
  // Commands on a device's own queue never pass through here.
  cl_command_queue queue = (bits & CL_QUEUE_ON_DEVICE) == 0 ? create(true) : nullptr;
  if (queue == nullptr) {
    queue = create(false);
    const std::lock_guard lock(table().queues_mutex);
    table().queues.erase(queue);
    return queue;
  }
  Device& device = device_of(id);
  device.add_queue(context);
  Entry entry{.queue = {&device, device.open_lane(), (bits & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE) == 0},
              .context = context,
              .profiling_forced = (bits & CL_QUEUE_PROFILING_ENABLE) == 0,
              .asked = std::move(asked)};
  const std::lock_guard lock(table().queues_mutex);
  table().queues[queue] = std::move(entry);
  return queue;
}

cl_command_queue create_queue(cl_context context, cl_device_id id, cl_command_queue_properties bits,
                              cl_int* error) {
  return create_traced(context, id, bits, std::nullopt, [&](bool profiling) {
    return driver->clCreateCommandQueue(context, id, bits | (profiling ? CL_QUEUE_PROFILING_ENABLE : 0),
                                        error);
  });
}

cl_int retain_queue(cl_command_queue queue) {
  with_entry(queue, [](Entry& entry) { entry.references += entry.references > 0 ? 1 : 0; });
  return driver->clRetainCommandQueue(queue);
}

cl_int release_queue(cl_command_queue queue) {
  Device* device = nullptr;
  cl_context context = nullptr;
  with_entry(queue, [&](Entry& entry) {
    if (entry.references == 0 || --entry.references > 0) return;
    entry.queue.lane.reset();
    device = entry.queue.device;
    context = entry.context;
  });
  const cl_int status = driver->clReleaseCommandQueue(queue);
  if (device != nullptr) device->remove_queue(context);
  return status;
}

bool profiling_forced(cl_command_queue queue) {
  bool forced = false;
  with_entry(queue, [&](const Entry& entry) { forced = entry.profiling_forced; });
  return forced;
}

cl_int get_queue_info(cl_command_queue queue, cl_command_queue_info what, size_t size, void* value,
                      size_t* size_out) {
  std::optional<Properties> asked;
  if (what == CL_QUEUE_PROPERTIES_ARRAY) with_entry(queue, [&](const Entry& entry) { asked = entry.asked; });
  if (asked && driver->clGetCommandQueueInfo(queue, what, 0, nullptr, nullptr) == CL_SUCCESS) {
    const size_t bytes = asked->size() * sizeof(cl_queue_properties);
    if (value != nullptr && size < bytes) return CL_INVALID_VALUE;
    if (value != nullptr) std::copy(asked->begin(), asked->end(), static_cast<cl_queue_properties*>(value));
    if (size_out != nullptr) *size_out = bytes;
    return CL_SUCCESS;
  }
  const cl_int status = driver->clGetCommandQueueInfo(queue, what, size, value, size_out);
  if (status == CL_SUCCESS && what == CL_QUEUE_PROPERTIES && value != nullptr && profiling_forced(queue)) {
    *static_cast<cl_command_queue_properties*>(value) &=
        ~cl_command_queue_properties{CL_QUEUE_PROFILING_ENABLE};
  }
  return status;
}

cl_command_queue queue_of(cl_event event) {
  return info<cl_command_queue>(driver->clGetEventInfo, event, CL_EVENT_COMMAND_QUEUE);
}

cl_int get_profiling_info(cl_event event, cl_profiling_info what, size_t size, void* value,
                          size_t* size_out) {
  if (profiling_forced(queue_of(event))) return CL_PROFILING_INFO_NOT_AVAILABLE;
  return driver->clGetEventProfilingInfo(event, what, size, value, size_out);
}

cl_int get_event_info(cl_event event, cl_event_info what, size_t size, void* value, size_t* size_out) {
  const cl_int status = driver->clGetEventInfo(event, what, size, value, size_out);
  if (status != CL_SUCCESS || what != CL_EVENT_REFERENCE_COUNT || value == nullptr) return status;
  Device* device = nullptr;
  with_entry(queue_of(event), [&](const Entry& entry) { device = entry.queue.device; });
  if (device != nullptr) *static_cast<cl_uint*>(value) = device->references_to(event);
  return status;
}

}  // namespace

std::optional<Queue> find_recording_queue(cl_command_queue queue) {
  std::optional<Queue> found;
  with_entry(queue, [&](const Entry& entry) {
    if (entry.queue.lane && entry.queue.device->recording()) found = entry.queue;
  });
  return found;
}

cl_command_queue create_queue_with_properties(CreateQueue create, cl_context context, cl_device_id id,
                                              const cl_queue_properties* given, cl_int* error) {
  Properties asked;
  Properties changed;
  cl_command_queue_properties bits = 0;
  for (const cl_queue_properties* pair = given; pair != nullptr && pair[0] != 0; pair += 2) {
    asked.insert(asked.end(), pair, pair + 2);
    if (pair[0] == CL_QUEUE_PROPERTIES) {
      bits = pair[1];
    } else {
      changed.insert(changed.end(), pair, pair + 2);
    }
  }
  if (given != nullptr) asked.push_back(0);
  changed.insert(changed.end(), {CL_QUEUE_PROPERTIES, bits | CL_QUEUE_PROFILING_ENABLE, 0});
  return create_traced(context, id, bits, asked, [&](bool profiling) {
    return create(context, id, profiling ? changed.data() : given, error);
  });
}

void hook_queues(cl_icd_dispatch& layer) {
  layer.clCreateCommandQueue = create_queue;
  layer.clCreateCommandQueueWithProperties = [](auto... arguments) {
    return create_queue_with_properties(driver->clCreateCommandQueueWithProperties, arguments...);
  };
  layer.clRetainCommandQueue = retain_queue;
  layer.clReleaseCommandQueue = release_queue;
  layer.clGetCommandQueueInfo = get_queue_info;
  layer.clGetEventProfilingInfo = get_profiling_info;
  layer.clGetEventInfo = get_event_info;
}

}  // namespace hvtrace::opencl
