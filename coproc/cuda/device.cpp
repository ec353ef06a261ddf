#include "cuda/device.hpp"

#include <cxxabi.h>
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>

namespace hvtrace::cuda {
namespace {

// A source has 4,096 lanes. Further streams share one.
constexpr size_t kMostStreams = 4000;

const coproc::Shape& shape_of(Work::Kind kind) {
  const auto with = [](std::initializer_list<const char*> numbers) {
    coproc::Shape shape{"cuda", HVT_KIND_SPAN, {{"flow", HVT_TYPE_FLOW}, {"graph", HVT_TYPE_UINT}}};
    for (const char* number : numbers) shape.fields.push_back({number, HVT_TYPE_UINT});
    return shape;
  };
  static const auto* const shapes = new std::array{
      with({"grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "shared_bytes", "registers"}),
      with({"bytes"})};
  return shapes->at(static_cast<size_t>(kind));
}

// A C name such as `f` would be read as a type.
std::string demangled(const char* name) {
  if (!std::string_view(name).starts_with("_Z")) return name;
  const std::unique_ptr<char, void (*)(void*)> text(abi::__cxa_demangle(name, nullptr, nullptr, nullptr),
                                                    std::free);
  return text ? text.get() : name;
}

const char* problem_with(const Work& work, const Observed& observed) {
  if (work.start == coproc::DeviceTime{} || work.end == coproc::DeviceTime{})
    return "the driver gave no time";
  if (work.end < work.start) return "ended before started";
  if (raw(work.end) >> 62 != 0) return "the driver gave a time beyond any clock";
  return raw(work.end) - raw(work.start) > coproc::at_most(observed.seen_over - observed.launched)
             ? "took longer than the host waited"
             : nullptr;
}

}  // namespace

Device::Device(const std::string& name, coproc::Source::Owner owner)
    : source_(name, "cuda", std::move(owner)),
      unknown_stream_(source_.open_queue([](size_t) { return "unknown stream"; })) {}

std::shared_ptr<coproc::Queue> Device::queue_of(StreamId stream) {
  if (streams_.size() >= kMostStreams && !streams_.contains(stream)) stream = StreamId::kAll;
  std::shared_ptr<coproc::Queue>& queue = streams_[stream];
  if (!queue) {
    queue = source_.open_queue([stream](size_t) {
      return stream == StreamId::kAll ? "further streams"
                                      : "stream " + std::to_string(static_cast<uint32_t>(stream));
    });
  }
  return queue;
}

std::shared_ptr<const coproc::NamedEvent> Device::span_of(const Work& work) {
  if (work.kind != Work::Kind::kKernel) return source_.event(shape_of(work.kind), work.name);
  if (const auto known = kernels_.find(std::string_view(work.name)); known != kernels_.end())
    return known->second;
  if (kernels_.size() == coproc::EventTable::kMostNames) kernels_.clear();
  return kernels_[work.name] = source_.event(shape_of(work.kind), demangled(work.name));
}

void Device::add(const Work& work, const Observed& observed, bool forced) {
  coproc::Command command = source_.begin(queue_of(work.stream), observed.flow);
  source_.name(command, span_of(work));
  command.before = observed.launched;
  command.seen_over = observed.seen_over;
  if (forced && work.end == coproc::DeviceTime{}) {
    unfinished_[work.stream].push_back(std::move(command));
  } else if (const char* problem = problem_with(work, observed)) {
    source_.report_impossible(command, problem, {0, 0, raw(work.start), raw(work.end)});
  } else {
    brackets_.add(observed.launched, work.start, work.end, observed.seen_over);
    finished_.push_back({std::move(command), work});
  }
}

void Device::write_added() {
  for (const auto& [before, time, after] : brackets_.take_samples()) source_.sample(before, time, after);
  std::ranges::stable_sort(finished_, {}, [](const Finished& one) { return one.work.start; });
  for (auto& [command, work] : finished_) {
    std::array<hvt_value, 10> values{hvt_uint(command.flow), hvt_uint(work.graph)};
    std::ranges::transform(work.numbers, values.begin() + 2, hvt_uint);
    source_.write(command, work.start, work.end, std::span(values).first(shape_of(work.kind).fields.size()));
  }
  finished_.clear();
  for (auto& [stream, commands] : unfinished_) {
    source_.report_unfinished(commands.front(), commands.size());
    for (coproc::Command& command : commands) source_.lose(command);
  }
  unfinished_.clear();
}

std::string source_name(DeviceId device) {
  const std::unique_ptr<void, int (*)(void*)> driver(::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD),
                                                     ::dlclose);
  const auto find = [&](const char* name) { return driver ? ::dlsym(driver.get(), name) : nullptr; };
  const auto get_name = reinterpret_cast<CUresult (*)(char*, int, CUdevice)>(find("cuDeviceGetName"));
  // The second version tells the parts of one GPU apart.
  const auto get_uuid = reinterpret_cast<CUresult (*)(CUuuid*, CUdevice)>(find("cuDeviceGetUuid_v2"));
  const auto number = static_cast<CUdevice>(device);
  std::array<char, 128> name{};
  CUuuid uuid{};
  if (get_name == nullptr || get_uuid == nullptr ||
      get_name(name.data(), name.size() - 1, number) != CUDA_SUCCESS ||
      get_uuid(&uuid, number) != CUDA_SUCCESS) {
    return "CUDA device " + std::to_string(number);
  }
  std::array<char, 16> start{};
  const auto byte = [&](size_t index) { return unsigned{static_cast<uint8_t>(uuid.bytes[index])}; };
  std::snprintf(start.data(), start.size(), "%02x%02x%02x%02x", byte(0), byte(1), byte(2), byte(3));
  return std::string("CUDA ") + name.data() + " (GPU-" + start.data() + ")";
}

}  // namespace hvtrace::cuda
