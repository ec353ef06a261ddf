#include "export/perfetto/call_stacks.hpp"

#include "export/perfetto/ftrace_messages.hpp"
#include "model/stacks.hpp"

namespace hvtrace::perfetto {
namespace {

constexpr size_t kMaxRememberedBytes = size_t{16} << 20;
constexpr size_t kBytesOfRemembered = 80;
// A frame must lie in a mapping, and a trace does not say which. So all lie in one with no path.
constexpr uint64_t kOnlyMapping = 1;

enum StackTable : Tag {
  kFunctionNames = 5,
  kFrames = 6,
  kCallStacks = 7,
  kMappings = 19,
  kKernelSymbols = 26,
  kStrings = 29
};

}  // namespace

std::pair<uint64_t, bool> CallStacks::find_or_number(std::unordered_map<std::string, uint64_t>& table,
                                                     std::string_view text) {
  if (bytes_ > kMaxRememberedBytes) {
    for (auto& [id, machine] : machines_) {
      for (auto* forgotten : {&machine.stacks, &machine.functions, &machine.symbols}) forgotten->clear();
    }
    bytes_ = 0;
  }
  const auto [entry, is_new] = table.try_emplace(std::string(text), last_id_ + 1);
  if (!is_new) return {entry->second, false};
  bytes_ += kBytesOfRemembered + text.size();
  return {++last_id_, true};
}

uint64_t CallStacks::intern(MachineId machine, const Event& event) {
  enum Field : Tag { kId = 1, kFunction = 2, kMapping = 3, kFrameIds = 2 };
  const Schema& schema = catalog_.schema(event.schema);
  const auto field = schema.find("stack");
  if (!field || schema.fields[*field].type != FieldType::kString || event.payload[*field] == 0) return 0;
  Machine& known = machines_[machine];
  const std::string_view text = event.text(schema, *field);
  const std::pair<uint64_t, bool> stack = find_or_number(known.stacks, text);
  if (!stack.second) return stack.first;

  packets_.intern(machine, [&](Message& tables) {
    if (!std::exchange(known.has_mapping, true)) Message(tables, kMappings).add_integer(kId, kOnlyMapping);
    std::vector<uint64_t> frames;
    for (const std::string_view function : frames_of(catalog_, event)) {
      const auto [id, is_new] = find_or_number(known.functions, function);
      frames.push_back(id);
      if (!is_new) continue;
      add_interned(tables, kFunctionNames, id, function);
      Message frame(tables, kFrames);
      frame.add_integer(kId, id);
      frame.add_integer(kFunction, id);
      frame.add_integer(kMapping, kOnlyMapping);
    }
    add_interned(tables, kStrings, stack.first, text);
    Message entry(tables, kCallStacks);
    entry.add_integer(kId, stack.first);
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) entry.add_integer(kFrameIds, *frame);
  });
  return stack.first;
}

uint64_t CallStacks::intern_symbol(MachineId machine, std::string_view name) {
  const std::pair<uint64_t, bool> symbol = find_or_number(machines_[machine].symbols, name);
  if (symbol.second)
    packets_.intern(machine,
                    [&](Message& tables) { add_interned(tables, kKernelSymbols, symbol.first, name); });
  return symbol.first;
}

void CallStacks::add_sample(const Event& event, const EventRole& role) {
  enum Field : Tag { kCpu = 1, kPid = 2, kTid = 3, kStack = 4, kCount = 6 };
  const MachineId machine = catalog_.source_of(event.lane).machine;
  const uint64_t stack = intern(machine, event);
  const bool is_record = catalog_.schema(event.schema).full_name() == kSampleEvent;
  const uint32_t cpu = catalog_.lane(event.lane).spec.cpu;
  const ThreadName* thread = catalog_.thread(machine, event.tid);
  packets_.add(machine, [&](Message& body) {
    body.add_integer(packet::kTimestamp, packets_.timestamp_of(event.time));
    Message sample(body, packet::kPerfSample);
    sample.add_integer(kCpu, cpu);
    sample.add_integer(kPid, thread != nullptr && thread->pid != kNoPid ? raw(thread->pid) : raw(event.tid));
    sample.add_integer(kTid, raw(event.tid));
    if (stack != 0) sample.add_integer(kStack, stack);
    if (role.sign == EventRole::Sign::kSample)
      sample.add_integer(kCount, machines_[machine].sampled[cpu] += event.payload[role.detail]);
    if (!is_record || event.error != 0ns)
      sample.add_integer(kOwnField, is_record ? event.error.count() : kDerivedSample);
  });
}

}  // namespace hvtrace::perfetto
