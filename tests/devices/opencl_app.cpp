// OpenCL programs that know nothing of hvtrace: opencl-app SCENARIO [ARGUMENT]. Handles are left to the exit.
#include <CL/cl_ext.h>
#include <CL/cl_layer.h>
#include <dlfcn.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr const char* kPlainSource = "kernel void good() {}";
constexpr const char* kSource = R"(
kernel void good() {}
kernel void count(global int* numbers) { atomic_inc(numbers); }
)";

// The wait list and the event, for calls that have no use for them.
#define NO_EVENTS 0, nullptr, nullptr
#define CHECK(call) check(call, #call)

void check(cl_int status, const char* call) {
  if (status == CL_SUCCESS) return;
  std::fprintf(stderr, "%s gave %d\n", call, status);
  std::exit(1);
}

struct App {
  explicit App(const char* source) {
    cl_uint count = 0;
    CHECK(clGetPlatformIDs(1, &platform, nullptr));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices.data(), &count));
    devices.resize(std::min(count, 2U));
    context = clCreateContext(nullptr, static_cast<cl_uint>(devices.size()), devices.data(), nullptr, nullptr,
                              nullptr);
    program = clCreateProgramWithSource(context, 1, &source, nullptr, nullptr);
    CHECK(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
  }

  cl_command_queue queue(cl_command_queue_properties bits = 0, size_t device = 0) const {
    return clCreateCommandQueue(context, devices.at(device), bits, nullptr);
  }
  cl_kernel kernel(const char* name) const { return clCreateKernel(program, name, nullptr); }
  cl_mem buffer(size_t bytes) const {
    return clCreateBuffer(context, CL_MEM_READ_WRITE, bytes, nullptr, nullptr);
  }

  cl_platform_id platform = nullptr;
  std::vector<cl_device_id> devices{2};
  cl_context context = nullptr;
  cl_program program = nullptr;
};

void launch(cl_command_queue queue, cl_kernel kernel, size_t size, cl_event* event = nullptr,
            cl_event after = nullptr) {
  CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, nullptr, &size, nullptr, after != nullptr ? 1 : 0,
                               after != nullptr ? &after : nullptr, event));
}

