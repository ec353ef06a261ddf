#include "export/folded_sink.hpp"

#include <map>

#include "base/command_line.hpp"
#include "base/text.hpp"
#include "model/stacks.hpp"

namespace hvtrace {
namespace {

// Past this the lines so far are written. Readers add up lines that have the same stack.
constexpr size_t kMaxFoldedBytes = size_t{32} << 20;
constexpr size_t kFoldedEntryBytes = 96;

// Semicolons part the frames, and a space comes before the count.
void append_folded_name(std::string& line, std::string_view name) {
  if (!line.empty()) line += ';';
  for (const char letter : printable(name.empty() ? "[unknown]" : name))
    line += letter == ';' ? ':' : letter == ' ' ? '_' : letter;
}

class FoldedSink final : public Consumer {
 public:
  explicit FoldedSink(OutputFile file) : file_(std::move(file)) {}

  void finish() override {
    if (counts_.empty() && file_.size() == 0)
      warn("'" + file_.path() + "' is empty, since no record has a stack; record with --profile");
    write_lines();
  }

 private:
  enum class Kind : uint8_t { kWithoutStack, kWithStack, kSample };

  void define(const Definition& definition) override {
    const auto* added = std::get_if<SchemaInfo>(&definition);
    if (added == nullptr) return;
    const Schema& schema = added->schema;
    kinds_.push_back(schema.full_name() == kSampleEvent ? Kind::kSample
                     : schema.find("stack")             ? Kind::kWithStack
                                                        : Kind::kWithoutStack);
  }

  void consume(std::span<const Event> events) override {
    for (const Event& event : events) {
      const Kind kind = kinds_[raw(event.schema)];
      if (kind < counted_) continue;
      if (std::exchange(counted_, kind) != kind) forget_lines();
      count(event);
    }
  }

  void count(const Event& event) {
    const std::vector<std::string_view> frames = frames_of(catalog(), event);
    if (frames.empty()) return;
    const MachineId machine = catalog().source_of(event.lane).machine;
    const ThreadName* program = catalog().thread(machine, Tid{raw(catalog().pid_of(event))});
    if (program == nullptr) program = catalog().thread(machine, event.tid);
    std::string line;
    append_folded_name(line, catalog().machine(machine).name);
    append_folded_name(line, program != nullptr ? program->name : "");
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) append_folded_name(line, *frame);
    if (++counts_[line] == 1) bytes_ += line.size() + kFoldedEntryBytes;
    if (bytes_ > kMaxFoldedBytes) write_lines();
  }

  void write_lines() {
    std::string text;
    for (const auto& [line, number] : counts_) text += line + " " + std::to_string(number) + "\n";
    file_.write(text);
    forget_lines();
  }

  void forget_lines() {
    counts_.clear();
    bytes_ = 0;
  }

  OutputFile file_;
  std::vector<Kind> kinds_;  // By schema.
  Kind counted_ = Kind::kWithStack;
  std::map<std::string, uint64_t> counts_;
  size_t bytes_ = 0;
};

}  // namespace

std::unique_ptr<Sink> make_folded_sink(OutputFile file) {
  return std::make_unique<FoldedSink>(std::move(file));
}

}  // namespace hvtrace
