// The application of the SDK's tests.
//   sdk-app SCENE [ARGUMENT]
#include <dlfcn.h>
#include <fcntl.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <hvtrace/trace.hpp>
#include <map>
#include <string>
#include <thread>
#include <utility>
#include <vector>

// For its disassembly.
extern "C" __attribute__((noinline, used)) void one_event(int64_t first, int64_t second) {
  HVT_INSTANT("app", "pair", "first", first, "second", second);
}

namespace {

using namespace std::chrono_literals;

const char* argument = "";

void check(bool holds) {
  if (!holds) std::abort();
}

void tick(int count) {
  for (int i = 0; i < count; ++i) HVT_INSTANT("app", "tick", "i", i);
}

// The test sends a byte, or closes the pipe.
void await_test() {
  char byte = 0;
  check(::read(STDIN_FILENO, &byte, 1) >= 0);
}

void say(const char* line) {
  std::puts(line);
  std::fflush(stdout);
}

template <class Work>
void in_threads(int count, Work work) {
  std::vector<std::jthread> threads;
  threads.reserve(static_cast<size_t>(count));
  for (int i = 0; i < count; ++i) threads.emplace_back(work);
}

void values() {
  int evaluated = 0;
  const char* const no_text = nullptr;
  HVT_INSTANT("app", "values", "i8", int8_t{-8}, "min", INT64_MIN, "u16", uint16_t{65'535}, "f", 0.25F, "b",
              true, "literal", "a", "view", std::string_view("b\0c", 3), "null", no_text, "bytes",
              hvtrace::Bytes{"\0\xff", 2});
  HVT_INSTANT("other", "lazy", "n", ++evaluated);
  HVT_INSTANT_NAMED("other", std::to_string(++evaluated));
  HVT_INSTANT_NAMED("app", std::string("unwanted"), "n", ++evaluated);
  std::printf("%d %d %d\n", HVT_ENABLED("app", "values"), HVT_ENABLED("other", "lazy"), evaluated);
}

void names() {
  hvtrace::Span span;
  HVT_SPAN_BEGIN_NAMED(span, "app", std::string("span"));
  HVT_SCOPE_NAMED("app", std::string(300, 'x'));
  HVT_COUNTER_NAMED("app", "", 1.5);
  in_threads(3, [] {
    for (int i = 0; i < std::stoi(argument); ++i) HVT_INSTANT_NAMED("job", std::to_string(i), "i", i);
  });
}

void spans() {
  std::vector<hvtrace::Span> open(3);
  for (hvtrace::Span& span : open)
    HVT_SPAN_BEGIN(span, "app", "request", "before", hvt_now(), "path", std::string("/a"));
  HVT_INSTANT("app", "begun");
  await_test();
  std::jthread([spans = std::move(open)]() mutable {
    HVT_INSTANT("app", "ending");
    for (hvtrace::Span& span : spans) span.end();
    HVT_INSTANT("app", "ended");
  }).join();
}

// Each request has four records, on two threads. Every third is committed, in the middle of its slice.
void speculations() {
  for (int request = 0; request < 30; ++request) {
    hvtrace::Speculation speculation;
    const auto inside = [&] {
      const hvtrace::Speculating speculating(speculation);
      HVT_INSTANT("app", "helper", "request", request);
    };
    std::jthread(inside).join();
    const hvtrace::Speculating speculating(speculation);
    HVT_SCOPE("app", "request", "request", request);
    HVT_INSTANT("app", "step", "request", request, "text", "abc");
    if (request % 3 == 0) speculation.commit();
    if (request % 3 == 1) speculation.discard();
    if (request % 3 == 1) speculation.commit();
  }
}

// It has room for ten ticks.
void slow_speculation() {
  hvtrace::Speculation speculation(240);
  {
    const hvtrace::Speculating speculating(speculation);
    tick(15);
  }
  HVT_INSTANT("app", "waiting");
  await_test();
  speculation.commit();
}

void crash() {
  tick(1000);
  hvtrace::Speculation undecided;
  const hvtrace::Speculating speculating(undecided);
  tick(7);
  std::raise(SIGKILL);
}

// A thread's last record comes from the destructor of its thread-local data.
void churn() {
  for (int wave = 0; wave < 100; ++wave) {
    in_threads(5, [] {
      thread_local const struct Last {
        ~Last() { HVT_INSTANT("app", "last"); }
      } last;
      tick(9);
    });
  }
}

// Other threads are writing and defining events at each fork.
void forks() {
  const std::jthread busy([](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) HVT_INSTANT_NAMED("noise", std::to_string(i % 5000));
  });
  HVT_SCOPE("app", "parent");
  for (int child = 0; child < 10; ++child) {
    if (::fork() == 0) {
      tick(10);
      ::_exit(0);
    }
    int status = -1;
    check(::wait(&status) > 0 && status == 0);
  }
}

// The handler interrupts the allocator and the writer. Each thread's first record is the handler's, and most
// of them are of a new event.
void signals() {
  static std::atomic<int> written;
  static thread_local std::atomic<int> handled;
  std::signal(SIGUSR1, [](int) {
    const int interrupted_errno = std::exchange(errno, EDOM);
    const std::array name{static_cast<char>('a' + written % 26), static_cast<char>('a' + written / 26 % 26),
                          '\0'};
    HVT_INSTANT_NAMED("handler", name.data(), "n", 1);
    check(std::exchange(errno, interrupted_errno) == EDOM);
    ++written;
    ++handled;
  });
  hvt_process();
  for (int round = 0; round < 10; ++round) {
    std::atomic<bool> done = false;
    std::jthread interrupted([&] {
      while (handled < 5) {
        void* volatile block = std::malloc(4000);
        std::free(block);
      }
      for (int i = 0; handled < 20; ++i) {
        if (i < 3000) HVT_INSTANT("app", "tick", "i", i);
        if (i < 3000) ++written;
      }
      done = true;
    });
    for (; !done; std::this_thread::sleep_for(20us)) ::pthread_kill(interrupted.native_handle(), SIGUSR1);
  }
  std::printf("%d\n", written.load());
}

void plugins() {
  for (int i = 0; i < 3; ++i) {
    void* plugin = ::dlopen(argument, RTLD_NOW);
    reinterpret_cast<void (*)()>(::dlsym(plugin, "work"))();
    ::dlclose(plugin);
    check(::dlopen(argument, RTLD_NOW | RTLD_NOLOAD) == nullptr);
  }
  say("unloaded");
  await_test();
  tick(1);
}

struct Static {
  Static() {
    if (std::getenv("TRACE_STATICS") != nullptr) HVT_INSTANT("app", "constructor");
  }
  ~Static() {
    if (std::getenv("TRACE_STATICS") != nullptr) HVT_INSTANT("app", "destructor");
  }
} const traced_static;

// A thread still writes while the process exits.
void statics() {
  check(std::atexit([] { HVT_INSTANT("app", "atexit"); }) == 0);
  std::thread([] {
    for (;; std::this_thread::sleep_for(10us)) {
      HVT_SCOPE("noise", "scope");
    }
  }).detach();
  std::this_thread::sleep_for(5ms);
}

// Says who and when it is, as the process itself sees it.
void identity() {
  const auto introduce = [] { HVT_INSTANT("app", "here", "tid", ::gettid(), "before", hvt_now()); };
  introduce();
  hvtrace::Span span;
  HVT_SPAN_BEGIN(span, "app", "span");
  std::jthread([&] {
    ::prctl(PR_SET_NAME, "worker");
    introduce();
    await_test();
  }).join();
  std::jthread(introduce).join();
}

void clock_readings() {
  for (int i = 0; i < 3000; ++i) {
    HVT_INSTANT("app", "reading", "before", hvt_now());
    if (i % 30 == 0) std::this_thread::sleep_for(1ms);
  }
}

// Two threads write, with and without speculation. For each byte from the test, it says how much it holds.
void steady() {
  const auto write = [](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(50us)) {
      HVT_INSTANT("app", "a");
      hvtrace::Speculation speculation(256);
      const hvtrace::Speculating speculating(speculation);
      HVT_INSTANT("app", "b", "text", "abc");
      speculation.commit();
    }
  };
  hvt_process();
  const std::array threads{std::jthread(write), std::jthread(write)};
  say("ready");
  for (char byte = 0; ::read(STDIN_FILENO, &byte, 1) > 0;)
    say(std::to_string(::mallinfo2().uordblks).c_str());
}

// As a daemon does. The SDK's numbers then name a file of the program's.
void closes_descriptors() {
  tick(1);
  ::closefrom(3);
  for (int i = 0; i < 20; ++i) check(::open(argument, O_RDWR | O_CREAT, 0600) >= 0);
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  HVT_INSTANT("app", "new");
  say("closed");
  await_test();
  for (int fd = 3; fd < 23; ++fd) check(::fcntl(fd, F_GETFD) >= 0);
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, void (*)()> scenes{{"values", values},
                                                 {"names", names},
                                                 {"spans", spans},
                                                 {"speculations", speculations},
                                                 {"slow-speculation", slow_speculation},
                                                 {"crash", crash},
                                                 {"churn", churn},
                                                 {"forks", forks},
                                                 {"signals", signals},
                                                 {"plugins", plugins},
                                                 {"statics", statics},
                                                 {"identity", identity},
                                                 {"clock", clock_readings},
                                                 {"steady", steady},
                                                 {"closes-descriptors", closes_descriptors}};
  if (argc < 2) return 2;
  if (argc > 2) argument = argv[2];
  scenes.at(argv[1])();
}
