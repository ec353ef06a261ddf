#include "query/slice_spec.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cctype>

#include "base/error.hpp"
#include "base/text.hpp"
#include "model/slices.hpp"

namespace hvtrace::query {
namespace {

using Form = SliceSpec::Form;

// With what is added to it, a probe's text stays below its own limit of 2,048 bytes.
constexpr size_t kMaxSliceBytes = 1900;
constexpr size_t kMaxSliceName = 64;
constexpr size_t kMaxSlices = 64;
constexpr size_t kMaxChosenFields = 32;
constexpr size_t kMaxAlternatives = 16;
// So much of a slice's name goes into those of its probes, which have 63 bytes.
constexpr size_t kNameInProbe = 32;

bool consists_of(std::string_view text, std::string_view signs) {
  return !text.empty() && std::all_of(text.begin(), text.end(), [&](char byte) {
    return std::isalnum(static_cast<uint8_t>(byte)) != 0 || signs.find(byte) != std::string_view::npos;
  });
}

class SliceParser {
 public:
  explicit SliceParser(const std::string& text) { spec_.text = text; }

  SliceSpec parse() {
    if (spec_.text.size() > kMaxSliceBytes)
      throw UsageError("a slice is longer than 1,900 bytes; shorten it");
    const auto is_control = [](char byte) {
      return byte != '\t' && std::iscntrl(static_cast<uint8_t>(byte)) != 0;
    };
    if (std::any_of(spec_.text.begin(), spec_.text.end(), is_control))
      fail("has a control character", "give each slice its own --slice");
    const std::vector<std::string_view> words = split(spec_.text, " \t");
    const std::string place = parse_head(words.empty() ? "" : words[0]);
    if (words.size() - 1 > kMaxChosenFields) fail("has too many fields", "give at most 32");
    for (size_t i = 1; i < words.size(); ++i) parse_setting(words[i]);
    if (spec_.is_function()) parse_function(place);
    if (spec_.form == Form::kStaticProbes) parse_static_probes(place);
    if (spec_.form == Form::kSystemCalls) parse_system_calls(place);
    if (spec_.form == Form::kEvents) parse_events(place);
    return spec_;
  }

 private:
  [[noreturn]] void fail(const std::string& problem, const std::string& remedy) const {
    throw UsageError("the slice '" + printable(spec_.text) + "' " + problem + "; " + remedy);
  }

  // Returns what follows the form's colon.
  std::string parse_head(std::string_view word) {
    const Pattern head(word);
    const size_t equals = head.event.find('=');
    const size_t colon = head.event.find(':');
    if (head.excludes || equals == std::string::npos || equals > colon)
      fail("has no name", "write it as in query=uprobe:/usr/bin/server:run_query");
    spec_.name = head.event.substr(0, equals);
    if (!consists_of(spec_.name, "_.-") || spec_.name.size() > kMaxSliceName)
      fail("has a bad name", "use up to 64 letters, digits, '_', '.' and '-'");
    constexpr std::array<std::string_view, 5> kForms{"uprobe", "kprobe", "usdt", "syscall", "event"};
    const auto* form =
        std::find(kForms.begin(), kForms.end(), head.event.substr(equals + 1, colon - equals - 1));
    if (form == kForms.end() || colon == std::string::npos)
      fail("is of no known form", "follow its name with uprobe:, kprobe:, usdt:, syscall: or event:");
    spec_.form = static_cast<Form>(form - kForms.begin());
    spec_.machine = head.machine.empty() && spec_.form != Form::kEvents ? "host" : head.machine;
    if (spec_.machine.starts_with('|')) fail("has a bad machine", "give a VM's name, or host");
    return head.event.substr(colon + 1);
  }

  void parse_setting(std::string_view word) {
    const size_t equals = word.find('=');
    const std::string name(word.substr(0, equals));
    if (equals == std::string_view::npos || equals + 1 == word.size() || !consists_of(name, "_"))
      fail("has the bad field '" + printable(word) + "'", "write FIELD=VALUE, as in sql=arg0:string");
    const std::string value(word.substr(equals + 1));
    if (name == "key" && spec_.form == Form::kEvents) return parse_key(value);
    if (name == "nest" && (spec_.form == Form::kEvents || spec_.form == Form::kStaticProbes)) {
      if (value != "yes" && value != "no") fail("has a bad nest=", "give yes or no");
      spec_.nests = value == "yes";
      return;
    }
    const auto has_name = [&](const SliceSpec::Choice& choice) { return choice.name == name; };
    if (name == kMissedEndField || name.starts_with("__") || name.size() > kMaxSliceName ||
        std::any_of(spec_.fields.begin(), spec_.fields.end(), has_name)) {
      fail("cannot have the field '" + name + "', or has it twice", "give it another name");
    }
    if (spec_.form >= Form::kSystemCalls && !consists_of(value, "_.-"))
      fail("has the bad field '" + printable(word) + "'", "name a field of its events, as in size=count");
    spec_.fields.push_back({name, value});
  }

  std::vector<std::string> alternatives(std::string_view list) const {
    const std::vector<std::string_view> parts = split(list, ",");
    if (parts.empty() || parts.size() > kMaxAlternatives)
      fail("has a part that is empty or too long", "list 1 to 16 names there");
    return {parts.begin(), parts.end()};
  }

