#include "cli/keeper.hpp"

#include <fcntl.h>
#include <sys/wait.h>

#include "base/error.hpp"
#include "base/machine_clock.hpp"
#include "base/text.hpp"
#include "cli/feed.hpp"
#include "cli/summary.hpp"
#include "service/client.hpp"
#include "storage/storage.hpp"

namespace hvtrace::cli {
namespace {

using service::Verb;

// Each holds on to the blocks that the ring would otherwise have let go.
constexpr size_t kMaxReaders = 4;
constexpr size_t kMaxNotes = 100;

class Keeper {
 public:
  // Returns once the session runs. Throws Error.
  Keeper(std::string name, RecordingConfig plan)
      : name_(std::move(name)),
        plan_(std::move(plan)),
        first_outputs_(plan_.outputs),
        connection_(loop_, service::connect_or_throw(), [this] { interruption_.check(); }) {
    check(plan_.dsp);
    open();
    connection_.check_interrupt = [] {};
  }

  // Until the session is removed, the service ends, or a signal comes.
  void run() {
    const MessageTap tap([this](const std::string& text) { note(text); });
    const EventLoop::Handle on_request =
        loop_.on_signals({SIGUSR1}, [&](int) { storage_->request_snapshot("SIGUSR1"); });
    const auto must_end = [&] { return removed_ || connection_.closed() || interruption_.signal() != 0; };
    while (!must_end()) {
      loop_.run_until([&] { return must_end() || !connection_.orders.empty(); }, running_ ? 20ms : 1s);
      const bool enough = storage_->poll(subscription_->horizon());
      if (running_ && (enough || absolute_now() - began_ >= plan_.duration || !subscription_->running()))
        stop();
      if (!connection_.orders.empty()) answer_next_order();
    }
    stop();
    if (!unread_ || removed_) return;
    Outputs last(first_free({name_ + ".hvt"}));
    storage_->contents()(last.sink());
  }

 private:
  bool has_ring() const { return plan_.storage.mode == StorageMode::kRing; }

  void note(const std::string& text) {
    if (notes_.size() < kMaxNotes) notes_.push_back(text.substr(0, 1000));
    connection_.tell(service::Note{text});
  }

  // Until it has succeeded, what there was stays.
  void open() {
    auto kept = std::make_unique<CatalogSink>();
    auto storage = std::make_unique<Storage>(plan_.outputs, plan_.storage, *kept);
    subscription_ = std::make_unique<service::Subscription>(loop_, connection_, request_of(plan_, name_),
                                                            storage->sink());
    storage_ = std::move(storage);
    kept_ = std::move(kept);
    on_running();
  }

  void on_running() {
    running_ = true;
    unread_ = has_ring();
    failure_.clear();
    notes_.clear();
    began_ = absolute_now();
    dsp_helpers_.emplace(loop_, plan_.dsp, subscription_->source_socket());
  }

  void stop() {
    if (!std::exchange(running_, false)) return;
    subscription_->stop();
    storage_->sink().finish();
    if (dsp_helpers_) dsp_helpers_->finish();
    dsp_helpers_.reset();
    for (const std::string& sentence : ledger_notes(kept_->catalog)) warn(sentence);
    try {
      storage_->close();
      unread_ &= plan_.outputs.empty();
    } catch (const Error& error) {
      failure_ = error.what();
      connection_.tell(service::Note{failure_});
    }
  }

  void resume() {
    if (running_) throw Error("'" + name_ + "' is running already");
    if (has_ring()) {
      subscription_->renew(request_of(plan_, name_).wish);
      return on_running();
    }
    plan_.outputs = first_free(first_outputs_);
    open();
    inform("recording to " + plan_.outputs.front());
  }

  void update(const service::Order& order) {
    RecordingConfig changed = plan_;
    wire::Start& sources = changed.wish.sources;
    if (!order.patterns.empty()) sources.patterns = order.patterns;
    if (!order.processes.empty() || order.all_processes) sources.processes = order.processes;
    if (running_) subscription_->renew(request_of(changed, name_).wish);
    plan_ = changed;
  }

  // So that it has all that happened before the order. A stalled source delays this by --max-delay at most.
  void catch_up(const service::Order& order) {
    loop_.run_until([&] { return subscription_->horizon() > order.given || !subscription_->running(); });
  }

