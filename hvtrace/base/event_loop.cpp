#include "base/event_loop.hpp"

#include <fcntl.h>

#include <asio/io_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/post.hpp>
#include <asio/signal_set.hpp>
#include <asio/steady_timer.hpp>

#include "base/assert.hpp"
#include "base/error.hpp"

namespace hvtrace {
namespace {

// An Asio object that waits again after each callback. A completion holds it only weakly, so one that is
// already queued when the subscription ends finds nothing to call.
template <class Object>
struct Waiter {
  explicit Waiter(asio::io_context& io) : object(io) {}
  Object object;
  std::function<void(int)> callback;
  bool subscribed = true;
};

template <class Object>
class WaiterHandle final : public EventLoop::Subscription {
 public:
  explicit WaiterHandle(std::shared_ptr<Waiter<Object>> waiter) : waiter_(std::move(waiter)) {}
  ~WaiterHandle() override {
    waiter_->subscribed = false;
    // A callback that is running keeps the waiter alive, and the last close must be the caller's.
    if constexpr (requires { waiter_->object.close_duplicate(); }) waiter_->object.close_duplicate();
  }

 private:
  std::shared_ptr<Waiter<Object>> waiter_;
};

// `start(object, completion)` begins one wait.
template <class Object, class Start>
void wait(const std::shared_ptr<Waiter<Object>>& waiter, Start start, bool repeat) {
  start(waiter->object, [weak = std::weak_ptr(waiter), start, repeat](asio::error_code error, int value = 0) {
    const auto alive = weak.lock();
    if (!alive || !alive->subscribed || error) return;
    alive->callback(value);
    if (repeat && alive->subscribed) wait(alive, start, repeat);
  });
}

template <class Object, class Start>
EventLoop::Handle subscribe(std::shared_ptr<Waiter<Object>> waiter, EventLoop::Callback callback, Start start,
                            bool repeat) {
  if (callback) waiter->callback = [callback = std::move(callback)](int) { callback(); };
  wait(waiter, start, repeat);
  return std::make_unique<WaiterHandle<Object>>(std::move(waiter));
}

// Asio's descriptor would close ours, and epoll keeps a closed duplicate whose file is still open.
struct Descriptor : asio::posix::stream_descriptor {
  explicit Descriptor(asio::io_context& io) : asio::posix::stream_descriptor(io) {}
  ~Descriptor() { close_duplicate(); }
  void close_duplicate() {
    if (is_open()) ::close(release());
  }
};

EventLoop::Handle watch(asio::io_context& io, int fd, Descriptor::wait_type type,
                        EventLoop::Callback callback) {
  // A duplicate, because epoll takes each descriptor once and a caller may watch both directions.
  const int duplicate = ::fcntl(fd, F_DUPFD_CLOEXEC, 0);
  if (duplicate < 0) throw_errno("cannot watch a descriptor", "raise the limit with `ulimit -n`");
  auto waiter = std::make_shared<Waiter<Descriptor>>(io);
  waiter->object.assign(duplicate);
  waiter->object.non_blocking(true);
  const auto start = [type](Descriptor& descriptor, auto done) { descriptor.async_wait(type, done); };
  return subscribe(std::move(waiter), std::move(callback), start, true);
}

EventLoop::Handle time(asio::io_context& io, Nanos delay, EventLoop::Callback callback, bool repeat) {
  const auto start = [delay](asio::steady_timer& timer, auto done) {
    timer.expires_after(delay);
    timer.async_wait(done);
  };
  return subscribe(std::make_shared<Waiter<asio::steady_timer>>(io), std::move(callback), start, repeat);
}

// A task that is suspended in until(). It lives in that task's frame, so cancelling the task ends the wait.
struct WaitingTask {
  struct Suspend : std::suspend_always {
    void await_suspend(std::coroutine_handle<> suspended) const { task->coroutine = suspended; }
    WaitingTask* task;
  };

