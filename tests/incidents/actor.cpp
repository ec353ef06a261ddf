// The incidents' culprits and victims, for hosts and guests. Each runs under a name of its own, by a link.
//   spin [MILLISECONDS]      uses a processor
//   chatter MILLISECONDS     switches between two threads as fast as it can
//   flood FILE MILLISECONDS  keeps the file's disk busy with large writes
//   serve ADDRESS            answers requests over TCP, some of them slowly
//   ask ADDRESS|DEVICE       sends a run of requests to such a server, or through a serial port
//   feed DEVICE              does so with no pause, and prepares each request for 40 ms
//   compute                  handles a run of requests by itself, some of them slowly
//   repeat WORK              handles requests for ever. WORK is read (memory), spin, write (to vda) or sleep;
//                            or rush, which spins with no pause between requests.
// A request is a call of handle_request.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <functional>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "incidents/requests.hpp"

namespace {

using namespace std::chrono_literals;
using namespace hvtrace::test;
using Clock = std::chrono::steady_clock;
using Milliseconds = std::chrono::milliseconds;

constexpr uint16_t kPort = 7000;
constexpr size_t kPage = 4096;

template <class Result>
Result checked(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

[[gnu::always_inline]] inline std::chrono::nanoseconds time_on(clockid_t clock) {
  timespec now{};
  ::clock_gettime(clock, &now);
  return now.tv_sec * 1s + now.tv_nsec * 1ns;
}

// It is part of its caller, and seldom reads the clock, so that a profile shows the caller. By default it
// counts only the time that its thread runs.
[[gnu::always_inline]] inline void spin_for(Milliseconds time, clockid_t clock = CLOCK_THREAD_CPUTIME_ID) {
  for (const auto end = time_on(clock) + time; time_on(clock) < end;) {
    for (int i = 0; i < 200'000; ++i) asm volatile("");
  }
}

// Aligned for direct writes. No two pages are alike, so none can be shared or left out.
char* filled_pages(size_t bytes) {
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  checked(memory == MAP_FAILED ? -1 : 0, "mmap");
  for (size_t word = 0; word < bytes / sizeof word; word += 64) static_cast<size_t*>(memory)[word] = word + 1;
  return static_cast<char*>(memory);
}

bool send_byte(int fd) { return ::write(fd, "x", 1) == 1; }

bool receive_byte(int fd) {
  char byte = 0;
  return ::read(fd, &byte, 1) == 1;
}

}  // namespace

extern "C" {

[[gnu::noinline]] void check_order() { spin_for(2ms); }
[[gnu::noinline]] void rebuild_index() { spin_for(kSlowRequestDelay); }
[[gnu::noinline]] void handle_request(const std::function<void()>& work) { work(); }
}

namespace {

void run_requests(const std::function<void(int)>& work) {
  for (int number = 0; number < kRequestsInARun; ++number) {
    handle_request([&] { work(number); });
    std::this_thread::sleep_for(10ms);
  }
}

void compute(int number) {
  check_order();
  if (is_slow_request(number)) rebuild_index();
}

void chatter(Milliseconds time) {
  std::array<int, 2> there{};
  std::array<int, 2> back{};
  checked(::pipe(there.data()), "pipe");
  checked(::pipe(back.data()), "pipe");
  const std::jthread echo([&] {
    while (receive_byte(there[0]) && send_byte(back[1])) continue;
  });
  const Clock::time_point end = Clock::now() + time;
  while (Clock::now() < end && send_byte(there[1]) && receive_byte(back[0])) continue;
  ::close(there[1]);
}

void flood(const std::string& path, Milliseconds time) {
  constexpr size_t kWriters = 64;
  constexpr size_t kBytes = size_t{4} << 20;
  const int file = checked(::open(path.c_str(), O_WRONLY | O_CREAT | O_DIRECT, 0600), "open");
  // Writes that extend a file would take turns.
  checked(::fallocate(file, 0, 0, kWriters * kBytes), "fallocate");
  const char* data = filled_pages(kBytes);
  const Clock::time_point end = Clock::now() + time;
  std::vector<std::jthread> writers;
  writers.reserve(kWriters);
  for (size_t writer = 0; writer < kWriters; ++writer) {
    writers.emplace_back([=] {
      do {
        checked(::pwrite(file, data, kBytes, static_cast<off_t>(writer * kBytes)), "pwrite");
      } while (Clock::now() < end);
    });
  }
}

int tcp_socket() {
  const int fd = checked(::socket(AF_INET, SOCK_STREAM, 0), "socket");
  const int on = 1;
  checked(::setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  return fd;
}

sockaddr_in address_of(const std::string& text) {
  return {AF_INET, htons(kPort), {::inet_addr(text.c_str())}, {}};
}

// Returns once it listens, and serves in a child.
void serve(const std::string& own_address) {
  const int listener = tcp_socket();
  const sockaddr_in address = address_of(own_address);
  checked(::bind(listener, reinterpret_cast<const sockaddr*>(&address), sizeof address), "bind");
  checked(::listen(listener, 1), "listen");
  if (checked(::fork(), "fork") > 0) return;
  while (true) {
    const int client = checked(::accept(listener, nullptr, nullptr), "accept");
    for (int number = 0; receive_byte(client); ++number) {
      compute(number);
      send_byte(client);
    }
    ::close(client);
  }
}

void request_of(int server) {
  if (!send_byte(server) || !receive_byte(server)) throw std::runtime_error("the server has gone");
}

void ask(const std::string& target) {
  const bool is_port = target.starts_with('/');
  const int server = is_port ? checked(::open(target.c_str(), O_RDWR), "open") : tcp_socket();
  if (!is_port) {
    const sockaddr_in address = address_of(target);
    checked(::connect(server, reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
  }
  run_requests([&](int) { request_of(server); });
}

void feed(const std::string& port) {
  const int server = checked(::open(port.c_str(), O_RDWR), "open");
  for (int number = 0; number < kRequestsInARun; ++number) {
    spin_for(40ms);
    request_of(server);
  }
}

// Prints its pid once its table is ready, and goes on in a child.
void repeat(const std::string& work) {
  constexpr size_t kTableBytes = size_t{4} << 20;
  constexpr size_t kPartBytes = kTableBytes / 8;
  const int disk = work == "write" ? checked(::open("/dev/vda", O_WRONLY | O_DIRECT), "open") : -1;
  char* table = filled_pages(kTableBytes);
  if (const pid_t child = checked(::fork(), "fork"); child > 0) return void(std::printf("%d\n", child));
  for (size_t part = 0;; part = (part + kPartBytes) % kTableBytes) {
    handle_request([&] {
      for (int pass = 0; pass < 10; ++pass) {
        for (size_t at = 0; at < kPartBytes; at += 16) (void)static_cast<volatile char*>(table)[part + at];
      }
      if (work == "spin" || work == "rush") spin_for(20ms);
      if (disk >= 0) checked(::pwrite(disk, table, kPage, 0), "pwrite");
      if (work == "sleep") std::this_thread::sleep_for(10ms);
    });
    if (work != "rush") std::this_thread::sleep_for(work == "sleep" ? 5ms : 20ms);
  }
}

void act(const std::vector<std::string>& words) {
  const std::string& role = words.at(0);
  const auto time = [&](size_t index) { return Milliseconds{std::stol(words.at(index))}; };
  if (role == "spin") return spin_for(words.size() > 1 ? time(1) : 1h, CLOCK_MONOTONIC);
  if (role == "chatter") return chatter(time(1));
  if (role == "flood") return flood(words.at(1), time(2));
  if (role == "serve") return serve(words.at(1));
  if (role == "ask") return ask(words.at(1));
  if (role == "feed") return feed(words.at(1));
  if (role == "compute") return run_requests(compute);
  if (role == "repeat") return repeat(words.at(1));
  throw std::runtime_error("there is no role '" + role + "'");
}

}  // namespace

int main(int argc, char** argv) {
  try {
    act({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s: %s\n", argv[0], error.what());
    return 1;
  }
}
