// Events whose names a program chooses: kernels, labels and ranges.
#pragma once

#include <hvtrace/source.h>

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace hvtrace::coproc {

// All of an event but its name. A table tells shapes apart by their addresses, so they are never freed.
struct Shape {
  const char* category;
  hvt_kind kind;
  std::vector<hvt_field> fields;
};

class NamedEvent {
 public:
  static constexpr size_t kMostFields = 15;
  using Values = std::array<hvt_value, kMostFields + 1>;

  // `given` has one value for each field of the shape.
  Values values(std::span<const hvt_value> given) const;

  std::string name;
  const hvt_event* event = nullptr;  // Null if it could not be defined.
  const hvt_event* end = nullptr;    // For a begin.
};

// Any thread. Once it is full, further names share the event `(other)`, and are in its field `full_name`.
class EventTable {
 public:
  // A begin takes two of a source's 65,535 events.
  static constexpr size_t kMostNames = 16'384;

  // A name that is too long is cut, and ends in a hash of the whole so that it stays distinct.
  std::shared_ptr<const NamedEvent> find(hvt_source* source, const Shape& shape, std::string_view name);

 private:
  struct OfShape {
    std::map<std::string, std::shared_ptr<const NamedEvent>, std::less<>> named;
    std::optional<NamedEvent> other;
  };

  std::mutex mutex_;
  std::map<const Shape*, OfShape> shapes_;
  size_t names_ = 0;
};

}  // namespace hvtrace::coproc
