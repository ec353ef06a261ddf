// The formats of the kernel's GPU events. A test of the label `kernels` compares them with real kernels' own.
#pragma once

#include <string>
#include <vector>

namespace hvtrace::test {

struct KernelFormat {
  struct Field {
    std::string type;
    std::string name;
    size_t offset;
    size_t size;
  };

  // As in the file `format`, but for the sign, which differs between kernels for text.
  static std::string line_of(const Field& field) {
    return "\tfield:" + field.type + " " + field.name + ";\toffset:" + std::to_string(field.offset) +
           ";\tsize:" + std::to_string(field.size) + ";";
  }

  std::string name;
  std::vector<Field> fields;
};

inline constexpr const char* kTextField = "__data_loc char[]";

// Each has the events for a job that is queued, run and done. This is up to Linux 6.12.
inline std::vector<KernelFormat> old_scheduler_formats() {
  const std::vector<KernelFormat::Field> job{{"struct drm_sched_entity *", "entity", 8, 8},
                                             {"struct dma_fence *", "fence", 16, 8},
                                             {kTextField, "name", 24, 4},
                                             {"uint64_t", "id", 32, 8},
                                             {"u32", "job_count", 40, 4},
                                             {"int", "hw_job_count", 44, 4}};
  return {{"drm_sched_job", job},
          {"drm_run_job", job},
          {"drm_sched_process_job", {{"struct dma_fence *", "fence", 8, 8}}}};
}

// From Linux 6.17.
inline std::vector<KernelFormat> new_scheduler_formats() {
  const std::vector<KernelFormat::Field> job{{kTextField, "name", 8, 4},      {"u32", "job_count", 12, 4},
                                             {"int", "hw_job_count", 16, 4},  {kTextField, "dev", 20, 4},
                                             {"u64", "fence_context", 24, 8}, {"u64", "fence_seqno", 32, 8},
                                             {"u64", "client_id", 40, 8}};
  return {{"drm_sched_job_queue", job},
          {"drm_sched_job_run", job},
          {"drm_sched_job_done", {{"u64", "fence_context", 8, 8}, {"u64", "fence_seqno", 16, 8}}}};
}

}  // namespace hvtrace::test
