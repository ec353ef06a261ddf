#include "cuda/activity.hpp"

#include <utility>

namespace hvtrace::cuda {
namespace {

// Each release renames its records as they grow, but what is read here has stayed in place from CUDA 11.8
// to 13. These are 11.8's, which the later headers still have.
using KernelRecord = CUpti_ActivityKernel8;
using CopyRecord = CUpti_ActivityMemcpy5;
using PeerCopyRecord = CUpti_ActivityMemcpyPtoP4;
using SetRecord = CUpti_ActivityMemset4;

template <class Record>
Work work_of(const Record& record, Work::Kind kind, const char* name) {
  return {kind,
          name != nullptr ? name : "",
          coproc::DeviceTime{record.start},
          coproc::DeviceTime{record.end},
          DeviceId{record.deviceId},
          ContextId{record.contextId},
          StreamId{record.streamId},
          CallId{record.correlationId},
          record.graphId};
}

Work kernel_of(const KernelRecord& record) {
  Work work = work_of(record, Work::Kind::kKernel, record.name);
  const auto size = [](int32_t number) { return uint64_t{static_cast<uint32_t>(number)}; };
  work.numbers = {size(record.gridX),
                  size(record.gridY),
                  size(record.gridZ),
                  size(record.blockX),
                  size(record.blockY),
                  size(record.blockZ),
                  size(record.staticSharedMemory) + size(record.dynamicSharedMemory),
                  record.registersPerThread};
  return work;
}

template <class Record>
Work copy_of(const Record& record) {
  // By CUpti_ActivityMemcpyKind: between the host, a device, an array and a peer.
  constexpr std::array kNames{"Memcpy",      "Memcpy HtoD", "Memcpy DtoH", "Memcpy HtoA",
                              "Memcpy AtoH", "Memcpy AtoA", "Memcpy AtoD", "Memcpy DtoA",
                              "Memcpy DtoD", "Memcpy HtoH", "Memcpy PtoP"};
  Work work =
      work_of(record, Work::Kind::kCopyOrSet, kNames[record.copyKind < kNames.size() ? record.copyKind : 0]);
  work.copies_to_host = record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_DTOH ||
                        record.copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_ATOH;
  work.numbers = {record.bytes};
  return work;
}

Work set_of(const SetRecord& record) {
  Work work = work_of(record, Work::Kind::kCopyOrSet, "Memset");
  work.numbers = {record.bytes};
  return work;
}

}  // namespace

uint8_t* ActivityBuffers::lend() {
  const std::lock_guard lock(mutex_);
  if (free_.empty()) {
    if (made_ == kMost) return nullptr;
    ++made_;
    free_.push_back({std::make_unique_for_overwrite<uint64_t[]>(kBytes / sizeof(uint64_t))});
  }
  uint64_t* words = free_.back().words.release();
  free_.pop_back();
  return reinterpret_cast<uint8_t*>(words);
}

void ActivityBuffers::take_back(uint8_t* bytes, size_t valid_bytes) {
  if (bytes == nullptr) return;
  Buffer buffer{std::unique_ptr<uint64_t[]>(reinterpret_cast<uint64_t*>(bytes)), valid_bytes,
                coproc::machine_now()};
  const std::lock_guard lock(mutex_);
  (valid_bytes > 0 ? delivered_ : free_).push_back(std::move(buffer));
}

std::vector<ActivityBuffers::Buffer> ActivityBuffers::take_delivered() {
  const std::lock_guard lock(mutex_);
  return std::exchange(delivered_, {});
}

void ActivityBuffers::reuse(std::vector<Buffer> buffers) {
  const std::lock_guard lock(mutex_);
  std::move(buffers.begin(), buffers.end(), std::back_inserter(free_));
}

void read_work(const Cupti& cupti, const ActivityBuffers::Buffer& buffer, std::vector<Work>& work) {
  auto* const bytes = reinterpret_cast<uint8_t*>(buffer.words.get());
  for (CUpti_Activity* record = nullptr;
       cupti.ActivityGetNextRecord(bytes, buffer.valid_bytes, &record) == CUPTI_SUCCESS;) {
    switch (record->kind) {
      case CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL:
        work.push_back(kernel_of(*reinterpret_cast<const KernelRecord*>(record)));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY:
        work.push_back(copy_of(*reinterpret_cast<const CopyRecord*>(record)));
        break;
      case CUPTI_ACTIVITY_KIND_MEMCPY2:
        work.push_back(copy_of(*reinterpret_cast<const PeerCopyRecord*>(record)));
        break;
      case CUPTI_ACTIVITY_KIND_MEMSET:
        work.push_back(set_of(*reinterpret_cast<const SetRecord*>(record)));
        break;
      default:
        continue;
    }
    work.back().delivered = buffer.delivered;
  }
}

}  // namespace hvtrace::cuda