  void parse_key(const std::string& value) {
    const size_t dots = value.find("..");
    spec_.begin.key = alternatives(value.substr(0, dots));
    spec_.end.key = dots == std::string::npos ? spec_.begin.key : alternatives(value.substr(dots + 2));
    if (spec_.begin.key.size() != spec_.end.key.size())
      fail("has a key of unequal sides", "write it as in key=id, key=dev,sector or key=pid..next_pid");
  }

  std::string on_machine(const std::string& event) const {
    return spec_.machine.empty() ? event : spec_.machine + "/" + event;
  }

  // A probe is named after all that it does, so that sessions share equal ones and never clash.
  void add_probe(SliceSpec::Edge& edge, const std::string& written) {
    const std::string whole = written + " " + std::string(kFrameField) + "=$stack:u64";
    std::string name = "slice_" + spec_.name.substr(0, kNameInProbe);
    std::replace_if(
        name.begin(), name.end(), [](char byte) { return byte == '.' || byte == '-'; }, '_');
    name += "_" + std::to_string(XXH64(whole.data(), whole.size(), 0));
    edge.events.emplace_back(on_machine("probe:" + name));
    spec_.probes.push_back({written, on_machine(name + "=" + whole)});
  }

  // Turns the fields into the arguments of the first probe and of the last. `for_end` may change a value.
  template <class ForEnd>
  std::pair<std::string, std::string> take_arguments(ForEnd for_end) {
    std::pair<std::string, std::string> arguments;
    for (SliceSpec::Choice& field : std::exchange(spec_.fields, {})) {
      std::string& list = for_end(field.from) ? arguments.second : arguments.first;
      list += " " + field.name + "=" + field.from;
    }
    return arguments;
  }

  void parse_function(const std::string& place) {
    const auto [at_entry, at_return] =
        take_arguments([](const std::string& value) { return value.find("$retval") != std::string::npos; });
    const std::string space = spec_.form == Form::kUserFunction ? "u" : "k";
    add_probe(spec_.begin, space + "probe:" + place + at_entry);
    add_probe(spec_.end, space + "retprobe:" + place + at_return);
  }

  void parse_static_probes(const std::string& place) {
    const size_t dots = place.rfind("..");
    const size_t colon = place.rfind(':');
    if (dots == std::string::npos || colon == std::string::npos || colon > dots)
      fail("needs a file and two of its probes", "write it as in usdt:/FILE:query__start..query__done");
    const auto [at_start, at_end] = take_arguments([](std::string& value) {
      constexpr std::string_view kOfEnd = "end.";
      const size_t mark = value.find("end.arg");
      if (mark != std::string::npos) value.erase(mark, kOfEnd.size());
      return mark != std::string::npos;
    });
    const std::string file = "usdt:" + place.substr(0, colon + 1);
    for (const std::string& name : alternatives(place.substr(colon + 1, dots - colon - 1)))
      add_probe(spec_.begin, std::string(file).append(name).append(at_start));
    for (const std::string& name : alternatives(place.substr(dots + 2)))
      add_probe(spec_.end, std::string(file).append(name).append(at_end));
  }

  void parse_system_calls(const std::string& place) {
    for (const std::string& glob : alternatives(place)) {
      if (!consists_of(glob, "_*?[]!-")) fail("names no system call", "give a glob such as fsync or 'p*64'");
      spec_.begin.events.emplace_back(on_machine("syscalls:" + std::string(kCallEntryPrefix) + glob));
      spec_.end.events.emplace_back(on_machine("syscalls:" + std::string(kCallExitPrefix) + glob));
    }
  }

  void add_events(SliceSpec::Edge& edge, std::string_view list) {
    for (const std::string& text : alternatives(list)) {
      const Pattern pattern(text);
      if (pattern.excludes || pattern.event.empty() || pattern.is_default() || text.starts_with('|'))
        fail("has the bad pattern '" + printable(text) + "'", "give a glob over [machine/]category:name");
      edge.events.emplace_back(pattern.machine.empty() ? on_machine(text) : text);
    }
  }

  void parse_events(std::string_view place) {
    const size_t dots = place.find("..");
    if (dots == std::string_view::npos)
      fail("needs two events", "write it as in event:irq:softirq_entry..irq:softirq_exit");
    add_events(spec_.begin, place.substr(0, dots));
    add_events(spec_.end, place.substr(dots + 2));
    const std::string& from = spec_.begin.events.front().machine;
    const std::string& to = spec_.end.events.front().machine;
    spec_.crosses_machines = !from.empty() && !to.empty() && from != to;
    if (spec_.crosses_machines && !spec_.has_key())
      fail("ends on another machine, and so on another thread", "add key=FIELD");
    if (spec_.nests && spec_.has_key()) fail("has a key, and so cannot nest", "leave out nest=yes");
  }

  SliceSpec spec_;
};

}  // namespace

std::string SliceSpec::event_name() const { return std::string(kSliceCategory) + ":" + name; }

SliceSpec parse_slice(const std::string& text) { return SliceParser(text).parse(); }

std::vector<SliceSpec> parse_slices(std::span<const std::string> texts) {
  if (texts.size() > kMaxSlices) throw UsageError("there are more than 64 slices; give fewer");
  std::vector<SliceSpec> slices;
  for (auto text = texts.begin(); text != texts.end(); ++text) {
    if (std::find(texts.begin(), text, *text) == text) slices.push_back(parse_slice(*text));
  }
  return slices;
}

}  // namespace hvtrace::query
