// CUDA programs for the stand-in, which know nothing of hvtrace: cuda-app SCENARIO [ARGUMENT].
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <map>
#include <thread>

#include "check/workload.hpp"

namespace {

using namespace std::chrono_literals;

CUfunction kernel_named(const std::string& name) {
  CUfunction kernel = nullptr;
  REQUIRE(cuModuleGetFunction(&kernel, nullptr, name.c_str()));
  return kernel;
}

void launch(CUfunction kernel, unsigned microseconds, CUstream stream = nullptr) {
  REQUIRE(cudaLaunchKernel(kernel, {microseconds}, {}, nullptr, 0, stream));
}

CUstream new_stream(CUdevice device = 0) {
  CUcontext context = nullptr;
  CUstream stream = nullptr;
  REQUIRE(cuDevicePrimaryCtxRetain(&context, device));
  REQUIRE(cuCtxSetCurrent(context));
  REQUIRE(cuStreamCreate(&stream, 0));
  return stream;
}

// Each moves a number of bytes that no other does.
void every_kind(int /*unused*/) {
  int device = 0;
  CUdeviceptr memory = 0;
  launch(kernel_named("_Z5saxpyifPfS_"), 10);
  REQUIRE(cudaGetDevice(&device));
  REQUIRE(cuMemAlloc(&memory, 1));
  CUstream stream = new_stream();
  launch(kernel_named("f"), 10, stream);
  for (const char* last : {"1", "2"}) launch(kernel_named(std::string(300, 'k') + last), 10, stream);
  launch(kernel_named("uncollected"), 10, stream);
  REQUIRE(cuMemcpyHtoDAsync(memory, nullptr, 101, stream));
  REQUIRE(cuMemcpyPeerAsync(memory, nullptr, memory, nullptr, 102, stream));
  REQUIRE(cuMemsetD8Async(memory, 0, 103, stream));
  REQUIRE(cuMemcpyDtoH(nullptr, memory, 104));
  // These two lead to no work.
  REQUIRE(cuMemsetD8Async(memory, 0, 0, stream));
  REQUIRE(cudaLaunchKernel(kernel_named("f"), {0}, {}, nullptr, 0, stream) == cudaSuccess);

  CUgraph graph = nullptr;
  REQUIRE(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int i = 0; i < 3; ++i) launch(kernel_named("node"), 10, stream);
  REQUIRE(cuStreamEndCapture(stream, &graph));
  for (int i = 0; i < 2; ++i) REQUIRE(cuGraphLaunch(reinterpret_cast<CUgraphExec>(graph), stream));
  REQUIRE(cuStreamSynchronize(stream));
  launch(kernel_named("other_device"), 10, new_stream(1));
  REQUIRE(cudaDeviceSynchronize());
}

// So many rounds of five kernels and a wait.
void steady(int rounds) {
  CUstream stream = new_stream();
  CUfunction kernel = kernel_named("good");
  for (int round = 0; round < rounds; ++round, std::this_thread::sleep_for(1ms)) {
    for (int i = 0; i < 5; ++i) launch(kernel, 100, stream);
    REQUIRE(cuStreamSynchronize(stream));
  }
}

void never_waits(int count) {
  for (int i = 0; i < count; ++i, std::this_thread::sleep_for(5ms)) launch(kernel_named("good"), 100);
  std::this_thread::sleep_for(50ms);
}

// While a kernel runs for longer than --max-delay, others come and go in another stream.
void long_kernel(int /*unused*/) {
  launch(kernel_named("long"), 2'500'000);
  steady(50);
  REQUIRE(cudaDeviceSynchronize());
}

// Ends with 50 kernels over, one running and two waiting: by a signal, or with 0 by returning.
void leave(int signal) {
  steady(10);
  for (int i = 0; i < 3; ++i) launch(kernel_named("stuck"), 100'000'000);
  ::prctl(PR_SET_DUMPABLE, 0);
  if (signal != 0) std::raise(signal);
}

void forks(int /*unused*/) {
  steady(10);
  std::fflush(stdout);
  if (::fork() == 0) std::exit(0);
  int status = 0;
  ::wait(&status);
  REQUIRE(status);
  steady(10);
}

void flood(int count) {
  CUfunction kernel = kernel_named("good");
  for (int i = 0; i < count; ++i) launch(kernel, 1);
  REQUIRE(cudaDeviceSynchronize());
}

// Before three of its kernels, another thread has put a long one into the stream. It spins while it waits.
void ahead(int /*unused*/) {
  CUstream stream = new_stream();
  for (int i = 0; i < 60; ++i) {
    if (i % 20 == 10) std::jthread([&] { launch(kernel_named("train"), 200'000, stream); });
    launch(kernel_named("infer"), 1000, stream);
    REQUIRE(cuStreamSynchronize(stream));
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)(int)> scenarios{
      {"every-kind", every_kind}, {"steady", steady}, {"never-waits", never_waits},
      {"long", long_kernel},      {"leave", leave},   {"forks", forks},
      {"flood", flood},           {"ahead", ahead}};
  REQUIRE(cuInit(0));
  scenarios.at(argv[1])(argc > 2 ? std::stoi(argv[2]) : 0);
  std::puts("done");
}
