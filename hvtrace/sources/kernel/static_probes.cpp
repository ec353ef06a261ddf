#include "sources/kernel/static_probes.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "base/error.hpp"
#include "base/text.hpp"
#include "sources/kernel/elf_file.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxSitesOfProbe = 256;
constexpr size_t kMaxOperands = 12;
// A line has under 700 bytes, so a listing fits in a packet and in a frame.
constexpr size_t kProbesPerListing = 128;

bool in_symbol_name(char byte) {
  return std::isalnum(static_cast<uint8_t>(byte)) != 0 || byte == '_' || byte == '.';
}

std::optional<int64_t> assembler_number(std::string_view text) {
  const bool negative = text.starts_with('-');
  if (negative || text.starts_with('+')) text.remove_prefix(1);
  const auto size =
      text.starts_with("0x") ? parse_integer<uint64_t>(text.substr(2), 16) : parse_integer<uint64_t>(text);
  return size ? std::optional(static_cast<int64_t>(negative ? 0 - *size : *size)) : std::nullopt;
}

// The kernel names only whole registers. Empty for one that it cannot fetch.
std::string kernel_register(std::string_view name) {
  if (!name.starts_with('%')) {
    const bool general = name.size() > 1 && (name[0] == 'x' || name[0] == 'w') &&
                         parse_integer<uint8_t>(name.substr(1)).value_or(UINT8_MAX) <= 30;
    return general ? "%x" + std::string(name.substr(1)) : name == "sp" ? "%sp" : "";
  }
  name.remove_prefix(1);
  for (const std::string whole : {"ax", "bx", "cx", "dx", "si", "di", "bp", "sp"}) {
    const std::string lowest = (whole[1] == 'x' ? whole.substr(0, 1) : whole) + "l";
    if (name == whole || name == "e" + whole || name == "r" + whole || name == lowest) return "%" + whole;
  }
  if (name.ends_with('d') || name.ends_with('w') || name.ends_with('b')) name.remove_suffix(1);
  const int number = name.starts_with('r') ? parse_integer<int>(name.substr(1)).value_or(0) : 0;
  return number >= 8 && number <= 15 ? "%r" + std::to_string(number) : "";
}

std::string fetch_at(std::string_view base, std::string_view distance) {
  const std::string known = kernel_register(base);
  const std::optional<int64_t> offset = distance.empty() ? 0 : assembler_number(distance);
  if (known.empty() || !offset) return {};
  return (*offset < 0 ? "" : "+") + std::to_string(*offset) + "(" + known + ")";
}

// As in "counts+8" or "8+counts".
void parse_variable(std::string_view text, ProbeOperand& operand) {
  const std::vector<std::string_view> terms = split(text, "+");
  if (terms.empty() || terms.size() > 2) return;
  const bool number_first = assembler_number(terms.front()).has_value();
  const std::string_view name = number_first ? terms.back() : terms.front();
  const auto offset = terms.size() == 1 ? 0 : assembler_number(number_first ? terms.front() : terms.back());
  if (!offset || assembler_number(name) || !std::all_of(name.begin(), name.end(), in_symbol_name)) return;
  operand.variable = name;
  operand.from_variable = *offset;
}

ProbeOperand parse_operand(std::string_view text) {
  ProbeOperand operand;
  if (const size_t at = text.find('@'); at != std::string_view::npos) {
    operand.is_signed = text.starts_with('-');
    const char size = text[operand.is_signed ? 1 : 0];
    if (size == '1' || size == '2' || size == '4') operand.bytes = static_cast<uint32_t>(size - '0');
    text.remove_prefix(at + 1);
  }
  const size_t open = text.find('(');
  if (const auto number = assembler_number(text.substr(text.starts_with('$') ? 1 : 0))) {
    operand.is_constant = true;
    operand.fetch = "\\" + std::to_string(*number);
  } else if (text.starts_with('[') && text.ends_with(']')) {
    const std::vector<std::string_view> parts = split(text, "[], #");
    if (!parts.empty() && parts.size() <= 2)
      operand.fetch = fetch_at(parts[0], parts.size() == 2 ? parts[1] : "");
  } else if (text.ends_with("(%rip)")) {
    parse_variable(text.substr(0, open), operand);
  } else if (open != std::string_view::npos && text.ends_with(')')) {
    operand.fetch = fetch_at(text.substr(open + 1, text.size() - open - 2), text.substr(0, open));
  } else {
    operand.fetch = kernel_register(text);
  }
  return operand;
}