  void snapshot(const service::Order& order, Fd socket) {
    readers_.remove_if([](const auto& reader) { return reader.wait_for(0s) == std::future_status::ready; });
    if (readers_.size() >= kMaxReaders)
      throw Error("four snapshots of '" + name_ + "' are under way; wait for one");
    catch_up(order);
    readers_.push_back(
        std::async(std::launch::async, [play = storage_->contents(), to = std::move(socket)]() mutable {
          service::StreamWriter writer(std::move(to));
          play(writer);
        }));
    unread_ &= running_;
  }

  void clear(const service::Order& order) {
    if (!has_ring()) return inform("'" + name_ + "' holds no records in memory; its files stay as they are");
    catch_up(order);
    storage_->clear();
    unread_ = running_;
  }

  void obey(const service::Order& order, Fd passed) {
    switch (order.verb) {
      case Verb::kResume:
        return resume();
      case Verb::kUpdate:
        return update(order);
      case Verb::kSnapshot:
        return snapshot(order, std::move(passed));
      case Verb::kClear:
        return clear(order);
      case Verb::kReplace:
        if (running_) throw Error("'" + name_ + "' is running already; stop it, or choose another name");
        if (unread_) {
          throw Error("'" + name_ +
                      "' holds records that nobody has read; take a snapshot of it, clear it, or start "
                      "it again with no options");
        }
        removed_ = true;
        return;
      case Verb::kRemove:
        removed_ = true;
        return stop();
      case Verb::kStop:
        stop();
        if (!failure_.empty()) throw Error(failure_);
        if (unread_) inform("'" + name_ + "' keeps its ring; `hvtrace snapshot " + name_ + "` writes it");
    }
  }

  void answer_next_order() {
    service::Connection::Incoming incoming = std::move(connection_.orders.front());
    connection_.orders.pop_front();
    const auto& order = std::get<service::Order>(incoming.message);
    // Whoever stops it is also told what has happened since it started, such as that a trigger stopped it.
    const bool stops = order.verb == Verb::kStop || order.verb == Verb::kRemove;
    std::vector<std::string> earlier = stops ? std::vector<std::string>{} : std::exchange(notes_, {});
    service::Answer answer;
    try {
      obey(order, std::move(incoming.passed));
    } catch (const Error&) {
      answer = service::answer_for_exception();
    }
    answer.notes = std::exchange(notes_, order.verb == Verb::kResume ? std::vector<std::string>{} : earlier);
    answer.ticket = order.ticket;
    connection_.tell(answer);
  }

  std::string name_;
  RecordingConfig plan_;
  std::vector<std::string> first_outputs_;
  EventLoop loop_;
  Interruption interruption_{loop_};
  service::Connection connection_;
  std::unique_ptr<CatalogSink> kept_;
  std::unique_ptr<Storage> storage_;
  std::unique_ptr<service::Subscription> subscription_;
  std::optional<DspHelpers> dsp_helpers_;
  std::list<std::future<void>> readers_;
  std::vector<std::string> notes_;
  std::string failure_;
  Nanos began_{};
  bool running_ = false;
  bool unread_ = false;  // The ring has records that are in no file.
  bool removed_ = false;
};

// Whoever reads our output, or waits for our terminal's jobs, must not wait for the keeper.
void leave_terminal() {
  ::setsid();
  const Fd null{::open("/dev/null", O_RDWR | O_CLOEXEC)};
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(null.get(), fd);
}

}  // namespace

int start_keeper(const std::string& name, const RecordingConfig& plan) {
  ::close_range(STDERR_FILENO + 1, UINT_MAX, 0);
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  Fd waits{ends[0]};
  Fd tells{ends[1]};
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start the session's keeper");
  char byte = 0;
  if (child > 0) {
    tells.reset();
    if (::read(waits.get(), &byte, 1) == 1) return 0;
    int status = 0;
    ::waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
  }
  Keeper keeper(name, plan);
  leave_terminal();
  if (::write(tells.get(), &byte, 1) != 1) return 1;
  keeper.run();
  return 0;
}

}  // namespace hvtrace::cli
