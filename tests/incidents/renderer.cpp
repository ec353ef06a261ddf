// incident-renderer SOCKET SLOWNESS: serves a guest's requests by running OpenCL kernels. With the slowness
// `own`, slow requests run `denoise` too. With `ahead`, another thread puts that into the queue in front of
// theirs. With `none`, all are alike. For each it prints "denoise NANOSECONDS", by the driver's own clock.
#include <fcntl.h>
#include <sys/socket.h>

#include <CL/opencl.hpp>
#include <cstdio>
#include <future>

#include "base/error.hpp"
#include "base/units.hpp"
#include "base/unix_socket.hpp"
#include "incidents/requests.hpp"

namespace hvtrace::test {
namespace {

constexpr const char* kKernels = R"(
uint stir(uint value, uint rounds) {
  for (uint i = 0; i < rounds; ++i) value = (value ^ (value >> 7)) * 2654435761u + i;
  return value;
}
kernel void preview(global uint* pixel, uint rounds) { *pixel = stir(*pixel, rounds); }
kernel void denoise(global uint* pixel, uint rounds) { *pixel = ~stir(*pixel, rounds); })";

Nanos time_of(const cl::Event& done) {
  return Nanos(done.getProfilingInfo<CL_PROFILING_COMMAND_END>() -
               done.getProfilingInfo<CL_PROFILING_COMMAND_START>());
}

void render_for(const std::string& socket, const std::string& slowness) {
  const cl::Context context(CL_DEVICE_TYPE_DEFAULT);
  const cl::CommandQueue queue(context, CL_QUEUE_PROFILING_ENABLE);
  const cl::Buffer pixel(context, CL_MEM_READ_WRITE, sizeof(cl_uint));
  const cl::Program program(context, kKernels, true);
  const auto launch = [&](cl::Kernel& kernel, cl_uint rounds) {
    kernel.setArg(0, pixel);
    kernel.setArg(1, rounds);
    cl::Event done;
    queue.enqueueNDRangeKernel(kernel, cl::NullRange, {1}, {1}, nullptr, &done);
    return done;
  };
  const auto run = [&](cl::Kernel& kernel, cl_uint rounds) {
    const cl::Event done = launch(kernel, rounds);
    queue.finish();
    return time_of(done);
  };
  cl::Kernel preview(program, "preview");
  cl::Kernel denoise(program, "denoise");

  // The first run of each may compile it. The fastest of the others tells how many rounds make a slow one.
  constexpr cl_uint kTrialRounds = 1'000'000;
  run(preview, 1);
  Nanos fastest = kNever;
  for (int i = 0; i < 5; ++i) fastest = std::min(fastest, run(denoise, kTrialRounds));
  const auto slow_rounds = static_cast<cl_uint>(kSlowRequestDelay * int64_t{kTrialRounds} / fastest);

  const Fd guest = connect_unix(socket, SOCK_STREAM);
  if (!guest || ::fcntl(guest.get(), F_SETFL, 0) != 0) throw_errno("cannot connect to '" + socket + "'");
  std::puts("ready");
  std::fflush(stdout);
  char byte = 0;
  for (int number = 0; number < kRequestsInARun && ::read(guest.get(), &byte, 1) == 1; ++number) {
    const bool slow = is_slow_request(number);
    cl::Event ahead;
    if (slow && slowness == "ahead")
      ahead = std::async(std::launch::async, launch, std::ref(denoise), slow_rounds).get();
    run(preview, kTrialRounds / 4);
    if (slow && slowness != "none")
      std::printf("denoise %ld\n", (slowness == "own" ? run(denoise, slow_rounds) : time_of(ahead)).count());
    std::fflush(stdout);
    if (::write(guest.get(), &byte, 1) != 1) throw_errno("cannot reply");
  }
  // The port stays open until this process is ended, so that the guest can read the last reply.
  while (::read(guest.get(), &byte, 1) == 1) continue;
}

}  // namespace
}  // namespace hvtrace::test

int main(int argc, char** argv) {
  try {
    if (argc != 3) throw hvtrace::UsageError("usage: incident-renderer SOCKET own|ahead|none");
    hvtrace::test::render_for(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "incident-renderer: %s\n", error.what());
    return 1;
  }
}
