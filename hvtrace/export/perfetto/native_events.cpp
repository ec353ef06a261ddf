#include "export/perfetto/native_events.hpp"

#include "export/perfetto/ftrace_messages.hpp"

namespace hvtrace::perfetto {
namespace {

constexpr size_t kMostCallArguments = 6;

NativeField native_field(const Schema& schema, Tag tag, size_t index, bool may_be_symbol = false) {
  const FieldType type = schema.fields[index].type;
  return {tag, type, index, schema.tail_mask() & ((uint64_t{1} << index) - 1),
          may_be_symbol && has_tail(type)};
}

// Empty if the schema lacks a field, or has text for a number or the reverse.
std::vector<NativeField> fields_for(const FtraceMessage& message, const Schema& schema) {
  using Type = FtraceMessage::Type;
  std::vector<NativeField> fields;
  for (Tag tag = 0; const auto& [name, type] : message.fields) {
    ++tag;
    if (type == Type::kUnused) continue;
    for (size_t repeat = 0; type == Type::kRepeated && repeat < kMostCallArguments; ++repeat) {
      const auto index = schema.find(std::string(name) + std::to_string(repeat));
      if (index && !has_tail(schema.fields[*index].type)) fields.push_back(native_field(schema, tag, *index));
    }
    const auto index = schema.find(name);
    // Older kernels end a work item with no function.
    if (type == Type::kRepeated || (type == Type::kSymbol && !index)) continue;
    if (!index ||
        (type != Type::kSymbol &&
         (schema.fields[*index].type == FieldType::kString) != (type == Type::kString)) ||
        schema.fields[*index].type == FieldType::kBytes)
      return {};
    // A trace.dat has the function's name beside its address.
    const auto named = type == Type::kSymbol ? schema.find(std::string(name) + "_name") : std::nullopt;
    fields.push_back(native_field(schema, tag, named.value_or(*index), type == Type::kSymbol));
  }
  return fields;
}

// The events of single system calls have the call's number, and then its arguments or its result.
std::vector<NativeField> fields_of_call(const Schema& schema) {
  enum CallField : Tag { kCallId = 1, kCallValue = 2 };
  std::vector<NativeField> fields;
  if (schema.find("nr") != 0 || has_tail(schema.fields[0].type)) return fields;
  for (size_t index = 0; index < schema.fields.size() && index <= kMostCallArguments; ++index) {
    if (has_tail(schema.fields[index].type)) break;
    fields.push_back(native_field(schema, index == 0 ? kCallId : kCallValue, index));
  }
  return fields;
}

}  // namespace

NativeEvent::NativeEvent(const Schema& schema, bool has_raw_calls)
    : role(schema), field_count(schema.fields.size()) {
  const std::string name = schema.full_name();
  for (const FtraceMessage& message : ftrace_messages()) {
    if (!message.is_drawn || message.event != name) continue;
    fields = fields_for(message, schema);
    payload = message.tag;
  }
  if (schema.category == "syscalls" && !has_raw_calls) {
    fields = fields_of_call(schema);
    payload = schema.name.starts_with("sys_enter_") ? ftrace_tag::kSystemCall : ftrace_tag::kSystemCallEnd;
  }
  if (fields.empty()) payload = 0;
}

}  // namespace hvtrace::perfetto
