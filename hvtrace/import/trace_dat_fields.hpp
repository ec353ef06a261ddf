// Fields of a trace.dat that mean something only with the file's own tables: its kernel's symbols, its
// strings and its task states.
#pragma once

#include <string>
#include <vector>

#include "record/record.hpp"
#include "record/schema.hpp"

struct tep_event;
struct tep_record;

namespace hvtrace::import {

// For the records of one event.
class FileFields {
 public:
  // Changes the schema to what complete() gives.
  FileFields(tep_event& event, Schema& schema);

  // Takes the values as the event's format has them. Its texts last until the next call.
  void complete(const tep_record& record, std::vector<Value>& values);

 private:
  void find_task_states(Schema& schema);
  std::string_view function_at(uint64_t address) const;
  void print_message(const tep_record& record, std::string_view caller);
  void print_stack(const tep_record& record);

  tep_event* event_;
  std::vector<size_t> code_fields_;  // Each gets a further field with its function's name.
  std::optional<size_t> message_;    // trace_printk's, which is stored as a format and its arguments.
  std::optional<size_t> stack_at_;   // In an entry: the offset of a stack's addresses.
  std::optional<size_t> state_;
  std::vector<std::pair<uint64_t, uint64_t>> states_;  // The file's bits, and what each means in a trace.
  uint64_t state_mask_ = 0;  // The bit above these says that the thread was preempted.
  std::string text_;
};

}  // namespace hvtrace::import
