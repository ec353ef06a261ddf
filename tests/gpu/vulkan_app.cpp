// Vulkan programs that know nothing of hvtrace: vulkan-app SCENARIO [ARGUMENT].
#include <sys/prctl.h>

#include <csignal>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <thread>

#include "check/vulkan_context.hpp"

namespace hvtrace::check {
namespace {

using namespace std::chrono_literals;

struct Features {
  Features() {
    core_1_1.multiview = VK_TRUE;
    timelines.timelineSemaphore = VK_TRUE;
    core_1_3.synchronization2 = core_1_3.dynamicRendering = VK_TRUE;
  }

  VkPhysicalDeviceVulkan11Features core_1_1{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES};
  VkPhysicalDeviceTimelineSemaphoreFeatures timelines{
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_TIMELINE_SEMAPHORE_FEATURES, &core_1_1};
  VkPhysicalDeviceVulkan13Features core_1_3{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES,
                                            &timelines};
};

struct App {
  App() {
    const VkFenceCreateInfo info{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
    REQUIRE(vkCreateFence(device.handle, &info, nullptr, &fence));
  }
  ~App() { vkDestroyFence(device.handle, fence, nullptr); }

  template <class Function>
  Function find(const char* name) const {
    return reinterpret_cast<Function>(vkGetInstanceProcAddr(instance.handle, name));
  }
  void begin(VkCommandBuffer commands, const char* name) const {
    const VkDebugUtilsLabelEXT label = label_named(name);
    instance.begin_label(commands, &label);
  }
  void work(VkCommandBuffer commands, const char* name, int fills = 1) const {
    begin(commands, name);
    device.fill(commands, fills);
    instance.end_label(commands);
  }
  VkCommandBuffer labelled(const char* name, int fills = 1) const {
    return device.recorded(queue, [&](VkCommandBuffer commands) { work(commands, name, fills); });
  }
  VkCommandBuffer secondary(const char* name, VkCommandBufferUsageFlags usage) const {
    VkCommandBuffer commands = device.allocate(queue, VK_COMMAND_BUFFER_LEVEL_SECONDARY);
    const VkCommandBufferInheritanceInfo inherits{VK_STRUCTURE_TYPE_COMMAND_BUFFER_INHERITANCE_INFO};
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr, usage,
                                        &inherits};
    REQUIRE(vkBeginCommandBuffer(commands, &info));
    work(commands, name);
    REQUIRE(vkEndCommandBuffer(commands));
    return commands;
  }
  void wait() const {
    REQUIRE(vkWaitForFences(device.handle, 1, &fence, VK_TRUE, UINT64_MAX));
    REQUIRE(vkResetFences(device.handle, 1, &fence));
  }
  void run(const std::vector<VkCommandBuffer>& buffers) const {
    submit(queue.handle, buffers, fence);
    wait();
  }

