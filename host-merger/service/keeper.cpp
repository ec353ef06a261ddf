#include "service/keeper.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <future>
#include <list>

#include "base/command_line.hpp"
#include "base/error.hpp"
#include "base/files.hpp"
#include "base/text.hpp"
#include "recorder/interruption.hpp"
#include "recorder/ledger_notes.hpp"
#include "recorder/recording.hpp"
#include "service/client.hpp"
#include "service/keeper_notes.hpp"

namespace hvtrace::service {
namespace {

// Each holds on to the blocks that the ring would otherwise have let go.
constexpr size_t kMaxReaders = 4;
// A snapshot's reader can be done a moment before its writer has said so.
constexpr Nanos kLastWordPatience = 5s;
constexpr Nanos kProgressPeriod = 1s;
constexpr Nanos kPipeStep = 500ms;

// Gives the error, which the reader gets too, or nothing if all was written.
std::string write_snapshot(const Storage::Player& play, Fd socket) {
  StreamWriter writer(std::move(socket));
  try {
    play(writer);
    return {};
  } catch (const std::exception& error) {
    writer.fail(error.what());
    return error.what();
  }
}

class Keeper {
 public:
  // Throws Error.
  Keeper(EventLoop& loop, std::string name, const RecordingConfig& config)
      : loop_(loop),
        name_(std::move(name)),
        first_outputs_(config.outputs),
        connection_(std::make_shared<Connection>(loop, connect_or_throw())) {}

  // Waits until the session runs. Throws Error.
  Task<> start(const RecordingConfig& config) { return interruption_.guard(open(config)); }

  // A start has gone well only once its guests have joined. Then `tell` gets an error or nothing. The keeper
  // goes on with its work meanwhile.
  void when_start_settles(std::function<void(const std::string&)> tell) {
    settling_.remove_if([](const Task<>& task) { return !task.running(); });
    settling_.push_back(loop_.spawn(await_guests(std::move(tell))));
  }

  // Until the session is removed, the service ends, or a signal comes.
  Task<> run() {
    const MessageTap tap([this](const std::string& text) { note(text); });
    const EventLoop::Handle reporting = loop_.every(kProgressPeriod, [this] { report_progress(); });
    connection_->outwaits_stop = [this] { return interruption_.signal() == 0; };
    const auto must_end = [this] { return removed_ || connection_->closed() || interruption_.signal() != 0; };
    while (!must_end()) {
      co_await loop_.until(
          [&] { return must_end() || recording_->should_stop() || !connection_->orders.empty(); });
      if (recording_->should_stop()) co_await stop();
      if (!connection_->orders.empty()) co_await answer_next_order();
    }
    co_await stop();
    co_await loop_.until([this] {
      return snapshots_under_way_ == 0 && std::ranges::none_of(settling_, std::mem_fn(&Task<>::running));
    });
    if (!unread_ || removed_) co_return;
    const Storage::Player play = co_await recording_->storage().contents();
    try {
      std::vector<std::string> paths{name_ + ".hvt"};
      play(open_first_free<Outputs>(paths)->sink());
    } catch (const Error& error) {
      fail(error.what());
      throw;
    }
  }

 private:
  bool has_ring() const { return recording_->config().storage.mode == StorageMode::kRing; }

  void note(const std::string& text) {
    notes_.add(text);
    connection_->tell(Note{text.substr(0, kMaxNoteBytes)});
  }

  void fail(const std::string& error) {
    failure_ = error.substr(0, kMaxErrorBytes);
    connection_->tell(Note{failure_, true});
  }

  // The loop's thread only waits for the others, which write the files.
  void report_progress() {
    const std::deque<Connection::Incoming>& waiting = connection_->orders;
    const bool wanted =
        waiting.empty() ? wants_progress_ : std::get<Order>(waiting.front().message).wants_progress;
    if (wanted && progress_.has_advanced()) connection_->tell(Progress{});
  }

  Task<> await_guests(std::function<void(const std::string&)> tell) {
    const auto is_settled = [this] {
      return recording_->start_report().settled || (!recording_->running() && !stopping_);
    };
    for (Silence silence = connection_->new_silence();;) {
      const bool settled = co_await loop_.until(is_settled, kProgressPeriod);
      if (settled) break;
      if (silence.outlasts(kProgressPeriod, {.running = ClientLimits{}.answer}))
        co_return tell(silence.complaint() + ". The session has begun, and a guest has yet to join it");
      connection_->tell(Progress{});
    }
    const std::string failure = recording_->start_report().failure;
    tell(failure.empty() || !recording_->running() ? failure : failure + "; the session runs without it");
  }

