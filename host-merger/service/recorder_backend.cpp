#include "service/recorder_backend.hpp"

#include "service/stream.hpp"

namespace hvtrace::service {
namespace {

class StreamOutput final : public SessionOutput {
 public:
  StreamOutput(EventLoop& loop, Fd socket, std::optional<StreamRing> ring)
      : stream(loop, std::move(socket), std::move(ring)) {}

  size_t backlog() const override { return stream.backlog(); }
  void begin_run() override { stream.begin_run(); }
  void write(const SharedBatch& batch) override { stream.write(batch); }
  void flush() override { stream.flush(); }
  void finish() override { stream.finish(); }

  StreamWriter stream;
};

class RecorderSession final : public BackendSession {
 public:
  RecorderSession(Recorder& recorder, std::unique_ptr<StreamOutput> output, bool absolute_clock, Pid reader)
      : recorder_(recorder),
        stream_(output->stream),
        session_(recorder.open(std::move(output), absolute_clock)) {
    session_->reader = reader;
    session_->on_start_report = [this](const StartReport& report) { on_start_report(report); };
  }
  // The recorder may still have the session.
  ~RecorderSession() override {
    session_->on_start_report = [](const StartReport&) {};
  }

  Task<> begin(SessionConfig config) override { return recorder_.begin(session_, std::move(config)); }
  void end() override { recorder_.end(*session_); }
  void abandon() override { recorder_.abandon(*session_); }

  State state() const override {
    const Session& session = *session_;
    return {session.running(),       session.choked(),     session.now(),
            session.total().written, session.total().lost, session.backlog()};
  }
  const SessionConfig& config() const override { return session_->config(); }
  size_t unread_bytes() const override { return stream_.unread_bytes(); }

 private:
  Recorder& recorder_;
  StreamWriter& stream_;  // The session owns it.
  std::shared_ptr<Session> session_;
};

}  // namespace

std::shared_ptr<BackendSession> RecorderBackend::open(Fd stream, std::optional<StreamRing> ring,
                                                      bool absolute_clock, Pid reader) {
  return std::make_shared<RecorderSession>(
      recorder_, std::make_unique<StreamOutput>(loop_, std::move(stream), std::move(ring)), absolute_clock,
      reader);
}

}  // namespace hvtrace::service
