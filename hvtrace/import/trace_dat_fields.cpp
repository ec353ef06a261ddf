#include "import/trace_dat_fields.hpp"

#include <event-parse.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/handles.hpp"
#include "import/input.hpp"
#include "model/stacks.hpp"
#include "model/task_states.hpp"

namespace hvtrace::import {
namespace {

// The fields that the event's format prints as the name of a function.
std::vector<std::string> code_fields_of(const tep_event& event) {
  std::vector<std::string> names;
  const std::string_view format = event.print_fmt.format != nullptr ? event.print_fmt.format : "";
  const tep_print_arg* argument = (event.flags & TEP_EVENT_FL_FAILED) == 0 ? event.print_fmt.args : nullptr;
  for (size_t at = 0; argument != nullptr && (at = format.find('%', at)) != std::string_view::npos;) {
    const size_t letter = format.find_first_not_of("0123456789.-+ #hlLzjt", at + 1);
    if (letter == std::string_view::npos) break;
    at = letter + 1;
    if (format[letter] == '%') continue;
    const tep_print_arg* subject = std::exchange(argument, argument->next);
    while (subject != nullptr && subject->type == TEP_PRINT_TYPE) subject = subject->typecast.item;
    const bool is_code = format[letter] == 'p' && format.find_first_of("sSfF", at) == at;
    if (is_code && subject != nullptr && subject->type == TEP_PRINT_FIELD)
      names.emplace_back(subject->field.name);
  }
  return names;
}

const tep_print_flag_sym* find_flags(const tep_print_arg* argument) {
  for (; argument != nullptr; argument = argument->next) {
    if (argument->type == TEP_PRINT_FLAGS) return argument->flags.flags;
    if (argument->type != TEP_PRINT_OP) continue;
    for (const tep_print_arg* side : {argument->op.left, argument->op.right}) {
      if (const tep_print_flag_sym* found = find_flags(side)) return found;
    }
  }
  return nullptr;
}

}  // namespace

FileFields::FileFields(tep_event& event, Schema& schema) : event_(&event) {
  const auto add_text_field = [&](std::string name) {
    if (schema.fields.size() == kMaxFields || name.size() > kMaxNameBytes) return false;
    schema.fields.push_back({std::move(name), FieldType::kString});
    return true;
  };
  const std::string name = schema.full_name();
  if (name == "sched:sched_switch") find_task_states(schema);
  const bool is_stack = name == "ftrace:kernel_stack";
  for (const std::string& field : is_stack ? std::vector<std::string>() : code_fields_of(event)) {
    const auto index = schema.find(field);
    const bool is_message = name == "ftrace:print" || name == "ftrace:bprint" || name == "ftrace:bputs";
    if (index && !has_tail(schema.fields[*index].type) &&
        add_text_field(is_message ? "caller" : field + "_name"))
      code_fields_.push_back(*index);
  }
  if (name == "ftrace:bprint" || name == "ftrace:bputs") {
    if (!schema.find("buf")) add_text_field("buf");
    message_ = schema.find("buf");
    if (message_) schema.fields[*message_].type = FieldType::kString;
  }
  const tep_format_field* callers = is_stack ? tep_find_field(&event, "caller") : nullptr;
  if (callers != nullptr && add_text_field("stack")) stack_at_ = static_cast<size_t>(callers->offset);
}

// The format has the letters of the kernel that wrote the file.
void FileFields::find_task_states(Schema& schema) {
  const auto index = schema.find("prev_state");
  if (!index || has_tail(schema.fields[*index].type) || (event_->flags & TEP_EVENT_FL_FAILED) != 0) return;
  for (const tep_print_flag_sym* flag = find_flags(event_->print_fmt.args); flag != nullptr;
       flag = flag->next) {
    if (flag->value == nullptr || flag->str == nullptr) continue;
    const uint64_t bit = std::strtoull(flag->value, nullptr, 0);
    const std::vector<Symbol>& known = task_state_field().symbols;
    const auto symbol =
        std::find_if(known.begin(), known.end(), [&](const Symbol& one) { return one.name == flag->str; });
    if (!std::has_single_bit(bit)) continue;
    states_.emplace_back(bit, symbol != known.end() ? symbol->value : 0);
    state_mask_ |= bit | (bit - 1);
  }
  if (states_.empty()) return;
  state_ = index;
  schema.fields[*index].symbols = task_state_field().symbols;
}

std::string_view FileFields::function_at(uint64_t address) const {
  const char* name = tep_find_function(event_->tep, address);
  return name != nullptr ? name : "";
}

void FileFields::print_message(const tep_record& record, std::string_view caller) {
  trace_seq printed{};
  trace_seq_init(&printed);
  const Owned<trace_seq, trace_seq_destroy> owner{&printed};
  tep_record copy = record;
  tep_print_event(event_->tep, &printed, &copy, "%s", TEP_PRINT_INFO);
  std::string_view text(printed.buffer, printed.len);
  // The caller's name or address stands in front.
  if (const size_t colon = text.find(": ");
      colon != std::string_view::npos &&
      (text.starts_with("0x") || (!caller.empty() && text.starts_with(caller))))
    text.remove_prefix(colon + 2);
  text_ = text.substr(0, text.find_last_not_of('\n') + 1);
}

void FileFields::print_stack(const tep_record& record) {
  const std::string_view entry(static_cast<const char*>(record.data), static_cast<size_t>(record.size));
  const bool is_narrow = tep_get_long_size(event_->tep) == 4;
  const size_t width = is_narrow ? 4 : 8;
  text_.clear();
  for (size_t at = stack_at_.value_or(entry.size()); at + width <= entry.size(); at += width) {
    const uint64_t address = is_narrow ? load<uint32_t>(entry, at) : load<uint64_t>(entry, at);
    if (address == 0 || address == (is_narrow ? UINT32_MAX : UINT64_MAX)) break;
    const std::string_view name = function_at(address);
    text_.append(text_.empty() ? "" : kFrameSeparator)
        .append(name.empty() ? fmt::format("0x{:x}", address) : name);
  }
}

void FileFields::complete(const tep_record& record, std::vector<Value>& values) {
  for (const size_t field : code_fields_) values.emplace_back(function_at(values[field].slot));
  if (message_) {
    print_message(record, code_fields_.empty() ? "" : function_at(values[code_fields_.front()].slot));
    if (*message_ == values.size()) values.emplace_back(0);
    values[*message_] = std::string_view(text_);
  }
  if (stack_at_) {
    print_stack(record);
    values.emplace_back(std::string_view(text_));
  }
  if (!state_) return;
  const uint64_t reported = values[*state_].slot;
  uint64_t state = reported > state_mask_ ? kTaskPreempted : 0;
  for (const auto& [bit, meaning] : states_) state |= (reported & bit) != 0 ? meaning : 0;
  values[*state_] = state;
}

}  // namespace hvtrace::import