  // The earlier recording stays until the new one runs.
  Task<> open(RecordingConfig config) {
    auto recording = std::make_unique<Recording>(loop_, config);
    Task<> starting = recording->start(std::make_unique<Subscription>(loop_, connection_, name_, config));
    try {
      co_await starting;
    } catch (const Error&) {
      // Only a DSP's helper has failed, and the session must still be stopped in the usual way.
      if (recording->running()) recording_ = std::move(recording);
      throw;
    }
    recording_ = std::move(recording);
    on_running();
  }

  void on_running() {
    unread_ = has_ring();
    failure_.clear();
    ++runs_;
  }

  Task<> stop() {
    if (!recording_->running()) co_return;
    stopping_ = true;
    try {
      co_await recording_->stop();
      for (const std::string& sentence : ledger_notes(recording_->storage().catalog())) warn(sentence);
      co_await recording_->close();
      unread_ &= recording_->config().outputs.empty();
      if (const std::string absence = recording_->start_report().failure; !absence.empty()) fail(absence);
      if (!connection_->complaint.empty())
        fail("the trace lacks its end: " + std::exchange(connection_->complaint, {}));
    } catch (const std::exception& error) {
      fail(error.what());
    }
    stopping_ = false;
  }

  Task<> resume() {
    if (recording_->running()) throw Error("'" + name_ + "' is running already");
    if (has_ring()) {
      co_await recording_->restart();
      co_return on_running();
    }
    RecordingConfig config = recording_->config();
    config.outputs = first_free(first_outputs_);
    co_await open(config);
    inform("recording to " + config.outputs.front());
  }

  Task<> update(const Order& order) {
    SessionConfig changed = recording_->config().session;
    if (!order.patterns.empty()) changed.sources.patterns = order.patterns;
    if (!order.processes.empty() || order.all_processes) changed.sources.processes = order.processes;
    return recording_->change(std::move(changed));
  }

  Task<> snapshot(const Order& order, Fd& socket) {
    readers_.remove_if([](const auto& reader) { return reader.wait_for(0s) == std::future_status::ready; });
    if (snapshots_under_way_ >= kMaxReaders)
      throw Error("four snapshots of '" + name_ + "' are under way; wait for one");
    co_await recording_->await_horizon(order.given);
    const Storage::Player play = co_await recording_->storage().contents();
    // A stopped ring has been read only once its reader has taken all of it.
    const uint64_t whole_run = recording_->running() ? 0 : runs_;
    const auto write = [this, play, whole_run](Fd to) {
      loop_.post([this, whole_run, error = write_snapshot(play, std::move(to))] {
        --snapshots_under_way_;
        if (!error.empty()) return warn("a snapshot was not finished: " + error);
        if (whole_run == runs_) unread_ = false;
      });
    };
    readers_.push_back(std::async(std::launch::async, write, std::move(socket)));
    ++snapshots_under_way_;
  }

  Task<> clear(const Order& order) {
    if (!has_ring())
      co_return inform("'" + name_ + "' holds no records in memory; its files stay as they are");
    co_await recording_->await_horizon(order.given);
    co_await recording_->storage().clear();
    unread_ = recording_->running();
  }

  Task<> replace() {
    if (recording_->running())
      throw Error("'" + name_ + "' is running already; stop it, or choose another name");
    co_await loop_.until([this] { return !unread_ || snapshots_under_way_ == 0; }, kLastWordPatience);
    if (unread_) {
      throw Error("'" + name_ +
                  "' holds records that nobody has read; take a snapshot of it, clear it, or start "
                  "it again with no options");
    }
    removed_ = true;
  }

  Task<> stop_and_tell() {
    co_await stop();
    if (!failure_.empty()) throw Error(failure_);
    if (unread_ && !removed_)
      inform("'" + name_ + "' keeps its ring; `hvtrace snapshot " + name_ + "` writes it");
  }

  Task<> obey(const Order& order, Fd& passed) {
    switch (order.verb) {
      case Verb::kResume:
        return resume();
      case Verb::kUpdate:
        return update(order);
      case Verb::kSnapshot:
        return snapshot(order, passed);
      case Verb::kClear:
        return clear(order);
      case Verb::kReplace:
        return replace();
      case Verb::kRemove:
        removed_ = true;
        break;
      case Verb::kStop:
        break;
    }
    return stop_and_tell();
  }