// Each call moves a number of bytes that no other does.
void every_call(const App& app) {
  cl_command_queue queue = app.queue();
  cl_mem a = app.buffer(4096);
  cl_mem b = app.buffer(4096);
  std::vector<char> host(4096);
  using Box = std::array<size_t, 3>;
  const Box origin{};
  const size_t* zero = origin.data();
  const std::array<cl_uint, 4> pattern{};
  CHECK(clEnqueueWriteBuffer(queue, a, CL_TRUE, 8, 100, host.data(), NO_EVENTS));
  CHECK(clEnqueueReadBuffer(queue, a, CL_FALSE, 8, 101, host.data(), NO_EVENTS));
  CHECK(clEnqueueCopyBuffer(queue, a, b, 8, 16, 102, NO_EVENTS));
  CHECK(clEnqueueFillBuffer(queue, a, pattern.data(), 1, 8, 103, NO_EVENTS));
  void* mapped = clEnqueueMapBuffer(queue, a, CL_TRUE, CL_MAP_READ, 8, 104, NO_EVENTS, nullptr);
  CHECK(clEnqueueUnmapMemObject(queue, a, mapped, NO_EVENTS));
  CHECK(clEnqueueWriteBufferRect(queue, a, CL_TRUE, zero, zero, Box{5, 7, 3}.data(), 0, 0, 0, 0, host.data(),
                                 NO_EVENTS));
  CHECK(clEnqueueReadBufferRect(queue, a, CL_TRUE, zero, zero, Box{53, 2, 1}.data(), 0, 0, 0, 0, host.data(),
                                NO_EVENTS));
  CHECK(clEnqueueCopyBufferRect(queue, a, b, zero, zero, Box{107, 1, 1}.data(), 0, 0, 0, 0, NO_EVENTS));
  CHECK(clEnqueueMigrateMemObjects(queue, 1, &a, 0, NO_EVENTS));

  const cl_image_format format{CL_RGBA, CL_UNSIGNED_INT8};
  const cl_image_desc shape{CL_MEM_OBJECT_IMAGE2D, 16, 16};
  cl_mem image = clCreateImage(app.context, CL_MEM_READ_WRITE, &format, &shape, nullptr, nullptr);
  cl_mem other = clCreateImage(app.context, CL_MEM_READ_WRITE, &format, &shape, nullptr, nullptr);
  size_t pitch = 0;
  CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, zero, Box{1, 2, 1}.data(), 0, 0, host.data(), NO_EVENTS));
  CHECK(clEnqueueReadImage(queue, image, CL_TRUE, zero, Box{2, 2, 1}.data(), 0, 0, host.data(), NO_EVENTS));
  CHECK(clEnqueueFillImage(queue, image, pattern.data(), zero, Box{3, 2, 1}.data(), NO_EVENTS));
  CHECK(clEnqueueCopyImage(queue, image, other, zero, zero, Box{4, 2, 1}.data(), NO_EVENTS));
  CHECK(clEnqueueCopyImageToBuffer(queue, image, a, zero, Box{5, 2, 1}.data(), 0, NO_EVENTS));
  CHECK(clEnqueueCopyBufferToImage(queue, a, image, 0, zero, Box{6, 2, 1}.data(), NO_EVENTS));
  clEnqueueMapImage(queue, image, CL_TRUE, CL_MAP_READ, zero, Box{7, 2, 1}.data(), &pitch, nullptr, NO_EVENTS,
                    nullptr);

  void* shared = clSVMAlloc(app.context, CL_MEM_READ_WRITE, 4096, 0);
  const void* constant = shared;
  CHECK(clEnqueueSVMMemFill(queue, shared, pattern.data(), 1, 108, NO_EVENTS));
  CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, host.data(), shared, 109, NO_EVENTS));
  CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, shared, 110, NO_EVENTS));
  CHECK(clEnqueueSVMUnmap(queue, shared, NO_EVENTS));
  CHECK(clEnqueueSVMMigrateMem(queue, 1, &constant, nullptr, 0, NO_EVENTS));
  CHECK(clEnqueueSVMFree(queue, 1, &shared, nullptr, nullptr, NO_EVENTS));

  cl_kernel count = app.kernel("count");
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a handle is a pointer.
  CHECK(clSetKernelArg(count, 0, sizeof(cl_mem), &a));
  CHECK(clEnqueueNDRangeKernel(queue, count, 2, nullptr, Box{8, 6}.data(), Box{4, 2}.data(), NO_EVENTS));
  CHECK(clEnqueueTask(queue, app.kernel("good"), NO_EVENTS));
  CHECK(clEnqueueNativeKernel(
      queue, [](void*) {}, host.data(), 1, 0, nullptr, nullptr, NO_EVENTS));
  cl_event marker = nullptr;
  CHECK(clEnqueueMarkerWithWaitList(queue, NO_EVENTS));
  CHECK(clEnqueueBarrierWithWaitList(queue, NO_EVENTS));
  CHECK(clEnqueueBarrier(queue));
  CHECK(clEnqueueMarker(queue, &marker));
  CHECK(clFlush(queue));
  CHECK(clWaitForEvents(1, &marker));
  CHECK(clFinish(queue));
}

void report_queue(const App& app, cl_command_queue queue) {
  cl_command_queue_properties bits = 0;
  std::array<cl_queue_properties, 8> list{};
  size_t bytes = 0;
  CHECK(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof bits, &bits, nullptr));
  const cl_int listed =
      clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof list, list.data(), &bytes);
  cl_event event = nullptr;
  cl_ulong time = 0;
  CHECK(clEnqueueMarker(queue, &event));
  CHECK(clFinish(queue));
  std::printf("bits %ju, list %d %zu %ju %ju, profile %d", uintmax_t{bits}, listed, bytes, uintmax_t{list[0]},
              uintmax_t{list[1]},
              clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, nullptr));
  // Calls that must fail, and leave the event alone.
  cl_event before = event;
  const cl_int status = clEnqueueReadBufferRect(queue, app.buffer(8), CL_TRUE, nullptr, nullptr, nullptr, 0,
                                                0, 0, 0, &time, 0, nullptr, &event);
  std::printf(", errors %d %d %d\n", status, event == before, clEnqueueMarker(queue, nullptr));
}

