#include "import/input.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/handles.hpp"
#include "base/text.hpp"

namespace hvtrace::import {
namespace {

constexpr size_t kReadBytes = size_t{256} << 10;
// A read that meets damaged gzip data gives nothing, so each is small.
constexpr unsigned kGzipReadBytes = 512;

}  // namespace

std::string InputOptions::stem() const {
  const auto folders = split(path, "/");
  const auto parts = split(folders.empty() ? "" : folders.back(), ".");
  return path == "-" ? "stdin" : parts.empty() ? "input" : std::string(parts.front());
}

bool has_a_time(std::string_view line) {
  std::string shape(line.substr(0, 256));
  std::replace_if(
      shape.begin(), shape.end(), [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  std::erase(shape, ' ');
  const bool starts_with_clock =
      (shape.starts_with('0') || shape.starts_with('[')) && shape.find("0:00:00") != std::string::npos;
  return starts_with_clock || shape.starts_with("[0") || shape.find("0.000000") != std::string::npos;
}

std::optional<int64_t> parse_scaled(std::string_view text, int shift) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  if (const size_t mark = text.find_first_of("eE"); mark != std::string_view::npos) {
    const auto exponent =
        parse_integer<int16_t>(text.substr(mark + (text.substr(mark + 1).starts_with('+') ? 2 : 1)));
    if (!exponent) return std::nullopt;
    shift += *exponent;
    text = text.substr(0, mark);
  }
  const size_t point = std::min(text.find('.'), text.size());
  if (text.empty() || text == ".") return std::nullopt;
  int64_t whole_digits = static_cast<int64_t>(point) + shift;  // Still to come.
  Int128 value = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (at == point) continue;
    if (text[at] < '0' || text[at] > '9' || value > kNever.count()) return std::nullopt;
    value = whole_digits > 0 ? value * 10 + (text[at] - '0')
                             : value + (whole_digits == 0 && text[at] >= '5' ? 1 : 0);
    --whole_digits;
  }
  for (; whole_digits > 0 && value != 0 && value <= kNever.count(); --whole_digits) value *= 10;
  if (value > kNever.count()) return std::nullopt;
  return static_cast<int64_t>(negative ? -value : value);
}

Rate parse_rate(std::string_view text) {
  const size_t unit_start = std::min(text.find_first_not_of("0123456789.e+"), text.size());
  std::string unit;
  for (const char letter : text.substr(unit_start)) {
    if (letter != ' ') unit += static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  }
  const int exponent = unit.empty() || unit == "hz" ? 0
                       : unit == "khz"              ? 3
                       : unit == "mhz"              ? 6
                       : unit == "ghz"              ? 9
                                                    : -1;
  constexpr uint64_t kMillion = 1'000'000;
  const auto microhertz =
      static_cast<uint64_t>(parse_scaled(text.substr(0, unit_start), exponent + 6).value_or(0));
  const uint64_t common = std::gcd(microhertz, kMillion);
  const Rate rate{microhertz / common, kMillion / common};
  if (exponent < 0 || !rate.valid()) {
    throw UsageError("'" + std::string(text) +
                     "' is not a rate; give a number and a unit (Hz, kHz, MHz, GHz), such as 19.2MHz");
  }
  return rate;
}

Nanos parse_signed_duration(std::string_view text) {
  if (text.starts_with('-')) return -parse_duration(text.substr(1));
  return parse_duration(text.substr(text.starts_with('+') ? 1 : 0));
}

SyncPoint parse_sync(std::string_view text) {
  const size_t equals = text.find('=');
  const std::string_view left = text.substr(0, equals);
  const auto ticks =
      left.starts_with("0x") ? parse_integer<int64_t>(left.substr(2), 16) : parse_integer<int64_t>(left);
  if (equals == std::string_view::npos || !ticks || *ticks < -kNever.count() || *ticks > kNever.count()) {
    throw UsageError("'" + std::string(text) +
                     "' is not TICKS=NS; give a reading of the input's clock and the "
                     "trace's time then, such as 19200000=5000000000");
  }
  const auto nanos = parse_scaled(text.substr(equals + 1), 0);
  return {Stamp{*ticks}, nanos ? Nanos{*nanos} : parse_signed_duration(text.substr(equals + 1))};
}

ByteStream::ByteStream(const std::string& path) {
  Fd fd(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status {};
  if (!fd || ::fstat(fd.get(), &status) != 0) throw_errno("cannot be read", "check its name");
  size_ = S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : 0;
  if (S_ISREG(status.st_mode)) modified_ = std::chrono::seconds{status.st_mtime};
  gzFile file = ::gzdopen(fd.get(), "rb");
  if (file == nullptr) throw std::bad_alloc();
  fd.release();
  // What zlib has inflated ahead is lost at damaged data too, and a small file would lose it all.
  if (size_ < kReadBytes) ::gzbuffer(file, kGzipReadBytes / 2);
  file_.reset(file, ::gzclose);
}

void ByteStream::fill(size_t bytes) {
  if (!file_ || ended_) return;
  const size_t old = next_ - std::min(next_, kRewindBytes);
  buffer_.erase(0, old);
  dropped_ += old;
  next_ -= old;
  size_t filled = buffer_.size();
  buffer_.resize(std::max(next_ + bytes, filled + kReadBytes));
  while (filled < buffer_.size() && !ended_) {
    const auto wanted = static_cast<unsigned>(
        std::min<size_t>(buffer_.size() - filled, compressed() ? kGzipReadBytes : INT32_MAX));
    const int got = ::gzread(file_.get(), buffer_.data() + filled, wanted);
    int code = Z_OK;
    ::gzerror(file_.get(), &code);
    if (got < 0 && code == Z_ERRNO) throw_errno("cannot be read", "check its name");
    if (got < 0 && code == Z_MEM_ERROR) throw std::bad_alloc();
    filled += static_cast<size_t>(std::max(got, 0));
    ended_ = got < 0 || static_cast<unsigned>(got) < wanted;
    if (ended_ && code != Z_OK) damage_ = code == Z_BUF_ERROR ? "cut short" : "damaged";
  }
  buffer_.resize(filled);
}

std::string_view ByteStream::take(size_t bytes) {
  const std::string_view taken = peek(bytes).substr(0, bytes);
  skip(taken.size());
  return taken;
}

void ByteStream::skip_byte_order_mark() {
  if (peek(3).starts_with("\xEF\xBB\xBF")) skip(3);
}

std::optional<std::string_view> ByteStream::next_line() {
  for (size_t wanted = 1; true;) {
    const std::string_view bytes = peek(wanted);
    if (bytes.empty()) return std::nullopt;
    const auto ends_line = [](char byte) { return byte == '\n' || byte == '\r'; };
    const auto length =
        static_cast<size_t>(std::find_if(bytes.begin(), bytes.end(), ends_line) - bytes.begin());
    if (length > kMaxLineBytes) {
      throw Error("line " + std::to_string(lines_ + 1) +
                  " is longer than 4 MiB; if it is no text, give --format");
    }
    // One byte past a CR tells whether an LF belongs to it.
    if (length + 1 >= bytes.size() && bytes.size() >= wanted) {
      wanted = bytes.size() + 1;
      continue;
    }
    ++lines_;
    skip(std::min(bytes.size(), length + (bytes.substr(length).starts_with("\r\n") ? 2 : 1)));
    const std::string_view line = bytes.substr(0, length);
    if (line.find_first_not_of(std::string_view(" \t\0\x1a", 4)) != std::string_view::npos) return line;
    wanted = 1;
  }
}

bool ByteStream::compressed() const { return file_ && ::gzdirect(file_.get()) == 0; }

double ByteStream::done() const {
  return size_ == 0 ? -1 : static_cast<double>(::gzoffset(file_.get())) / static_cast<double>(size_);
}

}  // namespace hvtrace::import
