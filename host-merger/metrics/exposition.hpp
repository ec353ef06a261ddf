// Prometheus's text format.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace hvtrace::metrics {

struct Family {
  std::string_view name;
  std::string_view type;  // counter, gauge or histogram.
  std::string_view help;
};

using Labels = std::vector<std::pair<std::string_view, std::string>>;

// A label's value as it is exposed: valid UTF-8 with no control characters, and at most 128 bytes of the
// name. One that is cut ends with a hash of the whole, so that two stay apart.
std::string label_value(std::string_view name);

// Samples may be added in any order. Those with the same labels are added up, since a collector refuses a
// whole file that has a series twice.
class Exposition {
 public:
  // A histogram's series have a `suffix`, such as "_bucket".
  void add(const Family& family, const Labels& labels, double value, std::string_view suffix = {});
  void add(const Family& family, const Labels& labels, Nanos time, std::string_view suffix = {}) {
    add(family, labels, std::chrono::duration<double>(time).count(), suffix);
  }
  void count(const Family& family, const Labels& labels, uint64_t value, std::string_view suffix = {}) {
    add(family, labels, static_cast<double>(value), suffix);
  }

  std::string text() const;

 private:
  struct Samples {
    Family family;
    std::vector<std::pair<std::string, double>> in_order{};
    std::map<std::string, size_t> places{};
  };

  std::map<std::string_view, Samples> families_;
};

}  // namespace hvtrace::metrics
