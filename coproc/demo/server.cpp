// The demo's host program: it serves each of the guest's requests by running an OpenCL kernel.
//   demo-server SOCKET COUNT [FIRST_ID [PAUSE_US]]
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <CL/opencl.hpp>
#include <algorithm>
#include <cstdio>
#include <hvtrace/trace.hpp>
#include <stdexcept>
#include <string>

#include "protocol.hpp"

namespace {

using demo::Message;

constexpr size_t kSide = 96;
constexpr uint32_t kMostPasses = 1 << 26;
constexpr int kGuestPatienceMs = 60'000;

// Zooms a little further into the Mandelbrot set with each request.
constexpr const char* kSource = R"(
kernel void mandelbrot(global uchar* picture, uint frame) {
  const float width = 3.0f / (1.0f + 0.01f * (frame % 200));
  const float2 place = (float2)(get_global_id(0), get_global_id(1)) / get_global_size(0) - 0.5f;
  const float2 c = (float2)(-0.75f, 0.1f) + width * place;
  float2 z = c;
  uchar steps = 0;
  for (; steps < 100 && dot(z, z) < 4.0f; ++steps) z = (float2)(z.x * z.x - z.y * z.y, 2.0f * z.x * z.y) + c;
  picture[get_global_id(1) * get_global_size(0) + get_global_id(0)] = steps;
})";

// For --incident slow-kernel. It takes as long as it is told to.
constexpr const char* kSlowSource = R"(
kernel void denoise(global uchar* picture, uint passes) {
  const size_t at = get_global_id(1) * get_global_size(0) + get_global_id(0);
  uint value = picture[at];
  for (uint pass = 0; pass < passes; ++pass) value = (value ^ value >> 15) * 2654435761u + pass;
  picture[at] = value;
})";

class Renderer {
 public:
  Renderer()
      : context_(CL_DEVICE_TYPE_DEFAULT),
        queue_(context_),
        picture_(context_, CL_MEM_READ_WRITE, kSide * kSide) {
    kernel_ = compile(kSource, "mandelbrot");
    if (demo::incident_name() == "slow-kernel") prepare_slow_kernel();
  }

  void render(uint32_t frame) {
    enqueue(kernel_, frame);
    if (slow_passes_ > 0 && demo::is_unlucky(frame)) enqueue(slow_kernel_, slow_passes_);
    queue_.finish();
  }

 private:
  cl::Kernel compile(const char* source, const char* name) const {
    const cl::Program program(context_, source, true);
    // Makes a driver that compiles lazily finish the job before the first request.
    program.getInfo<CL_PROGRAM_BINARY_SIZES>();
    cl::Kernel kernel(program, name);
    kernel.setArg(0, picture_);
    return kernel;
  }

  void enqueue(cl::Kernel& kernel, uint32_t number) {
    kernel.setArg(1, number);
    queue_.enqueueNDRangeKernel(kernel, cl::NullRange, {kSide, kSide}, {kSide, 4});
  }

  // Finds how many passes make it slow on this device. The quickest of a few runs was disturbed least.
  void prepare_slow_kernel() {
    slow_kernel_ = compile(kSlowSource, "denoise");
    auto quickest = std::chrono::nanoseconds::zero();
    for (slow_passes_ = 256; quickest < demo::kDelay / 20 && slow_passes_ < kMostPasses;) {
      slow_passes_ *= 2;
      quickest = std::chrono::nanoseconds::max();
      for (int turn = 0; turn < 8; ++turn) {
        const auto start = std::chrono::steady_clock::now();
        enqueue(slow_kernel_, slow_passes_);
        queue_.finish();
        quickest = std::min(quickest, std::chrono::steady_clock::now() - start);
      }
    }
    slow_passes_ *= static_cast<uint32_t>(std::clamp<int64_t>(2 * demo::kDelay / quickest, 1, 40));
  }

  cl::Context context_;
  cl::CommandQueue queue_;
  cl::Buffer picture_;
  cl::Kernel kernel_;
  cl::Kernel slow_kernel_;
  uint32_t slow_passes_ = 0;
};

class GuestPort {
 public:
  explicit GuestPort(const std::string& path) {
    sockaddr_un address{AF_UNIX, {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    if (::connect(fd, reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
      throw std::system_error(errno, std::generic_category(), path);
    }
  }
  GuestPort(const GuestPort&) = delete;
  GuestPort& operator=(const GuestPort&) = delete;
  ~GuestPort() { ::close(fd); }

  Message next() const {
    pollfd ready{fd, POLLIN, 0};
    Message message;
    if (::poll(&ready, 1, kGuestPatienceMs) <= 0 || !receive(fd, message))
      throw std::runtime_error("the guest is gone");
    return message;
  }

  const int fd = ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

void serve(const std::vector<std::string>& arguments) {
  const auto number = [&](size_t index, uint32_t otherwise) {
    return index < arguments.size() ? static_cast<uint32_t>(std::stoul(arguments[index])) : otherwise;
  };
  Renderer renderer;
  const GuestPort port(arguments.at(0));
  const uint32_t first = number(2, 1);
  demo::send(port.fd, {Message::kGo, first, first + number(1, 1) - 1, number(3, 300)});
  for (Message request = port.next(); request.kind == Message::kRequest; request = port.next()) {
    {
      HVT_SCOPE("demo", "serve", "id", request.id, "flow", hvtrace::Flow{request.id});
      renderer.render(request.id);
    }
    demo::send(port.fd, {Message::kReply, request.id});
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    serve({argv + 1, argv + argc});
    return 0;
  } catch (const cl::Error& error) {
    std::fprintf(stderr, "demo server: %s gave error %d; install an OpenCL driver, such as pocl-opencl-icd\n",
                 error.what(), error.err());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "demo server: %s\n", error.what());
  }
  return 1;
}