// Prints all that a program could notice.
void introspect(const App& app) {
  report_queue(app, clCreateCommandQueueWithProperties(app.context, app.devices[0], nullptr, nullptr));
  for (const cl_command_queue_properties bits : {0U, 1U, 2U, 3U}) {
    const std::array<cl_queue_properties, 3> list{CL_QUEUE_PROPERTIES, bits, 0};
    report_queue(app, app.queue(bits));
    report_queue(app, clCreateCommandQueueWithProperties(app.context, app.devices[0], list.data(), nullptr));
  }
  cl_int error = 0;
  clCreateCommandQueue(app.context, app.devices[0], 1 << 20, &error);
  std::printf("invalid %d\n", error);
}

// On each device, two threads share a queue and two have their own.
void threads(const App& app) {
  std::vector<std::jthread> running;
  for (size_t device = 0; device < app.devices.size(); ++device) {
    cl_command_queue shared = app.queue(0, device);
    for (cl_command_queue queue :
         {shared, shared, app.queue(0, device), app.queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, device)}) {
      running.emplace_back([&app, queue] {
        cl_kernel kernel = app.kernel("good");
        for (int i = 0; i < 1000; ++i) launch(queue, kernel, 1);
        CHECK(clFinish(queue));
      });
    }
  }
}

// Ends with no exit handlers, after 100 kernels have finished and while 3 more wait.
void end_abruptly(const App& app, const std::string& how) {
  ::prctl(PR_SET_DUMPABLE, 0);
  cl_command_queue queue = app.queue();
  cl_kernel kernel = app.kernel("good");
  for (int i = 0; i < 100; ++i) {
    launch(queue, kernel, 1);
    if (i % 10 == 9) CHECK(clFinish(queue));
  }
  // It fails, so it has no span to lose.
  if (clEnqueueNDRangeKernel(queue, kernel, 0, nullptr, nullptr, nullptr, NO_EVENTS) == CL_SUCCESS)
    std::exit(1);
  cl_event never = clCreateUserEvent(app.context, nullptr);
  for (int i = 0; i < 3; ++i) launch(queue, kernel, 1, nullptr, never);
  if (how == "_exit") ::_exit(0);
  if (how == "abort") std::abort();
  if (how == "kill") std::raise(SIGKILL);
  // A fourth, which crashes on the driver's thread.
  cl_command_queue other = app.queue();
  int argument = 0;
  CHECK(clEnqueueNativeKernel(
      other, [](void*) { std::abort(); }, &argument, sizeof argument, 0, nullptr, nullptr, NO_EVENTS));
  clFinish(other);
}

// What any driver can do.
void basics(const App& app) {
  cl_command_queue queue = app.queue();
  cl_mem buffer = app.buffer(sizeof(int));
  const int written = 1280;
  int read = 0;
  CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, sizeof written, &written, NO_EVENTS));
  for (int i = 0; i < 20; ++i) {
    launch(queue, app.kernel("good"), 64);
    CHECK(clFinish(queue));
  }
  CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof read, &read, NO_EVENTS));
  std::printf("read %d\n", read);
}

