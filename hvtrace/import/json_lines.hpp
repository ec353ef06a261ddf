// Records as `dump` writes them: as JSON lines, or as the rows of a CSV file with the same keys.
#pragma once

#include "import/json_object.hpp"
#include "import/places.hpp"

namespace hvtrace::import {

struct BadLine {
  std::string why;
};

class RecordLines {
 public:
  explicit RecordLines(Stage& stage);

  // Throws BadLine.
  void add(const JsonObject& object);

 private:
  std::optional<int64_t> whole_number(std::string_view key, int64_t least, int64_t most) const;
  bool is_true(std::string_view key) const;
  Place read_place() const;
  EventKind read_kind(bool has_duration) const;
  void read_draft();

  Stage& stage_;
  std::string stem_;
  Unwrapper unwrapper_{stage_};
  const JsonObject* object_ = nullptr;  // The one at hand.
  Draft draft_;
};

}  // namespace hvtrace::import
