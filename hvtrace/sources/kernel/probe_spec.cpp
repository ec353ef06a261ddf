#include "sources/kernel/probe_spec.hpp"

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"
#include "query/slice_spec.hpp"
#include "record/patterns.hpp"

namespace hvtrace {
namespace {

// The kernel takes names of 63 bytes, and commands of 4,094.
constexpr size_t kMaxEventName = 63;
constexpr size_t kMaxSpecBytes = 2048;
// One field is left for a stack, and two are the kernel's own.
constexpr size_t kMaxArguments = 60;
constexpr std::string_view kReturnSuffix = "_return";

bool in_identifier(char byte) { return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '_'; }
bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::all_of(text.begin(), text.end(), in_identifier);
}

class Parser {
 public:
  explicit Parser(const std::string& text) : text_(text) {}

  ProbeSpec parse() {
    const auto ends_command = [](char byte) {
      return (byte != '\t' && std::iscntrl(static_cast<uint8_t>(byte)) != 0) || byte == '#' || byte == ';' ||
             byte == '\xa0';  // The kernel's isspace is Latin-1's.
    };
    if (text_.size() > kMaxSpecBytes) throw UsageError("a probe is longer than 2,048 bytes; shorten it");
    if (std::any_of(text_.begin(), text_.end(), ends_command))
      fail("has a control character, a no-break space, '#' or ';'", "give each probe its own --probe");
    const std::vector<std::string_view> words = split(text_, " \t");
    if (words.empty() || words[0].starts_with('!')) fail_kind();
    parse_head(Pattern(words[0]).event);
    if (words.size() - 1 > kMaxArguments) fail("has too many arguments", "give at most 60");
    for (size_t i = 1; i < words.size(); ++i) add_argument(words[i]);
    if (spec_.name.empty()) name_after_place();
    return spec_;
  }

 private:
  [[noreturn]] void fail(const std::string& problem, const std::string& remedy) const {
    throw UsageError("the probe '" + printable(text_) + "' " + problem + "; " + remedy);
  }
  [[noreturn]] void fail_kind() const {
    fail("is of no known kind", "start it with kprobe:, kretprobe:, uprobe:, uretprobe: or usdt:");
  }

  void parse_head(std::string_view head) {
    const size_t colon = head.find(':');
    if (const size_t equals = head.find('='); equals < colon) {
      spec_.name = head.substr(0, equals);
      if (!is_identifier(spec_.name) || spec_.name.size() > kMaxEventName)
        fail("has a bad name", "use up to 63 letters, digits and _, with no digit first");
    }
    const size_t start = spec_.name.empty() ? 0 : spec_.name.size() + 1;
    const std::string_view kind = head.substr(start, colon - start);
    if (kind == "usdt" && colon != std::string_view::npos) return parse_static(head.substr(colon + 1));
    const bool in_file = kind == "uprobe" || kind == "uretprobe";
    if (colon == std::string_view::npos || (!in_file && kind != "kprobe" && kind != "kretprobe")) fail_kind();
    spec_.at_return = kind.ends_with("retprobe");
    std::string_view place = head.substr(colon + 1);
    if (in_file) {
      const size_t last = place.rfind(':');
      if (!place.starts_with('/') || last == std::string_view::npos)
        fail("needs a file's full path and a symbol", "write it as in uprobe:/usr/bin/bash:readline");
      if (place.find("::") != std::string_view::npos)
        fail("has a C++ name", "give the mangled one, which `nm` shows");
      spec_.file = place.substr(0, last);
      place.remove_prefix(last + 1);
    }
    parse_place(place);
  }

  void parse_static(std::string_view place) {
    const size_t last = place.rfind(':');
    spec_.symbol = place.substr(last + 1);
    if (!place.starts_with('/') || last == std::string_view::npos || !is_identifier(spec_.symbol))
      fail("needs a file's full path and a probe's name", "`hvtrace list usdt:/FILE` shows those of a file");
    place.remove_suffix(place.size() - last);
    if (const size_t before = place.rfind(':');
        before != std::string_view::npos && is_identifier(place.substr(before + 1))) {
      spec_.provider = place.substr(before + 1);
      place.remove_suffix(place.size() - before);
    }
    spec_.is_static = true;
    spec_.file = place;
  }

  void parse_place(std::string_view place) {
    const bool bare_offset = !spec_.file.empty() && place.starts_with("0x");
    const size_t plus = place.find('+');
    if (!bare_offset) {
      spec_.symbol = place.substr(0, plus);
      // A colon parts a module's name from its symbol.
      const auto in_symbol = [](char byte) { return in_identifier(byte) || byte == '.' || byte == ':'; };
      if (spec_.symbol.empty() || is_digit(spec_.symbol[0]) ||
          !std::all_of(spec_.symbol.begin(), spec_.symbol.end(), in_symbol)) {
        fail("names no symbol", "give one function's name, with no glob");
      }
      if (plus == std::string_view::npos) return;
      place.remove_prefix(plus + 1);
    }
    const auto offset = place.starts_with("0x") ? parse_integer<uint64_t>(place.substr(2), 16)
                                                : parse_integer<uint64_t>(place);
    if (!offset) fail("has a bad offset", "give one such as 16 or 0x10");
    if (spec_.at_return && !bare_offset && *offset != 0)
      fail("has an offset", "put a return probe at a function's start");
    spec_.offset = *offset;
  }

  void add_argument(std::string_view argument) {
    const size_t equals = argument.find('=');
    if (equals == std::string_view::npos || !is_identifier(argument.substr(0, equals)) ||
        equals + 1 == argument.size()) {
      fail("has the bad argument '" + printable(argument) + "'",
           "write NAME=VALUE[:TYPE], as in fd=$arg1:s32");
    }
    spec_.arguments.emplace_back(argument);
  }

  void name_after_place() {
    std::string name = spec_.symbol.empty() ? "at" : spec_.symbol;
    std::replace_if(
        name.begin(), name.end(), [](char byte) { return !in_identifier(byte); }, '_');
    std::string suffix = spec_.offset != 0 ? "_" + std::to_string(spec_.offset) : "";
    if (spec_.at_return) suffix += kReturnSuffix;
    spec_.name = name.substr(0, kMaxEventName - suffix.size()) + suffix;
  }

  const std::string& text_;
  ProbeSpec spec_;
};

}  // namespace

bool ProbeSpec::is_for_slice() const {
  return !arguments.empty() && arguments.back().starts_with(query::kFrameField);
}

std::string ProbeSpec::title() const {
  return is_for_slice() ? "a slice on " + (symbol.empty() ? file : symbol) : event_name();
}

ProbeSpec parse_probe(const std::string& text) { return Parser(text).parse(); }

}  // namespace hvtrace
