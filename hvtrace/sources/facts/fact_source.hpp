// The records of record/facts.hpp as a kind of source. It reads this machine's quotas itself, and is told
// about VMs. Facts go with the kernel's events, but need no privileges.
#pragma once

#include "sources/facts/quota_sampler.hpp"
#include "sources/facts/vm_facts.hpp"

namespace hvtrace {

// News of a pause comes a little after the pause. So a VM's watermark, and the records that repeat its state,
// trail by one flush, which leaves room to put the pause at its true time.
class FactSource final : public Source {
 public:
  // `mounts` is a file like /proc/self/mountinfo.
  explicit FactSource(SourceContext& context, std::string mounts = kOwnMounts);

  // These may be called at any time, whether it records or not. What they say goes out with the next flush.
  // A VM with no process has no records but those of pauses.
  void describe_vm(const std::string& vm, VmDescription description);
  void set_paused(const std::string& vm, bool paused, Nanos when);
  void note_migration(const std::string& vm, const std::string& uuid, Migration::Direction direction,
                      Nanos when);
  // Its process has ended, and any pause with it.
  void end_vm(const std::string& vm);
  void forget_vm(const std::string& vm);
  // For a hypervisor's threads, which have no other way to a name where the kernel is not traced.
  void name_threads(std::vector<ThreadName> threads);

  void configure(const wire::Start& request) override;
  Nanos poll() override { return kNever; }
  void flush(Nanos now) override;
  void list() override;
  void stop() override;
  void finish() override;

 private:
  struct PauseOrResume {
    Nanos when;
    bool paused;
  };
  struct KnownVm {
    FactWriter writer;
    VmDescription description{};
    bool paused = false;                  // As of the last record.
    std::deque<PauseOrResume> changes{};  // Since then.
    bool forgotten = false;
    Nanos described_at = -kNever;  // When each was last recorded.
    Nanos pause_written_at = -kNever;
    // How long each vCPU had waited for a CPU at the last flush, if that was read.
    std::vector<std::pair<uint32_t, uint64_t>> waits{};
    Nanos waits_read_at = -kNever;
  };

  KnownVm& known(const std::string& vm);
  void write_state(const std::string& name, KnownVm& vm);
  void write_changes(const std::string& name, KnownVm& vm, Nanos until);
  void read_waits(KnownVm& vm, Nanos now) const;
  void write_all(Nanos now);

  SourceContext& context_;
  EventFilter filter_;  // Passes nothing while it does not record.
  FactWriter cgroups_;
  QuotaSampler quotas_;
  std::map<std::string, KnownVm> vms_;
  std::map<Tid, ThreadName> threads_;  // Not yet reported.
  bool recording_ = false;
  Nanos started_at_{};
  Nanos flushed_at_{};  // Or else when it started. No watermark is later than this.
  Nanos trailing_{};    // The VMs' watermark.
};

}  // namespace hvtrace
