// Adds the slices and counters that some tracers only imply by their events. The events stay as they are, and
// what is derived from them goes to sources of its own.
#pragma once

#include <memory>

#include "import/stage.hpp"

namespace hvtrace::import {

// The stage must be sealed.
void add_meaning(Stage& stage);

// Gets the stage's records in order of time, and adds to the stage.
class Interpreter {
 public:
  virtual ~Interpreter() = default;

  // `schema` lasts until something is added.
  virtual void take(const Event& record, const Schema& schema) = 0;
  virtual void finish() {}
  // Whether take() has any use for such records.
  virtual bool wants(const Schema& schema) const = 0;
  // Whether they are ones from which it makes something. Without any, the stage is left alone.
  virtual bool derives_from(const Schema& schema) const { return wants(schema); }
};

std::unique_ptr<Interpreter> interpret_trace_markers(Stage& stage);
std::unique_ptr<Interpreter> interpret_lttng_functions(Stage& stage);
std::unique_ptr<Interpreter> interpret_zephyr(Stage& stage);

// A field of the record by its name, if it has one of that type.
std::optional<uint64_t> number_in(const Event& record, const Schema& schema, std::string_view field);
std::string_view text_in(const Event& record, const Schema& schema, std::string_view field);

}  // namespace hvtrace::import
