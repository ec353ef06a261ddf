// The collector's side of one connection from the SDK.
#pragma once

#include <memory>

#include "sources/programs/arena_reader.hpp"
#include "sources/source.hpp"
#include "wire/local_messages.hpp"

namespace hvtrace {

class LocalSource {
 public:
  // What all connections of a collector share.
  struct Shared {
    CycleClock cycles{};
    Nanos next_warning{};
  };

  LocalSource(SourceContext& context, Shared& shared, Fd socket, const local::Configure& configuration);

  void configure(const local::Configure& configuration);
  // `now` was read before the call. The watermark is reported at once, or when the source has answered.
  void flush(Nanos now);
  // As for Source::poll.
  Nanos poll();
  void describe();
  // Ends its part in the recording without waiting for it.
  void leave(Ending ending);

  Pid pid() const { return pid_; }
  Uid user() const { return user_; }
  bool closed() const { return !socket_ && !registered(); }
  // It stays so after it has gone, until its rings are empty.
  bool registered() const { return reader_ != nullptr; }
  // Whether it has yet to answer the flush that began at `time`.
  bool owes_flush(Nanos time) const { return registered() && flush_asked_ == time; }
  bool owes_description() const { return describing_ && socket_; }

 private:
  template <class Action>
  void guarded(Action action);
  void send_configuration();
  void listen();
  void expel(const std::string& reason);
  bool may_receive();
  void receive();
  void handle(std::string_view bytes, Fd passed);
  void admit(const local::Register& request, Fd arena);
  void finish_flush(Nanos asked, const local::Flushed& answer);
  void stay_awake();
  void report_samples();
  void begin_leaving(Ending ending);
  void finish_leaving();
  void close();

  SourceContext& context_;
  Shared& shared_;
  Fd socket_;
  Pid pid_;
  Uid user_;
  Namespaces namespaces_;
  local::Configure configuration_;
  bool describing_ = false;
  local::Register registration_;
  LocalSourceId id_{};
  std::unique_ptr<ArenaReader> reader_;
  std::optional<Ending> leaving_;  // Meanwhile its messages wait.
  std::vector<ClockSample> samples_;
  std::optional<Nanos> flush_asked_;
  Nanos previous_flush_{};
  Nanos awake_until_{};      // From then on it is left to wake the collector, if it can.
  bool needs_poll_ = false;  // Because of a message that it has sent.
  Nanos allowance_ends_{};
  size_t allowance_used_ = 0;
  EventLoop::Handle readable_;
  EventLoop::Handle resending_;
  EventLoop::Handle resuming_;
};

}  // namespace hvtrace
