// Keeps the chosen VMs attached to a merger, through all that happens to them.
#pragma once

#include <list>

#include "base/worker.hpp"
#include "machines/merger.hpp"
#include "vm/finder.hpp"

namespace hvtrace {

// Call leave() while the merger exists. The agents are then told of the end before the changes to their VMs
// are undone.
class VmAttachments {
 public:
  VmAttachments(EventLoop& loop, bool install_agent);

  // Throws UsageError or Error.
  Task<> find(const VmConfig& config) { return finder_.find(config); }
  // Adds the VMs to the merger, now and as they start, except those whose name `is_taken`.
  void join(Merger& merger, std::function<bool(const std::string&)> is_taken);
  // Waits until each VM that runs, and is not idle, has answered or is known to have no agent. For one that
  // fails it throws Error if `strict`, and otherwise warns.
  Task<> await(Nanos began, bool strict);
  // Takes the VMs out of the merger.
  void leave();
  // After leave(), as VmFinder::release.
  Task<> release() { return finder_.release(); }

  // Whether a VM of that name has been found.
  bool has(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  struct Attachment {
    Vm& vm;
    Guest* guest = nullptr;
    Pid process = kNoPid;
    std::vector<std::string> debug_folders{};
    Nanos silent_since{};
    size_t turn = 0;
    bool warned_of_taint = false;
    // Set from the start of an installation until a session has heard of it. Empty unless it has failed.
    std::optional<std::string> install_failure{};
    Task<> installing{};
    Task<> inspecting{};
    Task<> describing{};
    Task<> asking_if_paused{};
  };

  // False if its name is taken.
  bool add(Vm& vm);
  void check_all();
  void on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time);
  static void expect_arrival(Attachment& attachment);
  void on_resumed(Attachment& attachment, Nanos time, bool by_migration);
  Task<Fd> dial(Attachment& attachment);
  Task<> inspect(Attachment& attachment);
  Task<> describe(Attachment& attachment, VmDescription description);
  Task<> ask_if_paused(Attachment& attachment);
  Task<> install(Attachment& attachment);
  void install_if_silent(Attachment& attachment);
  Task<bool> await_agent(const Attachment& attachment, Nanos deadline);
  Task<> settle(Attachment& attachment, Nanos began);

  EventLoop& loop_;
  bool install_agent_;
  Merger* merger_ = nullptr;
  std::function<bool(const std::string&)> is_taken_;
  VmFinder finder_;
  Worker proc_reader_;
  std::list<Attachment> attachments_;
  EventLoop::Handle timer_;
};

}  // namespace hvtrace
