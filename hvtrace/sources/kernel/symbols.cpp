#include "sources/kernel/symbols.hpp"

#include <asm/unistd.h>
#if defined(__x86_64__)
#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#endif

#include <algorithm>
#include <map>

#include "base/files.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

struct Entry {
  int64_t value;
  const char* name;
};

std::vector<Symbol> symbols_of(std::initializer_list<Entry> entries) {
  std::vector<Symbol> symbols;
  for (const Entry& entry : entries) symbols.push_back({static_cast<uint64_t>(entry.value), entry.name});
  return symbols;
}

std::vector<Symbol> system_calls() {
  return symbols_of({
#include "system_calls.inc"
  });
}

// As reported since Linux 4.14.
std::vector<Symbol> task_states() {
  return symbols_of({{0, "R"},
                     {1, "S"},
                     {2, "D"},
                     {4, "T"},
                     {8, "t"},
                     {16, "X"},
                     {32, "Z"},
                     {64, "P"},
                     {128, "I"},
                     {256, "R+"}});
}

KvmVendor this_vendor() {
  static const KvmVendor kVendor = [] {
    const std::string cpus = read_file("/proc/cpuinfo").value_or("");
    const std::string_view name = word_after(cpus, "vendor_id");
    return name == "AuthenticAMD" || name == "HygonGenuine" ? KvmVendor::kAmd : KvmVendor::kIntel;
  }();
  return kVendor;
}

std::vector<Symbol> built_in_exit_reasons([[maybe_unused]] KvmVendor vendor) {
#if defined(__x86_64__)
  return vendor == KvmVendor::kAmd ? symbols_of({SVM_EXIT_REASONS}) : symbols_of({VMX_EXIT_REASONS});
#else
  return {};
#endif
}

}  // namespace

std::vector<Symbol> name_exit_reasons(KvmVendor vendor, const SymbolTables& printed) {
  // A format has both vendors' tables, and only Intel's names are in capitals.
  const std::string halt = vendor == KvmVendor::kIntel ? "HLT" : "hlt";
  std::map<uint32_t, std::string> names;
  const auto add = [&](const std::vector<Symbol>& table) {
    for (const Symbol& symbol : table) names.try_emplace(static_cast<uint32_t>(symbol.value), symbol.name);
  };
  for (const std::vector<Symbol>& table : printed) {
    if (std::ranges::count(table, halt, &Symbol::name) > 0) add(table);
  }
  add(built_in_exit_reasons(vendor));
  // Intel sets a flag above the reason for a failed entry, an exit from an enclave, and a bus lock. The name
  // is the same with one.
  std::vector<Symbol> symbols;
  for (const uint32_t flag : {0U, 1U << 31, 1U << 27, 1U << 26}) {
    for (const auto& [reason, name] : names) {
      if (symbols.size() < kMaxSymbols) symbols.push_back({reason | flag, name});
    }
    if (vendor != KvmVendor::kIntel) break;
  }
  return symbols;
}

void add_known_symbols(Schema& schema, const SymbolTables& exit_tables) {
  for (Field& field : schema.fields) {
    if (schema.category == "raw_syscalls" && field.name == "id") {
      field.symbols = system_calls();
    } else if (schema.category == "syscalls" && field.name == "__syscall_nr") {
      field.name = "nr";
    } else if (schema.full_name() == "sched:sched_switch" && field.name == "prev_state") {
      field.symbols = task_states();
      field.flags = true;
    } else if (schema.category == "kvm" && field.name == "exit_reason") {
      if (auto reasons = name_exit_reasons(this_vendor(), exit_tables); !reasons.empty())
        field.symbols = std::move(reasons);
    }
  }
}

}  // namespace hvtrace