#define EXTENSION(name) \
  reinterpret_cast<decltype(&name)>(clGetExtensionFunctionAddressForPlatform(app.platform, #name))

void command_buffer(const App& app) {
  cl_command_queue queue = app.queue();
  cl_command_buffer_khr buffer = EXTENSION(clCreateCommandBufferKHR)(1, &queue, nullptr, nullptr);
  const size_t size = 1;
  CHECK(EXTENSION(clCommandNDRangeKernelKHR)(buffer, nullptr, nullptr, app.kernel("good"), 1, nullptr, &size,
                                             nullptr, 0, nullptr, nullptr, nullptr));
  CHECK(EXTENSION(clFinalizeCommandBufferKHR)(buffer));
  // With the queue that it was made for, and with one that is named.
  for (const cl_uint queues : {0U, 1U}) {
    CHECK(EXTENSION(clEnqueueCommandBufferKHR)(queues, queues > 0 ? &queue : nullptr, buffer, NO_EVENTS));
    CHECK(clFinish(queue));
    // PoCL takes a buffer for pending until a moment after that.
    std::this_thread::sleep_for(100ms);
  }
}

// The rest are for the faulty driver.

void shared_memory(const App& app) {
  cl_command_queue queue = app.queue();
  std::array<char, 7> copy{};
  CHECK(EXTENSION(clEnqueueMemcpyINTEL)(queue, CL_FALSE, copy.data(), "copied", copy.size(), NO_EVENTS));
  CHECK(clFinish(queue));
  std::printf("%s, absent %d\n", copy.data(), EXTENSION(clEnqueueMemFillINTEL) == nullptr);
}

void markers(const App& app) {
  cl_command_queue queue = app.queue();
  for (const auto pause : {0us, 300us, 20'000us}) {
    cl_event marker = nullptr;
    launch(queue, app.kernel("good"), 1000);
    CHECK(clFinish(queue));
    std::this_thread::sleep_for(pause);
    CHECK(clEnqueueMarker(queue, &marker));
    CHECK(clFinish(queue));
  }
}

// Twice, enqueues enough for the layer to collect while a kernel runs for longer than the test's --max-delay.
void enqueue_beside_long(const App& app) {
  cl_command_queue slow = app.queue();
  cl_command_queue quick = app.queue();
  cl_kernel kernel = app.kernel("good");
  // The layer finds a blocking driver out by the first, unless the program is held up for as long again.
  for (const size_t microseconds : {600'000U, 2'500'000U}) {
    launch(slow, app.kernel("long"), microseconds);
    for (int i = 0; i < 2000; ++i) launch(quick, kernel, 0);
    CHECK(clFinish(slow));
  }
}

// An exit handler that was registered before the driver's, and so runs after them.
void deinit_layer() {
  void* layer = ::dlopen(std::getenv("OPENCL_LAYERS"), RTLD_NOW | RTLD_NOLOAD);
  std::printf("deinit %d\n", reinterpret_cast<cl_int (*)()>(::dlsym(layer, "clDeinitLayer"))());
}

void late_deinit(const App& app) {
  launch(app.queue(), app.kernel("good"), 0);
  std::this_thread::sleep_for(1ms);
}

void good_and_bad(const App& app) {
  const std::array queues{app.queue(0, 0), app.queue(0, 1)};
  for (size_t i = 0; i < 100; ++i) {
    launch(queues[i % 2], app.kernel(i % 10 == 4 ? "bad" : "good"), 3000);
    CHECK(clFinish(queues[i % 2]));
  }
}

void long_kernel(const App& app, size_t microseconds) {
  cl_command_queue queue = app.queue();
  launch(queue, app.kernel("long"), microseconds);
  launch(queue, app.kernel("behind"), 1000);
  CHECK(clFinish(queue));
}

// Each starts before the last has ended, and ends after it, so none nests in another.
void overlapping(const App& app) {
  cl_command_queue queue = app.queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
  for (size_t i = 0; i < 30; ++i) {
    launch(queue, app.kernel("good"), i % 10 == 0 ? 400'000 : 20'000);
    std::this_thread::sleep_for(2ms);
  }
  std::this_thread::sleep_for(450ms);
}

void flood(const App& app) {
  cl_command_queue queue = app.queue();
  cl_kernel kernel = app.kernel("good");
  for (int i = 0; i < 1'000'000; ++i) launch(queue, kernel, 0);
  CHECK(clFinish(queue));
}

void leave_pending(const App& app) {
  cl_command_queue stuck = app.queue();
  cl_command_queue free = app.queue();
  cl_event never = clCreateUserEvent(app.context, nullptr);
  for (int i = 0; i < 3; ++i) launch(stuck, app.kernel("stuck"), 0, nullptr, i == 0 ? never : nullptr);
  // Longer than the test's --max-delay.
  std::this_thread::sleep_for(2500ms);
  launch(free, app.kernel("doomed"), 0);
  launch(free, app.kernel("good"), 0);
  CHECK(clEnqueueWaitForEvents(free, 1, &never));
  std::this_thread::sleep_for(1ms);
}

// Each callback holds the driver's lock across a flush, and enqueues enough for the layer to collect.
void callbacks(const App& app) {
  static cl_command_queue queue = app.queue();
  static cl_kernel kernel = app.kernel("good");
  static std::atomic<int> done = 0;
  for (const auto& [name, length] : {std::pair{"inline", 0}, {"threaded", 30'000}, {"doomed", 30'000}}) {
    cl_event event = nullptr;
    cl_uint references = 0;
    const int goal = done + 1;
    launch(queue, app.kernel(name), static_cast<size_t>(length), &event);
    CHECK(clGetEventInfo(event, CL_EVENT_REFERENCE_COUNT, sizeof references, &references, nullptr));
    std::printf("references %u\n", references);
    const auto callback = [](cl_event, cl_int, void*) {
      std::this_thread::sleep_for(150ms);
      for (int i = 0; i < 1000; ++i) launch(queue, kernel, 0);
      ++done;
    };
    CHECK(clSetEventCallback(event, CL_COMPLETE, callback, nullptr));
    while (done < goal) std::this_thread::sleep_for(1ms);
    CHECK(clReleaseEvent(event));
  }
}

// Plays a loader that knows only the layer's newer entry points, and ends the process without exit handlers.
void new_loader(const App& app, const char* path) {
  void* library = ::dlopen(path, RTLD_NOW);
  using Init = cl_int (*)(cl_uint, const cl_icd_dispatch*, cl_uint*, const cl_icd_dispatch**, const void*);
  const auto init = reinterpret_cast<Init>(::dlsym(library, "clInitLayerWithProperties"));
  const cl_icd_dispatch* layer = nullptr;
  cl_uint entries = sizeof(cl_icd_dispatch) / sizeof(void*);
  CHECK(init(entries, *reinterpret_cast<const cl_icd_dispatch**>(app.platform), &entries, &layer, nullptr));
  cl_command_queue queue = layer->clCreateCommandQueue(app.context, app.devices[0], 0, nullptr);
  const size_t size = 0;
  CHECK(layer->clEnqueueNDRangeKernel(queue, app.kernel("good"), 1, nullptr, &size, nullptr, NO_EVENTS));
  std::this_thread::sleep_for(1ms);
  CHECK(reinterpret_cast<cl_int (*)()>(::dlsym(library, "clDeinitLayer"))());
  ::dlclose(library);
  std::_Exit(0);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(const App&)> scenarios{
      {"every-call", every_call},           {"introspect", introspect},       {"threads", threads},
      {"good-and-bad", good_and_bad},       {"overlapping", overlapping},     {"flood", flood},
      {"leave-pending", leave_pending},     {"callbacks", callbacks},         {"basics", basics},
      {"command-buffer", command_buffer},   {"shared-memory", shared_memory}, {"markers", markers},
      {"beside-long", enqueue_beside_long}, {"late-deinit", late_deinit}};
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "late-deinit") std::atexit(deinit_layer);
  // The compiler of Mesa 22's Clover crashes on a kernel that takes a pointer.
  const App app(words[0] == "basics" ? kPlainSource : kSource);
  if (words.at(0) == "long") {
    long_kernel(app, std::stoul(words.at(1)));
  } else if (words[0] == "end-abruptly") {
    end_abruptly(app, words.at(1));
  } else if (words[0] == "new-loader") {
    new_loader(app, words.at(1).c_str());
  } else {
    scenarios.at(words[0])(app);
  }
}
