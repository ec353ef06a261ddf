#include "export/parquet/encoder.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "base/files.hpp"
#include "base/installation.hpp"
#include "base/text.hpp"

namespace hvtrace::columns {
namespace {

constexpr Nanos kEncoderPatience = 1min;

template <class Value>
std::string_view bytes_in(const Value& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace

Encoder::Encoder() : errors_(::memfd_create("errors", MFD_CLOEXEC)) {
  const std::string path = find_part(kProgram,
                                     "Parquet needs Apache Arrow's libparquet; install micromamba, so that "
                                     "`./run build` fetches it, or see docs/install.md");
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("cannot make a socket pair");
  socket_.reset(ends[0]);
  const Fd theirs{ends[1]};
  program_.emplace(ChildOptions{
      .command = {path}, .input = theirs.get(), .output = theirs.get(), .errors = errors_.get()});
}

void Encoder::fail(const std::string& otherwise) {
  program_.reset();
  const std::string said = trimmed(read_file(descriptor_path(errors_)).value_or(""));
  throw Error("cannot write '" + unanswered_.front().path() + "': " + kProgram + " " +
              (said.empty() ? otherwise : "failed: " + said));
}

void Encoder::wait_for(short events) {
  pollfd ready{socket_.get(), events, 0};
  if (TEMP_FAILURE_RETRY(::poll(&ready, 1, kEncoderPatience / 1ms)) == 0)
    fail("has done nothing for " + format_duration(kEncoderPatience));
  if ((ready.revents & ~POLLOUT) != 0) take_answers();
}

void Encoder::take_answers() {
  std::array<char, size_t{64} << 10> buffer;
  while (!unanswered_.empty()) {
    uint64_t length = UINT64_MAX;
    if (received_.size() >= sizeof length) std::memcpy(&length, received_.data(), sizeof length);
    if (length != UINT64_MAX && received_.size() - sizeof length >= length) {
      unanswered_.front().write(std::string_view(received_).substr(sizeof length, length));
      unanswered_.pop_front();
      received_.erase(0, sizeof length + length);
      continue;
    }
    const ssize_t got = TEMP_FAILURE_RETRY(::recv(socket_.get(), buffer.data(), buffer.size(), MSG_DONTWAIT));
    if (got < 0 && errno == EAGAIN) return;
    if (got <= 0) fail("has ended before its time");
    received_.append(buffer.data(), static_cast<size_t>(got));
  }
}

// The program may be waiting to give an answer, so that is taken meanwhile.
void Encoder::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent =
        TEMP_FAILURE_RETRY(::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL));
    if (sent < 0 && errno != EAGAIN) fail("has ended before its time");
    sent < 0 ? wait_for(POLLIN | POLLOUT) : bytes.remove_prefix(static_cast<size_t>(sent));
  }
}

void Encoder::ask(const Request& request, std::span<const std::string_view> blocks,
                  const OutputFile& output) {
  unanswered_.push_back(output.share());
  send(bytes_in(request));
  for (const std::string_view block : blocks) {
    send(bytes_in(uint64_t{block.size()}));
    send(block);
  }
}

void Encoder::catch_up() {
  while (!unanswered_.empty()) wait_for(POLLIN);
}

}  // namespace hvtrace::columns
