#include "sources/kernel/tracepoint.hpp"

#include <event-parse.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/handles.hpp"
#include "sources/kernel/symbols.hpp"

namespace hvtrace {
namespace {

// An array of numbers up to this long becomes one field for each element.
constexpr unsigned kMaxSpreadElements = 8;

bool is_number_size(unsigned size) { return size == 1 || size == 2 || size == 4 || size == 8; }

bool is_wake_up(const Schema& schema) {
  return schema.category == "sched" && (schema.name == "sched_waking" || schema.name == "sched_wakeup" ||
                                        schema.name == "sched_wakeup_new");
}

// A wake-up inside an interrupt has the id of the thread that was interrupted, which did not cause it.
Field context_field() {
  return {"context",
          FieldType::kUint,
          {{raw(WakeContext::kThread), "thread"},
           {raw(WakeContext::kSoftirq), "softirq"},
           {raw(WakeContext::kInterrupt), "interrupt"},
           {raw(WakeContext::kNmi), "nmi"}}};
}

void attach_symbols(Schema& schema, const tep_print_arg* subject, const tep_print_flag_sym* table,
                    bool flags) {
  while (subject != nullptr && subject->type == TEP_PRINT_TYPE) subject = subject->typecast.item;
  if (subject == nullptr || subject->type != TEP_PRINT_FIELD) return;
  const auto index = schema.find(subject->field.name);
  if (!index || !schema.fields[*index].symbols.empty()) return;
  Field& field = schema.fields[*index];
  field.flags = flags;
  for (; table != nullptr && field.symbols.size() < kMaxSymbols; table = table->next) {
    if (table->value == nullptr || table->str == nullptr) continue;
    // An enum that the kernel left as a name has no value to go by.
    char* end = nullptr;
    const uint64_t value = std::strtoull(table->value, &end, 0);
    if (end != table->value)
      field.symbols.push_back({value, std::string(table->str).substr(0, kMaxNameBytes)});
  }
}

// Finds __print_symbolic and __print_flags in the expression that the kernel prints the event with.
void find_symbols(Schema& schema, const tep_print_arg* argument) {
  for (; argument != nullptr; argument = argument->next) {
    if (argument->type == TEP_PRINT_SYMBOL) {
      attach_symbols(schema, argument->symbol.field, argument->symbol.symbols, false);
    } else if (argument->type == TEP_PRINT_FLAGS) {
      attach_symbols(schema, argument->flags.field, argument->flags.flags, true);
    } else if (argument->type == TEP_PRINT_OP) {
      find_symbols(schema, argument->op.left);
      find_symbols(schema, argument->op.right);
    }
  }
}

}  // namespace

Tracepoint::Tracepoint(const std::string& subsystem, std::string_view format) {
  tep_set_loglevel(TEP_LOG_NONE);
  const Owned<tep_handle, tep_free> parser{tep_alloc()};
  if (!parser) throw std::bad_alloc();
  tep_set_long_size(parser.get(), sizeof(long));
  // An event whose print expression is not understood is still added, with its fields.
  tep_parse_event(parser.get(), format.data(), format.size(), subsystem.c_str());
  const tep_event* event = tep_get_first_event(parser.get());
  if (event == nullptr) throw Error("its format cannot be parsed");
  plan(*event);
}

void Tracepoint::plan(const tep_event& event) {
  std::vector<wire::Slot> slots;
  type_ = static_cast<uint16_t>(event.id);
  schema_ = {event.system, event.name};
  for (const tep_format_field* field = event.format.fields; field != nullptr; field = field->next) {
    const auto add = [&](std::string name, FieldType type, wire::Slot slot) {
      if (slots.size() == kMaxFields) return;
      const bool filterable = name == field->name && (slot.storage != FieldStorage::kInline || slot.size > 0);
      kernel_fields_.push_back(
          {filterable ? name : "", slot.storage <= FieldStorage::kInline ? slot.size : 0});
      schema_.fields.push_back({std::move(name), type});
      slots.push_back(slot);
    };
    const auto has = [&](unsigned long flag) { return (field->flags & flag) != 0; };
    const auto offset = static_cast<uint32_t>(field->offset);
    const auto size = static_cast<uint32_t>(field->size);
    const std::string_view c_type = field->type;
    const bool text =
        c_type.find("char") != std::string_view::npos && c_type.find("unsigned") == std::string_view::npos;
    const FieldType block = text ? FieldType::kString : FieldType::kBytes;
    const FieldStorage number = has(TEP_FIELD_IS_SIGNED) ? FieldStorage::kSigned : FieldStorage::kUnsigned;
    const FieldType integer = has(TEP_FIELD_IS_SIGNED) ? FieldType::kInt : FieldType::kUint;
    const uint32_t element = field->arraylen == 0 ? 0 : size / field->arraylen;

    if (has(TEP_FIELD_IS_DYNAMIC) && size == 4) {
      add(field->name, block,
          {offset, size, has(TEP_FIELD_IS_RELATIVE) ? FieldStorage::kRelative : FieldStorage::kLocated,
           text});
    } else if (has(TEP_FIELD_IS_ARRAY) && element > 1 && is_number_size(element) &&
               field->arraylen <= kMaxSpreadElements) {
      for (uint32_t i = 0; i < field->arraylen; ++i) {
        add(field->name + std::to_string(i), integer, {offset + i * element, element, number, false});
      }
    } else if (has(TEP_FIELD_IS_ARRAY) || !is_number_size(size)) {
      add(field->name, block, {offset, size, FieldStorage::kInline, text});
    } else {
      const FieldType type = has(TEP_FIELD_IS_POINTER) ? FieldType::kAddress
                             : c_type == "bool"        ? FieldType::kBool
                                                       : integer;
      add(field->name, type, {offset, size, number, false});
    }
  }
  if (is_wake_up(schema_) && slots.size() < kMaxFields) {
    slots.push_back({kFlagsOffset, 1});
    schema_.fields.push_back(context_field());
    kernel_fields_.push_back({"", 1});
  }
  layout_ = EntryLayout(std::move(slots));
  if ((event.flags & TEP_EVENT_FL_FAILED) == 0) find_symbols(schema_, event.print_fmt.args);
  add_known_symbols(schema_);
}

std::vector<uint64_t> Tracepoint::addresses_of(std::string_view entry) {
  // An int counts them, and they are aligned longs.
  constexpr size_t kStart = kCommonBytes + sizeof(long);
  if (entry.size() < kStart) return {};
  std::vector<uint64_t> addresses(std::min<size_t>(load_unaligned<uint32_t>(entry.data() + kCommonBytes),
                                                   (entry.size() - kStart) / sizeof(long)));
  for (size_t i = 0; i < addresses.size(); ++i)
    addresses[i] = load_unaligned<unsigned long>(entry.data() + kStart + i * sizeof(long));
  return addresses;
}

}  // namespace hvtrace
