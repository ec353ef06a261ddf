#include "sources/kernel/symbols.hpp"

#include <asm/unistd.h>
#if defined(__x86_64__)
#include <asm/kvm.h>
#include <asm/svm.h>
#include <asm/vmx.h>
#endif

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

std::vector<Symbol> exit_reasons() {
#if defined(__x86_64__)
  const std::string cpus = read_file("/proc/cpuinfo").value_or("");
  const std::string_view vendor = word_after(cpus, "vendor_id");
  const bool amd = vendor == "AuthenticAMD" || vendor == "HygonGenuine";
  return amd ? symbols_of({SVM_EXIT_REASONS}) : symbols_of({VMX_EXIT_REASONS});
#else
  return {};
#endif
}

}  // namespace

void add_known_symbols(Schema& schema) {
  for (Field& field : schema.fields) {
    if (schema.category == "raw_syscalls" && field.name == "id") {
      field.symbols = system_calls();
    } else if (schema.category == "syscalls" && field.name == "__syscall_nr") {
      field.name = "nr";
    } else if (schema.full_name() == "sched:sched_switch" && field.name == "prev_state") {
      field.symbols = task_states();
      field.flags = true;
    } else if (schema.category == "kvm" && field.name == "exit_reason") {
      if (auto reasons = exit_reasons(); !reasons.empty()) field.symbols = std::move(reasons);
    }
  }
}

}  // namespace hvtrace
