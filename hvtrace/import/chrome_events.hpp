// Turns the events of Chrome's Trace Event Format into records.
#pragma once

#include "import/async_slices.hpp"
#include "import/json_object.hpp"

namespace hvtrace::import {

class ChromeEvents {
 public:
  explicit ChromeEvents(Stage& stage) : stage_(stage), machine_(stage.machine()), async_(stage) {}

  // Returns what is wrong with it, or nothing.
  std::string_view add(const JsonObject& event);
  void finish();

 private:
  int32_t id_for(std::string_view text);
  Tid thread_for(Pid pid, std::string_view text);
  std::string_view add_metadata(const JsonObject& event);
  Staged place(const JsonObject& event, std::string_view category, bool async);
  void add_arguments(const JsonObject& event, Staged& record);
  uint64_t rocprof_flow(const JsonObject& event) const;
  std::string_view link_rocprof(const JsonObject& event, const Staged& record);
  void add_flow(const JsonObject& event, bool is_flow);

  Stage& stage_;
  MachineId machine_;
  std::string stem_ = stage_.options().stem();
  AsyncSlices async_;
  Draft draft_;
  std::optional<Staged> rocprof_call_;
  Draft rocprof_draft_;
  std::unordered_map<std::string, int32_t> made_up_ids_;
  std::unordered_map<Tid, Pid> owners_;  // The first process to use each thread id.
  std::map<Pid, std::string> process_names_;
};

}  // namespace hvtrace::import
