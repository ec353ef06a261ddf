// The text of --slice with records for it to pair, the files that probes go in, and their code.
#include "fuzz/checks.hpp"
#include "fuzz/memory_file.hpp"
#include "fuzz/target.hpp"
#include "query/slice_sink.hpp"
#include "slices/stream.hpp"
#include "sources/kernel/return_sites.hpp"
#include "sources/kernel/slice_request.hpp"
#include "sources/kernel/static_probes.hpp"
#include "sources/kernel/x86_code.hpp"

// After the project's headers, since it defines many macros.
#include <elf.h>

namespace hvtrace::fuzz {
namespace {

// A line of text, and then three bytes for each record.
void pair_records(Input input) {
  const std::string_view all = input.bytes();
  const std::string text(all.substr(0, all.find('\n')));
  Input steps(all.substr(text.size()));
  check_slice(text);
  for (const std::string& probe : without_slices({.slices = {text}}).probes) parse_probe(probe);

  const query::SliceSpec slice = query::parse_slice(text);
  CheckedStream checked(steps.take<uint8_t>());
  query::SliceSink sink({slice}, checked, steps.take<uint8_t>() * size_t{64});
  test::HandStream stream(sink);
  const std::vector<std::string> fields{"id", std::string(query::kFrameField)};
  std::vector<SchemaId> schemas;
  for (const std::string& name : {slice.begin.events.front().event, slice.end.events.back().event,
                                  std::string(kThreadExitEvent), std::string(kThreadExecEvent)}) {
    schemas.push_back(stream.define(name, fields));
  }
  schemas.push_back(stream.define("hvtrace:lost", fields));
  for (Nanos now = kStart; !steps.empty(); now += 1us) {
    const auto [choice, id, frame] = steps.take<std::array<uint8_t, 3>>();
    stream.write(now, schemas[choice % schemas.size()], id % 4, {id, frame}, choice / 128U);
    if (id > 200) stream.settle();
  }
  stream.finish();
  checked.check_ledgers();
}

void read_probed_file(Input input) {
  const MemoryFile file(input.bytes());
  list_static_probes(file.path());
  for (const std::string& place :
       places_of_static_probe(
           parse_probe("usdt:" + file.path() + ":start a=arg0:string b=+4(arg1):u8 c=arg2"))
           .sites) {
    require(place.find_first_of("\n;#") == std::string::npos, "a file cannot add a command for the kernel");
  }
  const ElfFile program(file.path());
  program.offset_of_function("f");
  find_return_sites(program, "f");
}

void fuzz_slices(std::string_view bytes) {
  Input input(bytes);
  const int part = input.take<uint8_t>() % 3;
  if (part == 0) return pair_records(input);
  if (part == 1) return read_probed_file(input);
  const std::string_view text = input.bytes();
  parse_operands(text);
  const std::optional<X86Instruction> instruction = decode_x86(text);
  require(!instruction || (instruction->bytes > 0 && instruction->bytes <= text.size()),
          "an instruction lies within its code");
}

// It has a function f, a variable v and a static probe.
std::string small_program() {
  using namespace std::string_literals;
  const std::string names = "\0.note.stapsdt\0.gcc_except_table\0f\0v\0"s;
  const std::string code = "\x53\xe8\0\0\0\0\x74\x01\x90\x5b\xc3"s;
  const uint64_t start = sizeof(Elf64_Ehdr) + sizeof(Elf64_Phdr);
  const std::string probe =
      bytes_of(start, uint64_t{0}, start + 8) + "app\0start\0008@%rbx 8@-8(%rbp) -4@4+v(%rip)\0\0"s;
  const std::string note =
      bytes_of(Elf64_Nhdr{8, static_cast<uint32_t>(probe.size()), 3}) + "stapsdt\0"s + probe;
  const std::string symbols = bytes_of(Elf64_Sym{}, Elf64_Sym{33, STT_FUNC, 0, 1, start, code.size()},
                                       Elf64_Sym{35, STT_OBJECT, 0, 1, start, 8});
  std::string body;
  std::string sections = bytes_of(Elf64_Shdr{});
  const auto add = [&](uint32_t name, uint32_t type, std::string content) {
    content.resize(words_for(content.size()) * sizeof(Word));
    sections += bytes_of(Elf64_Shdr{name, type, 0, 0, start + body.size(), content.size(), 2, 0, 4, 0});
    body += content;
  };
  add(15, SHT_PROGBITS, code);
  add(0, SHT_STRTAB, names);
  add(0, SHT_SYMTAB, symbols);
  add(1, SHT_NOTE, note);
  const Elf64_Ehdr header{{ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          ET_DYN,
                          EM_X86_64,
                          EV_CURRENT,
                          0,
                          sizeof(Elf64_Ehdr),
                          start + body.size(),
                          0,
                          sizeof(Elf64_Ehdr),
                          sizeof(Elf64_Phdr),
                          1,
                          sizeof(Elf64_Shdr),
                          5,
                          2};
  return bytes_of(header, Elf64_Phdr{PT_LOAD, PF_R, 0, 0, 0, start + body.size(), 0, 0}) + body + sections;
}

Seeds seeds_for_slices() {
  const std::string steps = "\n\x09" + std::string("FAxFApGAxGB0FB0JABKA9HAAFA9IAA\x05\xf0\x01\x06\xf0\x01");
  return {"0q=usdt:/a:p:start..done,abort sql=arg0:string n=end.arg1 nest=yes" + steps,
          "0host/f=uprobe:/a:f x=$arg1:s32 y=$retval" + steps,
          "0f=kprobe:mod:f" + steps,
          "0c=syscall:read,p* n=id" + steps,
          "0e=event:a:in..host/a:out key=id..id" + steps,
          "1" + small_program(),
          "28@%rbx -4@$-5 8@[sp, 24] 2@0x10(%r12) -4@v+8(%rip)",
          "2\x66\x48\x0f\x3a\x16\x44\x24\x08\x01"};
}

}  // namespace

const Target kSlices{"slices", fuzz_slices, seeds_for_slices};

}  // namespace hvtrace::fuzz