std::string as_hex(uint64_t number) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

// Puts one probe's arguments in the kernel's terms, site by site.
class SiteWriter {
 public:
  SiteWriter(const ProbeSpec& spec, const ElfFile& file, const std::vector<ProbeSite>& sites)
      : spec_(spec), file_(file), sites_(sites) {
    for (const ProbeSite& site : sites) operands_.push_back(parse_operands(site.operands));
  }

  std::string place(size_t site) const {
    std::string text = spec_.file + ":" + as_hex(sites_[site].offset);
    if (sites_[site].semaphore != 0) text += "(" + as_hex(sites_[site].semaphore) + ")";
    for (const std::string& argument : spec_.arguments) text += " " + translate(argument, site);
    return text;
  }

 private:
  // Replaces the argN in FIELD=VALUE[:TYPE], if it has one.
  std::string translate(const std::string& argument, size_t site) const {
    constexpr std::string_view kPrefix = "arg";
    const size_t value = argument.find('=') + 1;
    const size_t start = std::max(value, argument.rfind('(') + 1);
    if (argument.compare(start, 1 + kPrefix.size(), "$arg") == 0)
      throw Error("'" + argument +
                  "' is for a function; a static probe's arguments are arg0, arg1 and so on");
    if (argument.compare(start, kPrefix.size(), kPrefix) != 0) return argument;
    const size_t digits = start + kPrefix.size();
    const size_t end = std::min(argument.find_first_of("):", digits), argument.size());
    const size_t number = parse_integer<size_t>(argument.substr(digits, end - digits)).value_or(SIZE_MAX);
    std::string fetch = fetch_of(number, site, argument);
    std::string rest = argument.substr(end);
    if (start == value && rest.empty()) rest = ":" + common_type(number);
    // The kernel takes a string from the place that it is given, and the argument is a pointer to it.
    if (start == value && (rest == ":string" || rest == ":ustring")) fetch = "+0(" + fetch + ")";
    return argument.substr(0, start) + fetch + rest;
  }

  std::string fetch_of(size_t number, size_t site, const std::string& argument) const {
    const std::vector<ProbeOperand>& operands = operands_[site];
    if (number >= operands.size()) {
      throw Error("'" + argument + "' is no argument of " + spec_.symbol + ", which has " +
                  (operands.empty() ? "none" : "up to arg" + std::to_string(operands.size() - 1)) +
                  "; `hvtrace list usdt:" + spec_.file + "` shows them");
    }
    const ProbeOperand& operand = operands[number];
    if (!operand.fetch.empty()) return operand.fetch;
    const auto address =
        operand.variable.empty() ? std::nullopt : file_.address_of_variable(operand.variable);
    if (!address) {
      throw Error("the kernel cannot fetch '" + argument + "' of " + spec_.symbol +
                  ", whose arguments are at " + printable(sites_[site].operands) + "; leave it out");
    }
    // The kernel adds this to the probe's address less the probe's offset.
    const uint64_t origin = sites_[site].address - sites_[site].offset;
    return "@+" + as_hex(*address + static_cast<uint64_t>(operand.from_variable) - origin);
  }

  // The kernel wants one type for all sites. The narrowest is in place at each, and a constant fits any.
  std::string common_type(size_t number) const {
    const auto width = [](const ProbeOperand* one) { return std::pair(one->is_constant, one->bytes); };
    const ProbeOperand* narrowest = nullptr;
    for (const std::vector<ProbeOperand>& operands : operands_) {
      if (number < operands.size() && (narrowest == nullptr || width(&operands[number]) < width(narrowest)))
        narrowest = &operands[number];
    }
    return narrowest != nullptr ? narrowest->type() : ProbeOperand().type();
  }

