// The VMs that the service is linked to: its own for good, and others for as long as a session wants them.
#pragma once

#include <list>

#include "service/control.hpp"
#include "vm/attachments.hpp"

namespace hvtrace::service {

class VmPool {
 public:
  // Throws UsageError or Error. It must outlive the session.
  VmPool(EventLoop& loop, const VmConfig& own, bool install_agent);

  void join(Merger& merger);
  // Links those of the wish's VMs that are not linked yet. Throws UsageError or Error.
  void add(const SessionConfig& wish);
  // Runs the loop until the wish's guests have answered. Throws Error for one that it names and that does
  // not.
  void await(const SessionConfig& wish, const std::function<void()>& check_interrupt);
  // Lets go of the VMs that none of the wishes needs.
  void keep_only(const std::vector<const SessionConfig*>& wishes);
  // Before the session goes.
  void release();

  // Whether `vms`, as given to --vm, stand for that guest. None stand for the service's own.
  bool covers(const std::vector<std::string>& vms, const std::string& guest) const;

 private:
  struct Entry {
    Entry(EventLoop& loop, const std::string& written, const std::string& uri, bool install_agent,
          bool is_own);

    // Whether it was asked for in these words, whatever it is named.
    bool is_for(const std::string& written) const;

    std::string address;
    bool own;
    VmAttachments vms;
  };

  void join(Entry& entry);
  bool has_guest(const std::string& name) const;
  bool is_needed(const Entry& entry, const SessionConfig& wish) const;

  EventLoop& loop_;
  std::string libvirt_uri_;
  Merger* merger_ = nullptr;
  std::list<Entry> entries_;
};

}  // namespace hvtrace::service
