// Samples this machine's CPUs, and turns each sample into the names of its functions.
#pragma once

#include "sources/kernel/stack_names.hpp"
#include "sources/profile/image_cache.hpp"
#include "sources/profile/perf_ring.hpp"
#include "sources/profile/profile_config.hpp"
#include "sources/profile/sample_codec.hpp"

namespace hvtrace {

// Its calls read files and wait for the kernel, so they belong on a worker. One thread at a time makes them.
class Sampler {
 public:
  // It reports as `source`, whose lanes have the numbers of their CPUs.
  explicit Sampler(LocalSourceId source) : source_(source) {}

  // Opens what `config` needs, and returns the CPUs that will be sampled. If it throws Error, nothing
  // changes.
  std::vector<uint32_t> prepare(const ProfileConfig& config);
  // For when any CPU may have been away, which ends its events. prepare() then opens them all afresh.
  void forget_cpus();
  // Goes over to what was prepared, if anything was.
  void start();
  // Takes the samples up to now.
  void collect();
  // Ends the sampling, and takes the rest.
  void stop();

  // The names and samples that were taken since the last call.
  std::vector<wire::Report> take_reports();
  // False where the kernel hides its addresses.
  bool names_kernel() const { return kernel_names_ && !kernel_names_->empty(); }

 private:
  struct Rings {
    ProfileConfig config;
    std::vector<PerfRing> all{};
  };
  struct Taken {
    Nanos time;
    Tid tid;
    std::string stack;
  };

  void drain(Nanos until, bool last);
  void follow(const PerfRecord& record);
  void take_sample(const PerfRecord& record);
  void add_kernel_frames(PerfFields& fields, std::string& stack) const;
  void add_user_frames(PerfFields& fields, const Process& process, Nanos time, std::string& stack);

  LocalSourceId source_;
  Tid own_thread_ = kNoTid;  // The one that drains the rings.
  std::optional<Rings> prepared_;
  std::optional<Rings> sampling_;
  // Of every CPU, since a process may have started on one that is not sampled.
  std::vector<PerfRing> changes_;
  bool has_new_cpu_ = false;  // In `changes_`, since the last start.
  std::optional<StackNames> kernel_names_;
  ProcessTable processes_;
  ImageCache images_;
  std::map<uint32_t, std::vector<Taken>> taken_;  // By CPU.
  SampleEncoder encoder_;
};

}  // namespace hvtrace
