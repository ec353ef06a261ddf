// The programs and devices that register through the SDK, as a kind of source.
#pragma once

#include <map>
#include <optional>

#include "sources/programs/local_source.hpp"
#include "sources/programs/program_config.hpp"
#include "sources/programs/source_socket.hpp"

namespace hvtrace {

// Programs stay connected between recordings.
class ProgramSource final : public Source {
 public:
  // `socket_path` is as for SourceSocket. Throws Error.
  ProgramSource(SourceContext& context, const std::string& socket_path);

  const std::string& socket_path() const { return socket_.path(); }

  // Further programs are turned away, while this many are recorded. It cannot go above the default.
  void limit_programs(size_t most);
  // Has the next flush tell of all programs that are being turned away, for a session that has just begun.
  void repeat_refusals() { shared_.refusals.hurry(); }

  void check(const wire::Start& request) const override;
  void configure(const wire::Start& request) override;
  Nanos poll() override;
  void flush(Nanos now) override;
  void list() override;
  void stop() override;
  void finish() override;
  bool owes(Call call) const override;

 private:
  void listen();
  void accept();
  void check_queue();
  std::optional<RefusalCause> cause_to_refuse(const Fd& connection, Pid pid, Uid user) const;
  void receive();
  void remove_if_closed(ConnectionId id);
  void switch_to(ProgramConfig config);

  SourceContext& context_;
  ProgramConfig config_;
  LocalSource::Shared shared_;
  SourceSocket socket_;
  size_t most_connections_ = 0;
  Nanos flush_began_{};
  Nanos next_queue_check_{};
  ConnectionId newest_{};
  std::map<ConnectionId, LocalSource> connections_;
  std::map<Uid, size_t> connections_by_user_;
  EventLoop::Handle receiving_;
  EventLoop::Handle accepting_;
};

}  // namespace hvtrace
