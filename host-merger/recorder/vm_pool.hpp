// The VMs that a recorder is linked to: its own for good, and others for as long as a session wants them.
#pragma once

#include <list>
#include <map>

#include "recorder/session_config.hpp"
#include "vm/attachments.hpp"

namespace hvtrace {

class VmPool {
 public:
  VmPool(EventLoop& loop, Merger& merger);
  ~VmPool();

  // These two link VMs that are not linked yet. They throw UsageError or Error.
  Task<> add_own(const VmConfig& config, bool install_agent);
  Task<> add(const SessionConfig& config);
  // Waits until the session's guests have answered and their clocks are known. Of those that the session
  // names, it throws Error for one that cannot be reached, and gives those that were only too slow, each with
  // what to tell the user.
  using SlowGuests = std::map<std::string, std::string>;
  Task<SlowGuests> await(const SessionConfig& config);
  // Lets go of the VMs that none of the sessions needs. A session must be among them while add() or await()
  // runs for it.
  void keep_only(const std::vector<const SessionConfig*>& configs);
  // Lets go of all, and waits until the changes to them are undone.
  Task<> release();

  // Whether `vms`, as given to --vm, stand for that guest. An empty list stands for the recorder's own.
  bool covers(const std::vector<std::string>& vms, const std::string& guest) const;
  std::vector<std::string> guests_of(const std::vector<std::string>& vms) const;

 private:
  // What one --vm stands for.
  struct Entry {
    Entry(EventLoop& loop, const std::string& written, bool install_agent, bool is_own);
    // Whether it was asked for by this address, under any name.
    bool is_for(const std::string& written) const;

    std::string address;
    bool own;
    VmAttachments vms;
    std::exception_ptr failure;  // Why they could not be found.
    Task<> work;                 // Finds them at first, and releases them at the end.
  };
  using Entries = std::list<std::shared_ptr<Entry>>;

  std::shared_ptr<Entry> open(const std::string& written, const std::string& uri, bool install_agent,
                              bool is_own);
  Task<> find(Entry& entry, VmConfig config);
  bool is_needed(const Entry& entry, const SessionConfig& config) const;
  const Guest* slow_guest(const Entry& entry, const SessionConfig& config, std::string_view error) const;
  void let_go_unless(const std::function<bool(const Entry&)>& stays);
  Task<> reap();

  EventLoop& loop_;
  Merger& merger_;
  std::string libvirt_uri_;
  Entries entries_;
  Entries leaving_;
  Task<> reaping_;
};

}  // namespace hvtrace
