#include "sources/kernel/tracepoint.hpp"

#include <event-parse.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "base/error.hpp"
#include "base/handles.hpp"

namespace hvtrace {
namespace {

// An array of numbers up to this long becomes one field for each element.
constexpr unsigned kMaxSpreadElements = 8;

bool is_number_size(unsigned size) { return size == 1 || size == 2 || size == 4 || size == 8; }

bool is_wake_up(const Schema& schema) {
  return schema.category == "sched" && (schema.name == "sched_waking" || schema.name == "sched_wakeup" ||
                                        schema.name == "sched_wakeup_new");
}

std::vector<Symbol> symbols_in(const tep_print_flag_sym* table) {
  std::vector<Symbol> symbols;
  for (; table != nullptr && symbols.size() < kMaxSymbols; table = table->next) {
    if (table->value == nullptr || table->str == nullptr) continue;
    // An enum that the kernel left as a name has no value to go by.
    char* end = nullptr;
    const uint64_t value = std::strtoull(table->value, &end, 0);
    if (end != table->value) symbols.push_back({value, std::string(table->str).substr(0, kMaxNameBytes)});
  }
  return symbols;
}

void attach_symbols(Schema& schema, const tep_print_arg* subject, const tep_print_flag_sym* table,
                    bool flags) {
  while (subject != nullptr && subject->type == TEP_PRINT_TYPE) subject = subject->typecast.item;
  if (subject == nullptr || subject->type != TEP_PRINT_FIELD) return;
  const auto index = schema.find(subject->field.name);
  if (!index || !schema.fields[*index].symbols.empty()) return;
  schema.fields[*index].flags = flags;
  schema.fields[*index].symbols = symbols_in(table);
}

// Finds __print_symbolic and __print_flags in the expression that the kernel prints the event with. The
// former's tables are also added to `tables`, whatever they are for.
void find_symbols(Schema& schema, const tep_print_arg* argument, SymbolTables& tables) {
  for (; argument != nullptr; argument = argument->next) {
    if (argument->type == TEP_PRINT_SYMBOL) {
      attach_symbols(schema, argument->symbol.field, argument->symbol.symbols, false);
      tables.push_back(symbols_in(argument->symbol.symbols));
    } else if (argument->type == TEP_PRINT_FLAGS) {
      attach_symbols(schema, argument->flags.field, argument->flags.flags, true);
    } else if (argument->type == TEP_PRINT_OP) {
      find_symbols(schema, argument->op.left, tables);
      find_symbols(schema, argument->op.right, tables);
    }
  }
}

// Kernels add common fields after these three, which the protocol for pages takes for granted.
void check_common_fields(const tep_event& event) {
  for (const tep_format_field* field = event.format.common_fields; field != nullptr; field = field->next) {
    const std::string_view name = field->name;
    const auto offset = static_cast<uint32_t>(field->offset);
    if ((name == "common_type" && offset != 0) || (name == "common_flags" && offset != kFlagsOffset) ||
        (name == "common_pid" && offset != kTidOffset))
      throw Error("this kernel has " + std::string(name) + " at an offset that hvtrace cannot read");
  }
}

}  // namespace

Tracepoint::Tracepoint(const std::string& subsystem, std::string_view format) {
  // The library keeps its parser's place in global variables.
  static std::mutex parsing;
  const std::lock_guard lock(parsing);
  tep_set_loglevel(TEP_LOG_NONE);
  const Owned<tep_handle, tep_free> parser{tep_alloc()};
  if (!parser) throw std::bad_alloc();
  tep_set_long_size(parser.get(), sizeof(long));
  // An event whose print expression is not understood is still added, with its fields.
  tep_parse_event(parser.get(), format.data(), format.size(), subsystem.c_str());
  const tep_event* event = tep_get_first_event(parser.get());
  if (event == nullptr) throw Error("its format cannot be parsed");
  check_common_fields(*event);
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
    schema_.fields.push_back(wake_context_field());
    kernel_fields_.push_back({"", 1});
  }
  layout_ = EntryLayout(std::move(slots));
  SymbolTables tables;
  if ((event.flags & TEP_EVENT_FL_FAILED) == 0) find_symbols(schema_, event.print_fmt.args, tables);
  if (schema_.find("exit_reason")) exit_tables_ = std::move(tables);
  add_known_symbols(schema_, exit_tables_);
}

StackLayout::StackLayout(const Tracepoint& entries) : type_(entries.type()) {
  const Schema& schema = entries.schema();
  const std::optional<size_t> count = schema.find("size");
  const std::optional<size_t> first = schema.find(schema.find("caller") ? "caller" : "caller0");
  if (!count || !first) throw Error("this kernel's stacks have a format that hvtrace cannot read");
  count_offset_ = entries.layout().slots()[*count].offset;
  first_offset_ = entries.layout().slots()[*first].offset;
}

std::vector<uint64_t> StackLayout::addresses_of(std::string_view entry) const {
  if (entry.size() < std::max(first_offset_, count_offset_ + sizeof(uint32_t))) return {};
  std::vector<uint64_t> addresses(std::min<size_t>(load_unaligned<uint32_t>(entry.data() + count_offset_),
                                                   (entry.size() - first_offset_) / sizeof(uint64_t)));
  for (size_t i = 0; i < addresses.size(); ++i)
    addresses[i] = load_unaligned<uint64_t>(entry.data() + first_offset_ + i * sizeof(uint64_t));
  return addresses;
}

}  // namespace hvtrace
