// The entries and exits of functions that LTTng-UST records for a program built with -finstrument-functions.
#include <fcntl.h>
#include <fmt/core.h>

#include "base/text.hpp"
#include "import/confined.hpp"
#include "import/meaning/meaning.hpp"
#include "sources/profile/elf_image.hpp"

namespace hvtrace::import {
namespace {

// For the symbols of all programs together.
constexpr size_t kMaxImageBytes = size_t{256} << 20;

// From "[1,255]", as the CTF importer spells an array.
std::string bytes_listed(std::string_view list) {
  std::string bytes;
  for (const std::string_view number : split(list, "[,]"))
    bytes += static_cast<char>(parse_integer<uint8_t>(number).value_or(0));
  return bytes;
}

class LttngFunctions final : public Interpreter {
 public:
  explicit LttngFunctions(Stage& stage) : stage_(stage) {}

  bool derives_from(const Schema& schema) const override {
    return schema.category.starts_with("lttng_ust_cyg_profile");
  }
  bool wants(const Schema& schema) const override {
    return derives_from(schema) || (schema.category.starts_with("lttng_ust_") && schema.find("baddr"));
  }

  void take(const Event& record, const Schema& schema) override {
    const MachineId machine = stage_.machine_of(record.lane);
    const ThreadName* thread = stage_.thread(machine, record.tid);
    const Process process{machine, thread != nullptr ? thread->pid : kNoPid};
    if (!derives_from(schema)) return note_file(record, schema, files_[process]);
    if (record.tid == kNoTid) {
      return stage_.warn_once(
          "its functions name no thread, so they make no slices; record with `lttng add-context -u -t vpid "
          "-t vtid`");
    }
    const bool enters = schema.name == "func_entry";
    const std::optional<uint64_t> address = number_in(record, schema, "addr");
    // The fast variant's exits have no address. An end with no name takes that of its begin.
    draft_.start("function", address ? name_of(process, *address) : "",
                 enters ? EventKind::kBegin : EventKind::kEnd);
    const auto [program, is_new] = programs_.try_emplace(process, "functions");
    const SourceId source = stage_.source(machine, program->second, SourceRole::kProcess, process.second);
    stage_.add({stamp_of(record), stage_.lane(source, {}, raw(record.tid)), {}, record.tid, record.error},
               draft_);
  }

 private:
  using Process = std::pair<MachineId, Pid>;
  struct File {
    std::string path;
    uint64_t bytes = 0;
    bool is_relocated = true;
    std::string build_id{};
    std::map<uint64_t, std::string> names{};  // By address.
  };
  using Files = std::map<uint64_t, File>;  // By the address at which each is loaded.

  void note_file(const Event& record, const Schema& schema, Files& files) {
    const uint64_t base = number_in(record, schema, "baddr").value_or(0);
    if (const std::string_view path = text_in(record, schema, "path"); !path.empty()) {
      stage_.count_name(sizeof(File) + path.size());
      files[base] = {std::string(path), number_in(record, schema, "memsz").value_or(0),
                     number_in(record, schema, "is_pic") != 0};
    }
    const auto file = files.find(base);
    if (file != files.end() && schema.name == "build_id")
      file->second.build_id = bytes_listed(text_in(record, schema, "build_id"));
  }

  // Null if the file is not here, or is not the one that was traced.
  const ElfImage* image_of(const File& file) {
    const auto [entry, is_new] = images_.try_emplace(file.path);
    if (is_new && bytes_in(file.path) > 0) {
      entry->second.emplace(Fd{::open(file.path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)},
                            kMaxImageBytes - image_bytes_);
      image_bytes_ = std::min(kMaxImageBytes, image_bytes_ + entry->second->bytes());
    }
    if (entry->second && entry->second->build_id() == file.build_id) return &*entry->second;
    stage_.warn_once("'" + printable(file.path) +
                     "' is missing here or was built again, so its functions go by their addresses");
    return nullptr;
  }

  std::string name_of(const Process& process, uint64_t address) {
    Files& files = files_[process];
    auto found = files.upper_bound(address);
    if (found == files.begin() || address - std::prev(found)->first >= std::prev(found)->second.bytes)
      return fmt::format("0x{:x}", address);
    auto& [base, file] = *--found;
    const auto [name, is_new] = file.names.try_emplace(address);
    if (!is_new) return name->second;
    const ElfImage* image = image_of(file);
    const std::string file_name = file.path.substr(file.path.rfind('/') + 1);
    const uint64_t in_file = file.is_relocated ? address - base : address;
    if (image != nullptr) name->second = image->function_at(in_file);
    if (name->second.empty()) name->second = fmt::format("{}+0x{:x}", file_name, in_file);
    // The first function that a process enters is in its program, as a rule.
    programs_.try_emplace(process, file_name);
    stage_.count_name(name->second.size());
    return name->second;
  }

  Stage& stage_;
  std::map<Process, Files> files_;
  std::map<Process, std::string> programs_;
  std::map<std::string, std::optional<ElfImage>> images_;  // By path.
  size_t image_bytes_ = 0;
  Draft draft_;
};

}  // namespace

std::unique_ptr<Interpreter> interpret_lttng_functions(Stage& stage) {
  return std::make_unique<LttngFunctions>(stage);
}

}  // namespace hvtrace::import
