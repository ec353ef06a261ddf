// One merger, and the sessions that share it.
//
//   sources ─► Merger ─► Recorder ─┬─► View ─► SessionOutput
//                                  └─► View ─► SessionOutput
//
// An output is a stream to a client, or a queue in this process.
// Each source is asked for what any session wants, and each view lets through what its own session does.
// Nothing here waits for an output, or opens a file.
#pragma once

#include "recorder/session.hpp"
#include "recorder/vm_pool.hpp"

namespace hvtrace {

struct RecorderOptions {
  // A standalone recorder has one session, which gets all that the sources deliver. When its output is
  // behind, records wait at their sources. A service cannot wait for one session, so there they are lost
  // instead.
  bool standalone = false;
  bool exact_sync = true;
  bool precise_sync = false;  // For all sessions, whatever they ask.
  std::string source_socket{};
};

class Recorder final : private Sink {
 public:
  // Throws Error.
  Recorder(EventLoop& loop, const RecorderOptions& options);
  ~Recorder() override;

  // The VMs of sessions that name none. Throws UsageError or Error.
  Task<> add_own_vms(const VmConfig& vms, bool install_agent) { return pool_.add_own(vms, install_agent); }

  std::shared_ptr<Session> open(std::unique_ptr<SessionOutput> output, bool absolute_clock);
  // Starts a session, or changes it. Many may start at once: one waits only for its own guests, and for
  // others that are starting on the same guests. If it throws Error or is cancelled, what ran before goes on
  // as it was. A guest that is too slow is left to join later, and the session's StartReport tells of it.
  Task<> begin(std::shared_ptr<Session> session, SessionConfig config);
  // Ends the session once all that has happened until now is in its output.
  void end(Session& session);
  // Ends it at once, for a reader that is gone.
  void abandon(Session& session);
  // Ends all sessions, and lets go of all VMs.
  Task<> shut_down();

  // What the host and those VMs can record, by machine. Only the programs of `user`, unless that is kNoUid.
  // Throws Error.
  using Listings = std::vector<std::pair<std::string, wire::Listing>>;
  Task<Listings> list(std::vector<std::string> vms, Uid user, std::string file);

  const std::string& socket_path() const { return merger_.socket_path(); }
  size_t held_bytes() const { return merger_.engine().held_bytes(); }
  std::vector<MachineStatus> machines();
  // As given to --vm.
  bool has_vm(const std::string& vm) const { return !pool_.guests_of({vm}).empty(); }

 private:
  class Start;

  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override {}

  std::optional<wire::Start> request_of(const std::string& machine) const;
  SessionFilter filter_of(const SessionConfig& config) const;
  std::vector<std::string> guests_of(const SessionConfig& config) const;
  Task<> start_host(Session& session);
  void open_window(Session& session, RollCall roll_call, Nanos began, Nanos ready);
  void share_options();
  void set_pace();
  void share_backlogs();
  void on_round();
  void close(Session& session);
  Task<> keep_tidy();
  Task<> tidy();

  EventLoop& loop_;
  RecorderOptions options_;
  std::vector<std::shared_ptr<Session>> running_;
  std::vector<const Start*> starts_;  // Those under way.
  bool untidy_ = false;               // Sources may be recording what no session wants any more.
  bool pausing_ = false;
  Turns host_turns_{loop_};
  Merger merger_;
  VmPool pool_{loop_, merger_};
  Task<> tidying_;
};

}  // namespace hvtrace