  const ProbeSpec& spec_;
  const ElfFile& file_;
  const std::vector<ProbeSite>& sites_;
  std::vector<std::vector<ProbeOperand>> operands_;  // By site.
};

[[noreturn]] void throw_no_such_probe(const ProbeSpec& spec, const std::vector<ProbeSite>& sites) {
  if (sites.empty())
    throw Error("'" + spec.file + "' has no static probes; use uprobe: on one of its functions");
  std::vector<std::string> names;
  names.reserve(sites.size());
  for (const ProbeSite& site : sites) names.push_back(site.name);
  const Suggestion close = nearest(spec.symbol, names);
  const std::string wanted = spec.provider.empty() ? spec.symbol : spec.provider + ":" + spec.symbol;
  throw Error("'" + spec.file + "' has no static probe '" + wanted + "'; " +
              (close.edits > 0 && close.edits <= 2 ? "did you mean '" + printable(close.text) + "'? " : "") +
              "`hvtrace list usdt:" + spec.file + "` shows them all");
}

}  // namespace

std::vector<ProbeOperand> parse_operands(std::string_view text) {
  std::vector<ProbeOperand> operands;
  while (operands.size() < kMaxOperands && text.find_first_not_of(' ') != std::string_view::npos) {
    text.remove_prefix(text.find_first_not_of(' '));
    size_t end = text.find(' ');
    // On arm64 there is a space inside "[sp, 12]".
    if (text.find('[') < end) end = text.find(' ', std::min(text.find(']'), text.size()));
    operands.push_back(parse_operand(text.substr(0, end)));
    text.remove_prefix(std::min(end, text.size()));
  }
  return operands;
}

StaticPlaces places_of_static_probe(const ProbeSpec& spec) {
  const ElfFile file(spec.file);
  const std::vector<ProbeSite> all = file.probe_sites();
  std::vector<ProbeSite> sites;
  for (const ProbeSite& site : all) {
    // A linker that folds equal functions leaves several notes for one site.
    const auto is_same = [&](const ProbeSite& other) { return other.offset == site.offset; };
    if (site.name != spec.symbol || (!spec.provider.empty() && site.provider != spec.provider) ||
        std::any_of(sites.begin(), sites.end(), is_same)) {
      continue;
    }
    sites.push_back(site);
    if (sites.size() > kMaxSitesOfProbe)
      throw Error(spec.symbol + " has more than 256 sites; choose another probe");
  }
  if (sites.empty()) throw_no_such_probe(spec, all);
  const SiteWriter writer(spec, file, sites);
  StaticPlaces places;
  for (size_t site = 0; site < sites.size(); ++site) places.sites.push_back(writer.place(site));
  // The kernel sets a semaphore in the first writable mapping of its page. While a program is being loaded,
  // that is the wrong one of two, as lld lays them out.
  if (sites.front().semaphore != 0 && file.is_written_twice(sites.front().semaphore)) {
    places.warning = "the kernel can turn on the probes of '" + spec.file +
                     "' only in programs that already run; start them first, or link the file with " +
                     "-z separate-loadable-segments";
  }
  return places;
}

std::vector<wire::Listing> list_static_probes(const std::string& file) {
  std::vector<wire::Listing> listings{{std::string(kStaticProbeSource)}};
  std::map<std::string, std::pair<std::string, size_t>>
      probes;  // The operands of the first site, and the sites.
  try {
    for (const ProbeSite& site : ElfFile(file).probe_sites())
      ++probes.try_emplace(site.provider + ":" + site.name, site.operands, 0).first->second.second;
  } catch (const Error& error) {
    listings.front().problem = error.what();
  }
  for (const auto& [name, probe] : probes) {
    std::string line = name;
    for (size_t number = 0; const ProbeOperand& operand : parse_operands(probe.first))
      line += " arg" + std::to_string(number++) + ":" + operand.type();
    if (probe.second > 1) line += " (" + std::to_string(probe.second) + " sites)";
    if (listings.back().events.size() == kProbesPerListing)
      listings.push_back({std::string(kStaticProbeSource)});
    listings.back().events.push_back(std::move(line));
  }
  return listings;
}

}  // namespace hvtrace
