// ftrace's text as a file of its own, packed by atrace, or in a systrace page.
#include <zlib.h>

#include "base/error.hpp"
#include "base/handles.hpp"
#include "import/ftrace_text.hpp"
#include "import/importers.hpp"

namespace hvtrace::import {
namespace {

constexpr std::string_view kAtraceHeading = "TRACE:\n";
constexpr std::string_view kDataTag = R"(<script class="trace-data")";
// Pages from before 2015 have the text in a string, whose lines end with these.
constexpr std::string_view kOldDataStart = "var linuxPerfData = \"\\";
constexpr std::string_view kOldLineEnd = "\\n\\";

// `atrace -z` prints a heading, and then one zlib stream.
void read_packed(ByteStream& bytes, Stage& stage, FtraceText& text) {
  z_stream stream{};
  if (::inflateInit(&stream) != Z_OK) throw std::bad_alloc();
  const Owned<z_stream, ::inflateEnd> owner{&stream};
  std::string lines;
  std::string piece(size_t{64} << 10, '\0');
  uint64_t number = 0;
  int code = Z_OK;
  while (code == Z_OK) {
    const std::string_view input = bytes.peek(1).substr(0, piece.size());
    stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(input.data()));
    stream.avail_in = static_cast<uInt>(input.size());
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = static_cast<uInt>(piece.size());
    code = ::inflate(&stream, Z_NO_FLUSH);
    bytes.skip(input.size() - stream.avail_in);
    lines.append(piece, 0, piece.size() - stream.avail_out);
    size_t start = 0;
    for (size_t end = 0; (end = lines.find('\n', start)) != std::string::npos; start = end + 1)
      text.add_line(std::string_view(lines).substr(start, end - start), ++number);
    lines.erase(0, start);
    if (lines.size() > ByteStream::kMaxLineBytes)
      throw Error("line " + std::to_string(number + 1) + " is longer than 4 MiB");
  }
  if (code == Z_STREAM_END) return text.add_line(lines, number + 1);
  stage.reject("line " + std::to_string(number + 1), "the packed data is cut short or damaged here");
}

// Skips the viewer, whose lines may be of any length. Returns the opening that it found, or nothing.
std::string_view skip_to_data(ByteStream& bytes) {
  const size_t longest = std::max(kDataTag.size(), kOldDataStart.size());
  for (std::string_view ahead; !(ahead = bytes.peek(2 * longest)).empty();) {
    const size_t tag = ahead.find(kDataTag);
    const size_t first = std::min(tag, ahead.substr(0, tag).find(kOldDataStart));
    if (first == std::string_view::npos) {
      bytes.skip(ahead.size() < 2 * longest ? ahead.size() : ahead.size() - longest);
      continue;
    }
    bytes.skip(first);
    bytes.next_line();
    return first == tag ? kDataTag : kOldDataStart;
  }
  return {};
}

void read_page(ByteStream& bytes, Stage& stage, FtraceText& text) {
  bool found = false;
  for (std::string_view opening; !(opening = skip_to_data(bytes)).empty(); found = true) {
    const std::string_view ahead = bytes.peek(256).substr(0, 256);
    if (const size_t first = ahead.find_first_not_of(" \t\r\n");
        first != std::string_view::npos && ahead[first] == '{') {
      import_chrome_within(bytes, stage);
      continue;
    }
    // The viewer's lines are not counted, so these numbers start at each piece of data.
    for (uint64_t number = 1; const auto line = bytes.next_line(); ++number) {
      const bool is_old = opening == kOldDataStart;
      const bool is_last =
          is_old ? !line->ends_with('\\') : line->find("</script>") != std::string_view::npos;
      const size_t end = !is_old   ? line->find("</script>")
                         : is_last ? std::min(line->rfind("\\n\""), line->rfind('"'))
                                   : line->rfind(kOldLineEnd);
      text.add_line(line->substr(0, end), number);
      if (is_last) break;
    }
    text.finish();
  }
  if (!found) throw Error("it is a web page with no trace in it; save the trace that it shows as a file");
}

}  // namespace

bool is_web_page(std::string_view head) {
  return head.starts_with("<!DOCTYPE html") || head.starts_with("<!doctype html") ||
         head.starts_with("<html");
}

std::optional<size_t> packed_atrace_start(std::string_view head) {
  constexpr size_t kLongestBanner = 128;
  const size_t heading = head.substr(0, kLongestBanner).find(kAtraceHeading);
  if (heading == std::string_view::npos) return std::nullopt;
  const size_t start = heading + kAtraceHeading.size();
  const bool packed = head.substr(start).starts_with("\x78\x9c") ||
                      head.substr(start).starts_with("\x78\x01") ||
                      head.substr(start).starts_with("\x78\xda");
  return packed ? std::optional(start) : std::nullopt;
}

void import_ftrace_text(ByteStream& bytes, Stage& stage) {
  FtraceText text(stage);
  bytes.skip_byte_order_mark();
  const std::string_view head = bytes.peek(1024);
  if (is_web_page(head.substr(std::min(head.find_first_not_of(" \t\r\n"), head.size())))) {
    read_page(bytes, stage, text);
  } else if (const auto start = packed_atrace_start(head)) {
    bytes.skip(*start);
    read_packed(bytes, stage, text);
  } else {
    while (const auto line = bytes.next_line()) text.add_line(*line, bytes.line_number());
  }
  text.finish();
}

}  // namespace hvtrace::import