  Task<> answer_next_order() {
    Connection::Incoming incoming = std::move(connection_->orders.front());
    connection_->orders.pop_front();
    const auto& order = std::get<Order>(incoming.message);
    const bool stops = order.verb == Verb::kStop || order.verb == Verb::kRemove;
    const bool starts = order.verb == Verb::kResume || order.verb == Verb::kReplace;
    // Whoever stops it, or starts it anew, is also told what has happened in its last run, such as that a
    // trigger stopped it. Others are told only what their own order has brought about.
    const bool tells_all = stops || (starts && !recording_->running());
    KeeperNotes earlier = tells_all ? KeeperNotes{} : std::exchange(notes_, {});
    const std::string old_failure = stops ? "" : failure_;
    wants_progress_ = order.wants_progress;
    Answer answer;
    try {
      co_await obey(order, incoming.passed);
    } catch (const std::exception&) {
      answer = answer_for_exception();
    }
    wants_progress_ = false;
    answer.notes = std::exchange(notes_, std::move(earlier)).take();
    if (!old_failure.empty())
      add_note(answer, "warning: '" + name_ + "' had stopped with an error: " + old_failure);
    answer.ticket = order.ticket;
    if (order.verb != Verb::kResume || answer.outcome != Outcome::kDone) co_return connection_->tell(answer);
    when_start_settles([this, answer](const std::string& failure) mutable {
      if (!failure.empty()) answer = {Outcome::kFailed, failure, answer.notes, {}, answer.ticket};
      connection_->tell(answer);
    });
  }

  EventLoop& loop_;
  std::string name_;
  std::vector<std::string> first_outputs_;
  Interruption interruption_{loop_};
  std::shared_ptr<Connection> connection_;
  std::unique_ptr<Recording> recording_;
  std::list<std::future<void>> readers_;
  size_t snapshots_under_way_ = 0;
  uint64_t runs_ = 0;
  KeeperNotes notes_;
  ThreadProgress progress_;
  bool wants_progress_ = false;  // The order in hand does.
  std::string failure_;
  bool unread_ = false;  // The ring has records that are in no file.
  bool removed_ = false;
  bool stopping_ = false;
  std::list<Task<>> settling_;
};

// Whoever reads our output, or waits for our terminal's jobs, must not wait for the keeper.
void leave_terminal() {
  ::setsid();
  const Fd null{::open("/dev/null", O_RDWR | O_CLOEXEC)};
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(null.get(), fd);
}

// The keeper writes one byte once its session runs, and then the start's error, if there is one.
int await_keeper(const std::string& name, Pid keeper, const Fd& pipe) {
  std::string told;
  for (Silence silence("the keeper of '" + name + "'", keeper);;) {
    pollfd ready{pipe.get(), POLLIN, 0};
    if (::poll(&ready, 1, kPipeStep / 1ms) <= 0) {
      if (silence.outlasts(kPipeStep, {})) throw NoAnswer(silence.complaint());
      continue;
    }
    std::array<char, 1024> bytes{};
    const ssize_t count = ::read(pipe.get(), bytes.data(), bytes.size());
    if (count <= 0) break;
    told.append(bytes.data(), static_cast<size_t>(count));
  }
  if (told.size() > 1) throw Error(told.substr(1));
  if (!told.empty()) return 0;
  int status = 0;
  ::waitpid(raw(keeper), &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}

}  // namespace

int start_keeper(const std::string& name, const RecordingConfig& config) {
  ::close_range(STDERR_FILENO + 1, UINT_MAX, 0);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  Fd waits{ends[0]};
  Fd tells{ends[1]};
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start the session's keeper");
  if (child > 0) {
    tells.reset();
    return await_keeper(name, Pid{child}, waits);
  }
  EventLoop loop;
  Keeper keeper(loop, name, config);
  check(config.dsp);
  loop.run(keeper.start(config));
  leave_terminal();
  if (!write_all(tells.get(), "+")) return 1;
  keeper.when_start_settles([&](const std::string& failure) {
    write_all(tells.get(), failure.substr(0, kMaxErrorBytes));
    tells.reset();
  });
  loop.run(keeper.run());
  return 0;
}

}  // namespace hvtrace::service