  Features features;
  VulkanInstance instance{VK_API_VERSION_1_3};
  VulkanDevice device{instance.devices().front(), 1 << 18, &features.core_1_3};
  const VulkanDevice::Queue& queue = device.queues.front();
  VkFence fence = VK_NULL_HANDLE;
};

// So many submissions, 2 ms apart, each of which it waits for.
void steady(const App& app, int count) {
  VkCommandBuffer commands = app.labelled("work");
  for (int i = 0; i < count; ++i, std::this_thread::sleep_for(2ms)) app.run({commands});
}

void labels(const App& app, int /*unused*/) {
  // It is recorded anew each time, and executes a secondary buffer.
  VkCommandBuffer frame = app.device.allocate(app.queue);
  VkCommandBuffer inner = app.secondary("secondary", 0);
  for (int i = 0; i < 3; ++i) {
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    REQUIRE(vkBeginCommandBuffer(frame, &info));
    app.begin(frame, "frame");
    app.work(frame, "shadows");
    vkCmdExecuteCommands(frame, 1, &inner);
    const VkDebugUtilsLabelEXT note = label_named("note");
    app.find<PFN_vkCmdInsertDebugUtilsLabelEXT>("vkCmdInsertDebugUtilsLabelEXT")(frame, &note);
    app.instance.end_label(frame);
    REQUIRE(vkEndCommandBuffer(frame));
    app.run({frame});
  }

  // Pending five times at once, twice in one batch.
  VkCommandBuffer reused = app.labelled("reused");
  for (int i = 0; i < 3; ++i) submit(app.queue.handle, {reused});
  app.run({reused, reused});

  // With two views, and with more labels than a block has queries.
  app.run({app.device.recorded(app.queue, [&](VkCommandBuffer commands) {
    const VkRenderingInfo pass{VK_STRUCTURE_TYPE_RENDERING_INFO, nullptr, 0, {{}, {16, 16}}, 1, 0b11};
    vkCmdBeginRendering(commands, &pass);
    for (int i = 0; i < 20; ++i) {
      app.begin(commands, "draw");
      app.instance.end_label(commands);
    }
    vkCmdEndRendering(commands);
  })});

  // These two cannot be timed.
  VkCommandBuffer twice = app.secondary("twice", VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  app.run({app.device.recorded(app.queue, [&](VkCommandBuffer commands) {
    vkCmdExecuteCommands(commands, 1, &twice);
    vkCmdExecuteCommands(commands, 1, &twice);
  })});

  // A label of the queue's, around one that goes from a submission to the next.
  const VkDebugUtilsLabelEXT scene = label_named("scene");
  app.find<PFN_vkQueueBeginDebugUtilsLabelEXT>("vkQueueBeginDebugUtilsLabelEXT")(app.queue.handle, &scene);
  app.run({app.device.recorded(app.queue, [&](VkCommandBuffer commands) { app.begin(commands, "across"); })});
  app.run(
      {app.device.recorded(app.queue, [&](VkCommandBuffer commands) { app.instance.end_label(commands); })});
  app.find<PFN_vkQueueEndDebugUtilsLabelEXT>("vkQueueEndDebugUtilsLabelEXT")(app.queue.handle);
}

struct Timeline {
  explicit Timeline(VkDevice owner) : device(owner) {
    const VkSemaphoreTypeCreateInfo type{VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO, nullptr,
                                         VK_SEMAPHORE_TYPE_TIMELINE};
    const VkSemaphoreCreateInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
    REQUIRE(vkCreateSemaphore(device, &info, nullptr, &handle));
  }
  ~Timeline() { vkDestroySemaphore(device, handle, nullptr); }

  VkSemaphoreSubmitInfo at(uint64_t value) const {
    return {VK_STRUCTURE_TYPE_SEMAPHORE_SUBMIT_INFO, nullptr, handle, value,
            VK_PIPELINE_STAGE_2_ALL_COMMANDS_BIT};
  }
  void signal(uint64_t value) const {
    const VkSemaphoreSignalInfo info{VK_STRUCTURE_TYPE_SEMAPHORE_SIGNAL_INFO, nullptr, handle, value};
    REQUIRE(vkSignalSemaphore(device, &info));
  }

  VkDevice device;
  VkSemaphore handle = VK_NULL_HANDLE;
};

// One call with a batch that only waits, and two with work; one with a batch that only signals; one with no
// batch; and one to a device group.
void batches(const App& app, int /*unused*/) {
  const Timeline timeline(app.device.handle);
  const VkSemaphoreSubmitInfo first = timeline.at(1);
  const VkSemaphoreSubmitInfo second = timeline.at(2);
  const VkCommandBufferSubmitInfo work{VK_STRUCTURE_TYPE_COMMAND_BUFFER_SUBMIT_INFO, nullptr,
                                       app.labelled("work")};
  constexpr VkStructureType kType = VK_STRUCTURE_TYPE_SUBMIT_INFO_2;
  const VkSubmitInfo2 three[] = {{kType, nullptr, 0, 1, &first},
                                 {kType, nullptr, 0, 0, nullptr, 1, &work},
                                 {kType, nullptr, 0, 0, nullptr, 1, &work}};
  REQUIRE(vkQueueSubmit2(app.queue.handle, 3, three, VK_NULL_HANDLE));
  const VkSubmitInfo2 signals{kType, nullptr, 0, 0, nullptr, 0, nullptr, 1, &second};
  REQUIRE(vkQueueSubmit2(app.queue.handle, 1, &signals, VK_NULL_HANDLE));
  std::this_thread::sleep_for(50ms);
  timeline.signal(1);
  const VkSemaphoreWaitInfo wait{
      VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO, nullptr, 0, 1, &timeline.handle, &second.value};
  REQUIRE(vkWaitSemaphores(app.device.handle, &wait, UINT64_MAX));
  REQUIRE(vkQueueSubmit(app.queue.handle, 0, nullptr, app.fence));
  app.wait();

  const uint32_t mask = 1;
  const VkDeviceGroupSubmitInfo group{
      VK_STRUCTURE_TYPE_DEVICE_GROUP_SUBMIT_INFO, nullptr, 0, nullptr, 1, &mask};
  const VkSubmitInfo grouped{
      VK_STRUCTURE_TYPE_SUBMIT_INFO, &group, 0, nullptr, nullptr, 1, &work.commandBuffer};
  REQUIRE(vkQueueSubmit(app.queue.handle, 1, &grouped, app.fence));
  app.wait();
}

// So many submissions pile up behind one that waits for the host. With a negative number, it dies meanwhile.
void blocked(const App& app, int count) {
  const Timeline timeline(app.device.handle);
  const VkSemaphoreSubmitInfo gate = timeline.at(1);
  const VkSubmitInfo2 waits{VK_STRUCTURE_TYPE_SUBMIT_INFO_2, nullptr, 0, 1, &gate};
  REQUIRE(vkQueueSubmit2(app.queue.handle, 1, &waits, VK_NULL_HANDLE));
  VkCommandBuffer commands = app.device.recorded(app.queue, [](VkCommandBuffer) {});
  for (int i = 1; i < std::abs(count); ++i) submit(app.queue.handle, {commands});
  ::prctl(PR_SET_DUMPABLE, 0);
  if (count < 0) std::raise(SIGKILL);
  // Longer than --max-delay.
  std::this_thread::sleep_for(2500ms);
  timeline.signal(1);
  REQUIRE(vkQueueWaitIdle(app.queue.handle));
  app.run({commands});
}

// Each has a label of a new name.
void flood(const App& app, int count) {
  VkCommandBuffer commands = app.device.allocate(app.queue);
  for (int i = 1; i <= count; ++i) {
    const VkCommandBufferBeginInfo info{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    REQUIRE(vkBeginCommandBuffer(commands, &info));
    app.work(commands, ("frame " + std::to_string(i)).c_str(), 0);
    REQUIRE(vkEndCommandBuffer(commands));
    app.run({commands});
  }
}

// Before three of its waits, another thread has put long work into the queue.
void ahead(const App& app, int /*unused*/) {
  VkCommandBuffer preview = app.labelled("preview");
  VkCommandBuffer bake = app.labelled("bake", 2000);
  for (int i = 0; i < 60; ++i) {
    if (i % 20 == 10) std::jthread([&] { submit(app.queue.handle, {bake}); });
    app.run({preview});
  }
}

// Before three of its submissions, it sleeps.
void dawdle(const App& app, int /*unused*/) {
  VkCommandBuffer commands = app.labelled("work");
  for (int i = 0; i < 60; ++i) {
    if (i % 20 == 10) std::this_thread::sleep_for(400ms);
    app.run({commands});
  }
}

// A thread for each queue of each device.
void queues(int count) {
  const VulkanInstance instance(VK_API_VERSION_1_1);
  std::list<VulkanDevice> devices;
  std::vector<std::jthread> threads;
  for (VkPhysicalDevice physical : instance.devices()) {
    const VulkanDevice& device = devices.emplace_back(physical, 4096);
    for (const VulkanDevice::Queue& queue : device.queues) {
      VkCommandBuffer commands = device.recorded(queue, [&](VkCommandBuffer own) { device.fill(own, 1); });
      threads.emplace_back([&queue, commands, count] {
        for (int i = 0; i < count; ++i) {
          submit(queue.handle, {commands});
          if (i % 10 == 9) REQUIRE(vkQueueWaitIdle(queue.handle));
        }
      });
    }
  }
}

}  // namespace
}  // namespace hvtrace::check

int main(int argc, char** argv) {
  using namespace hvtrace::check;
  const std::map<std::string, void (*)(const App&, int)> scenarios{
      {"steady", steady}, {"labels", labels}, {"batches", batches}, {"blocked", blocked},
      {"flood", flood},   {"ahead", ahead},   {"dawdle", dawdle}};
  const std::string name = argv[1];
  const int argument = argc > 2 ? std::stoi(argv[2]) : 0;
  if (name == "queues") {
    queues(argument);
  } else if (name == "again") {
    // The loader unloads its layers with each instance. The last is left to the exit.
    for (int i = 1; i < argument; ++i) steady(App(), 5);
    steady(*new App, 5);
  } else {
    scenarios.at(name)(App(), argument);
  }
}
