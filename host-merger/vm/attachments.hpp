// Keeps the chosen VMs in a session, through all that happens to them.
#pragma once

#include <future>
#include <list>

#include "machines/merger.hpp"
#include "vm/finder.hpp"

namespace hvtrace {

class VmAttachments {
 public:
  // Finds the VMs. Throws UsageError or Error. It must outlive the session, so that their agents have been
  // told of the end by the time that it undoes its changes to them.
  VmAttachments(EventLoop& loop, const VmConfig& choice, bool install_agent);

  // Adds the VMs to the session, now and as they start, but for those that `is_taken` by their name.
  void join(Merger& merger, std::function<bool(const std::string&)> is_taken = nullptr);
  // Returns once each VM that runs, and is not idle, has answered or is known to have no agent. Throws Error,
  // or if not `strict` warns. `check_interrupt` is called often, and may throw.
  void await(Nanos began, bool strict, const std::function<void()>& check_interrupt);
  // Before the session goes.
  void release();
  // The same for a session that goes on.
  void leave();

  // Whether a VM of that name has been found.
  bool has(const std::string& name) const;
  std::vector<std::string> names() const;

 private:
  struct Attachment {
    Vm& vm;
    Guest& guest;
    Pid process = kNoPid;
    std::vector<std::string> debug_folders{};
    Nanos silent_since{};
    size_t turn = 0;
    std::future<void> installing{};
    bool warned_of_taint = false;
  };

  // False if it is taken.
  bool add(Vm& vm);
  void settle(Attachment& attachment, Nanos began, const std::function<void()>& check_interrupt);
  void on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time);
  void inspect(Attachment& attachment);
  void install(Attachment& attachment);
  void install_if_silent(Attachment& attachment);
  bool await(Attachment& attachment, Nanos deadline, const std::function<void()>& check_interrupt);

  EventLoop& loop_;
  bool install_agent_;
  Merger* merger_ = nullptr;
  std::function<bool(const std::string&)> is_taken_;
  VmFinder finder_;
  std::list<Attachment> attachments_;
  EventLoop::Handle timer_;
};

}  // namespace hvtrace
