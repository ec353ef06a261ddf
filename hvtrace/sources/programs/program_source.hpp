// The programs and devices that register through the SDK, as a kind of source.
#pragma once

#include <list>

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
  std::string reason_to_refuse(Uid user) const;
  void refuse(const std::string& reason);
  void switch_to(ProgramConfig config);

  SourceContext& context_;
  LocalSource::Shared shared_;
  SourceSocket socket_;
  ProgramConfig config_;
  bool recording_ = false;
  Nanos flush_began_{};
  Nanos next_refusal_warning_{};
  std::list<LocalSource> connections_;
  EventLoop::Handle accepting_;
};

}  // namespace hvtrace
