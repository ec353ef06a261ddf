#include "metrics/exposition.hpp"

#include <fmt/core.h>

#include "base/text.hpp"

namespace hvtrace::metrics {
namespace {

constexpr size_t kMostLabelBytes = 128;

}  // namespace

std::string label_value(std::string_view name) {
  if (name.size() <= kMostLabelBytes) return printable(name);
  return fmt::format("{}~{:08x}", printable(name.substr(0, kMostLabelBytes)),
                     static_cast<uint32_t>(std::hash<std::string_view>()(name)));
}

void Exposition::add(const Family& family, const Labels& labels, double value, std::string_view suffix) {
  std::string series = std::string(family.name).append(suffix);
  for (char separator = '{'; const auto& [key, name] : labels) {
    series.append(1, std::exchange(separator, ',')).append(key).append("=\"");
    for (const char byte : label_value(name))
      series.append(byte == '"' || byte == '\\' ? "\\" : "").push_back(byte);
    series += '"';
  }
  if (!labels.empty()) series += '}';
  Samples& samples = families_.try_emplace(family.name, Samples{family}).first->second;
  const auto [place, is_new] = samples.places.try_emplace(series, samples.in_order.size());
  if (is_new) samples.in_order.emplace_back(std::move(series), 0);
  samples.in_order[place->second].second += value;
}

std::string Exposition::text() const {
  std::string all;
  for (const auto& [name, samples] : families_) {
    all += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, samples.family.help, samples.family.type);
    for (const auto& [series, value] : samples.in_order) all += fmt::format("{} {}\n", series, value);
  }
  return all;
}

}  // namespace hvtrace::metrics
