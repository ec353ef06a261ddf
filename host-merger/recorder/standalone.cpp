#include "recorder/standalone.hpp"

#include "recorder/recorder.hpp"

namespace hvtrace {
namespace {

// Holds a session's batches back until it is opened, so that a start that fails leaves the files untouched.
class Gate final : public SessionOutput {
 public:
  explicit Gate(SessionOutput& next) : next_(next) {}

  void open() {
    open_ = true;
    for (const SharedBatch& batch : std::exchange(held_, {})) next_.write(batch);
    held_bytes_ = 0;
    next_.flush();
  }

  size_t backlog() const override { return held_bytes_ + next_.backlog(); }
  void write(const SharedBatch& batch) override {
    if (open_) return next_.write(batch);
    held_.push_back(batch);
    held_bytes_ += batch->bytes();
  }
  void flush() override {
    if (open_) next_.flush();
  }
  void finish() override {}

 private:
  SessionOutput& next_;
  std::vector<SharedBatch> held_;
  size_t held_bytes_ = 0;
  bool open_ = false;
};

class StandaloneSession final : public SessionLink {
 public:
  StandaloneSession(EventLoop& loop, bool exact_sync)
      : recorder_(loop, {.standalone = true, .exact_sync = exact_sync}) {}

  Task<> begin(SessionConfig config, SessionOutput& output) override {
    if (!session_) {
      auto gate = std::make_unique<Gate>(output);
      gate_ = gate.get();
      session_ = recorder_.open(std::move(gate), config.absolute_clock);
    }
    co_await recorder_.begin(session_, config);
    gate_->open();
  }
  Task<> end() override { return recorder_.shut_down(); }

  bool running() const override { return session_ && session_->running(); }
  StartReport start_report() const override { return session_ ? session_->start_report() : StartReport{}; }
  bool cut_short() const override { return session_ && session_->choked(); }
  const std::string& source_socket() const override { return recorder_.socket_path(); }

 private:
  Recorder recorder_;
  std::shared_ptr<Session> session_;
  Gate* gate_ = nullptr;  // The session owns it.
};

}  // namespace

std::unique_ptr<SessionLink> make_standalone_session(EventLoop& loop, bool exact_sync) {
  return std::make_unique<StandaloneSession>(loop, exact_sync);
}

}  // namespace hvtrace
