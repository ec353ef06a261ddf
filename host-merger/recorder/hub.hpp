// The service's one merger, and the sessions that share it.
//
//   sources ─► Merger ─► Hub ─┬─► View ─► StreamWriter ══ socket ══► a `record`, or a session's keeper
//                              └─► View ─► ...
//
// Each source is asked for what any session wants, and each view lets through what its own does. Nothing here
// waits for a reader, or opens a file for one.
#pragma once

#include "engine/absolute_clock_sink.hpp"
#include "recorder/view.hpp"
#include "recorder/vm_pool.hpp"
#include "service/stream.hpp"

namespace hvtrace::service {

// One session's way out of the hub. It lasts through the session's stops, and until its reader has gone.
class Outlet {
 public:
  Outlet(EventLoop& loop, const MergeEngine& engine, Fd socket, bool absolute_clock);

  bool running() const { return view_.running(); }
  const SessionConfig& wish() const { return wish_; }
  const Ledger& total() const { return view_.total(); }
  size_t backlog() const { return stream_.backlog(); }
  // Its reader is so far behind that even markers and names do not fit. It has been stopped.
  bool choked() const { return choked_; }
  // The present, on the session's clock.
  Nanos now() const;

 private:
  friend class Hub;

  Room room() const;

  const SleepMap& sleeps_;
  StreamWriter stream_;
  std::optional<AbsoluteClockSink> to_absolute_;
  View view_;
  SessionConfig wish_;
  Nanos end_at_ = kNever;  // It ends once the horizon has passed this.
  size_t backlog_limit_ = 0;
  std::optional<size_t> full_at_;  // Its backlog when it last came to have no room.
  bool choked_ = false;
};

struct HubOptions {
  VmConfig vms;
  bool install_agent = false;
  std::string source_socket;
};

class Hub final : private Sink {
 public:
  // Throws UsageError or Error.
  Hub(EventLoop& loop, const HubOptions& options);
  ~Hub() override;

  std::shared_ptr<Outlet> open(Fd socket, bool absolute_clock);
  // Ends the session once all that has happened until now is in its stream.
  void end(Outlet& outlet);
  // Ends it at once, for a reader that is gone.
  void abandon(Outlet& outlet);
  bool needs_tidying() const { return untidy_; }

  // These run the loop, so they are not for its callbacks.
  // Starts a session, or changes it. Throws Error, and then what ran before goes on as it was.
  void begin(const std::shared_ptr<Outlet>& outlet, const SessionConfig& wish,
             const std::function<void()>& check_interrupt);
  // Turns off what only ended sessions wanted.
  void tidy();
  // Only the programs of `user`, unless that is kNoUid. Throws Error.
  void list(const std::vector<std::string>& vms, Uid user, StreamWriter& out);

  const std::string& socket_path() const { return merger_.socket_path(); }
  size_t held_bytes() const { return merger_.engine().held_bytes(); }
  std::vector<MachineStatus> machines();
  // As given to --vm.
  bool has_vm(const std::string& vm);

 private:
  void write(const SharedBatch& batch) override;
  void flush() override;
  void finish() override {}

  std::optional<wire::Start> request_of(const std::string& machine) const;
  SessionFilter choice_of(const SessionConfig& wish) const;
  void share_backlogs();

  void apply(Patience patience);
  void on_round();
  void close(Outlet& outlet);

  EventLoop& loop_;
  std::vector<std::shared_ptr<Outlet>> running_;
  bool untidy_ = false;
  VmPool pool_;
  Merger merger_;
};

}  // namespace hvtrace::service
