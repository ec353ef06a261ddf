// Keeps the chosen VMs in a session, through all that happens to them.
#pragma once

#include <future>
#include <list>

#include "session/session.hpp"
#include "vm/finder.hpp"

namespace hvtrace {

class VmAttachments {
 public:
  // Finds the VMs. Throws UsageError or Error. It must outlive the session, so that their agents have been
  // told of the end by the time that it undoes its changes to them.
  VmAttachments(EventLoop& loop, const VmChoice& choice, bool install_agent);

  // Returns once each VM that runs has answered, or is known to have no agent. Throws Error.
  // `check_interrupt` is called often, and may throw.
  void attach(Session& session, const std::function<void()>& check_interrupt);
  // Before the session goes.
  void release();

 private:
  struct Attachment {
    Vm& vm;
    Guest& guest;
    Pid process = kNoPid;
    std::vector<std::string> debug_folders{};
    Nanos silent_since{};
    std::future<void> installing{};
    bool warned_of_taint = false;
  };

  Attachment& add(Vm& vm);
  void on_lifecycle(Attachment& attachment, Lifecycle event, Nanos time);
  void inspect(Attachment& attachment);
  void install(Attachment& attachment);
  void install_if_silent(Attachment& attachment);
  bool await(Attachment& attachment, Nanos deadline, const std::function<void()>& check_interrupt);

  EventLoop& loop_;
  bool install_agent_;
  Session* session_ = nullptr;
  VmFinder finder_;
  std::list<Attachment> attachments_;
  EventLoop::Handle timer_;
};

}  // namespace hvtrace