  WaitingTask(std::vector<WaitingTask*>& waiting, const std::function<bool()>& condition)
      : all(waiting), done(condition) {
    all.push_back(this);
  }
  WaitingTask(const WaitingTask&) = delete;
  ~WaitingTask() { std::erase(all, this); }

  std::vector<WaitingTask*>& all;
  const std::function<bool()>& done;
  std::coroutine_handle<> coroutine;
  bool expired = false;
};

Task<> pass_exception_to(EventLoop& loop, Task<> task) {
  try {
    co_await task;
  } catch (...) {
    loop.post([error = std::current_exception()] { std::rethrow_exception(error); });
  }
}

}  // namespace

struct EventLoop::Context {
  // False if no task can go on.
  bool resume_one() {
    const auto can_go_on = [](const WaitingTask* task) { return task->expired || task->done(); };
    const auto found = std::find_if(waiting.begin(), waiting.end(), can_go_on);
    if (found == waiting.end()) return false;
    (*found)->coroutine.resume();
    return true;
  }

  std::vector<WaitingTask*> waiting;
  bool running = false;
  asio::io_context io{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running{io.get_executor()};
};

EventLoop::EventLoop() : context_(std::make_unique<Context>()) {}
EventLoop::~EventLoop() = default;

EventLoop::Handle EventLoop::on_readable(int fd, Callback callback) {
  return watch(context_->io, fd, Descriptor::wait_read, std::move(callback));
}

EventLoop::Handle EventLoop::on_writable(int fd, Callback callback) {
  return watch(context_->io, fd, Descriptor::wait_write, std::move(callback));
}

EventLoop::Handle EventLoop::on_signals(std::initializer_list<int> signals,
                                        std::function<void(int)> callback) {
  auto waiter = std::make_shared<Waiter<asio::signal_set>>(context_->io);
  for (const int signal : signals) waiter->object.add(signal);
  waiter->callback = std::move(callback);
  const auto start = [](asio::signal_set& set, auto done) { set.async_wait(done); };
  return subscribe(std::move(waiter), nullptr, start, true);
}

EventLoop::Handle EventLoop::after(Nanos delay, Callback callback) {
  return time(context_->io, delay, std::move(callback), false);
}

EventLoop::Handle EventLoop::every(Nanos period, Callback callback) {
  return time(context_->io, period, std::move(callback), true);
}

void EventLoop::post(Callback callback) { asio::post(context_->io, std::move(callback)); }

Task<bool> EventLoop::until(std::function<bool()> done, Nanos limit) {
  if (done()) co_return true;
  WaitingTask task(context_->waiting, done);
  Handle deadline;
  if (limit != kNever) deadline = after(limit, [&task] { task.expired = true; });
  co_await WaitingTask::Suspend{{}, &task};
  co_return !task.expired || done();
}

Task<> EventLoop::sleep(Nanos delay) {
  co_await until([] { return false; }, delay);
}

Task<> EventLoop::spawn(Task<> task) {
  Task<> spawned = pass_exception_to(*this, std::move(task));
  spawned.start();
  return spawned;
}

Task<bool> EventLoop::unless(std::function<bool()> cancelled, Task<> task) {
  // A local variable, so that it is cancelled before the caller goes on.
  Task<> own = std::move(task);
  own.start();
  co_await until([&] { return !own.running() || cancelled(); });
  if (own.running()) co_return false;
  own.result();
  co_return true;
}

bool EventLoop::run_until(const std::function<bool()>& done, Nanos limit) {
  HVTRACE_ASSERT(!context_->running);
  context_->running = true;
  const std::unique_ptr<Context, void (*)(Context*)> leave(
      context_.get(), [](Context* context) { context->running = false; });
  bool expired = false;
  const Handle deadline = limit == kNever ? nullptr : after(limit, [&] { expired = true; });
  while (!done()) {
    if (expired) return false;
    if (!context_->resume_one()) context_->io.run_one();
  }
  return true;
}

}  // namespace hvtrace
