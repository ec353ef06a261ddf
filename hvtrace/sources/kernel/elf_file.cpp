#include "sources/kernel/elf_file.hpp"

#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/stat.h>

#include <array>
#include <cstdlib>
#include <cstring>

#include "base/error.hpp"
#include "record/schema.hpp"

namespace hvtrace {
namespace {

// A browser's symbols take about 200 MiB. A QEMU with all its probes has 5,000 sites in 400 KiB of notes.
constexpr uint64_t kMaxTableBytes = uint64_t{512} << 20;
constexpr uint64_t kMaxNoteBytes = uint64_t{8} << 20;
constexpr uint64_t kMaxFunctionBytes = uint64_t{1} << 20;
constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxOperandBytes = 1024;
// In a table of versions, it marks those that are kept only for old programs.
constexpr GElf_Versym kOldVersion = 0x8000;
constexpr GElf_Word kProbeNote = 3;

struct ElfSection {
  Elf_Scn* section = nullptr;
  GElf_Shdr header{};

  // libelf reads a section whole, and would unpack a compressed one.
  bool fits(uint64_t most) const { return header.sh_size <= most && (header.sh_flags & SHF_COMPRESSED) == 0; }
  Elf_Data* data(uint64_t most) const {
    return section != nullptr && fits(most) ? elf_getdata(section, nullptr) : nullptr;
  }
};

ElfSection section_at(Elf* elf, size_t index) {
  ElfSection found{elf_getscn(elf, index)};
  return gelf_getshdr(found.section, &found.header) != nullptr ? found : ElfSection{};
}

template <class Holds>
ElfSection first_section(Elf* elf, Holds holds) {
  for (ElfSection next; (next.section = elf_nextscn(elf, next.section)) != nullptr;) {
    if (gelf_getshdr(next.section, &next.header) != nullptr && holds(next.header)) return next;
  }
  return {};
}

ElfSection section_of_type(Elf* elf, GElf_Word type) {
  return first_section(elf, [&](const GElf_Shdr& header) { return header.sh_type == type; });
}

ElfSection section_named(Elf* elf, std::string_view name) {
  size_t names = 0;
  if (elf_getshdrstrndx(elf, &names) != 0 || !section_at(elf, names).fits(kMaxTableBytes)) return {};
  return first_section(elf, [&](const GElf_Shdr& header) {
    const char* own = elf_strptr(elf, names, header.sh_name);
    return own != nullptr && own == name;
  });
}

// Visits those of this name, each with its index.
template <class Visit>
void for_each_symbol(Elf* elf, GElf_Word table_type, std::string_view name, Visit visit) {
  const ElfSection table = section_of_type(elf, table_type);
  Elf_Data* symbols = table.data(kMaxTableBytes);
  if (symbols == nullptr || !section_at(elf, table.header.sh_link).fits(kMaxTableBytes)) return;
  GElf_Sym symbol{};
  for (int i = 0; gelf_getsym(symbols, i, &symbol) != nullptr; ++i) {
    const char* own = elf_strptr(elf, table.header.sh_link, symbol.st_name);
    if (own != nullptr && std::string_view(own, ::strnlen(own, name.size() + 1)) == name) visit(symbol, i);
  }
}

std::optional<GElf_Sym> symbol_in(Elf* elf, GElf_Word table_type, const std::string& name, bool function) {
  Elf_Data* versions =
      table_type == SHT_DYNSYM ? section_of_type(elf, SHT_GNU_versym).data(kMaxTableBytes) : nullptr;
  std::optional<GElf_Sym> found;
  for_each_symbol(elf, table_type, name, [&](const GElf_Sym& symbol, int index) {
    const int type = GELF_ST_TYPE(symbol.st_info);
    const bool fits = function ? type == STT_FUNC || type == STT_GNU_IFUNC : type == STT_OBJECT;
    GElf_Versym version = 0;
    gelf_getversym(versions, index, &version);
    // Global symbols follow local ones, so the last is the best.
    if (fits && symbol.st_shndx != SHN_UNDEF && (!found || (version & kOldVersion) == 0)) found = symbol;
  });
  return found;
}

// The dynamic table comes first, since only it tells a function's versions apart.
std::optional<GElf_Sym> symbol_named(Elf* elf, const std::string& name, bool function) {
  const std::optional<GElf_Sym> symbol = symbol_in(elf, SHT_DYNSYM, name, function);
  return symbol ? symbol : symbol_in(elf, SHT_SYMTAB, name, function);
}

// Takes a text and its NUL from the start of `left`.
bool take_text(std::string_view& left, size_t most, std::string& text) {
  const size_t length = left.find('\0');
  if (length > most) return false;
  text = left.substr(0, length);
  left.remove_prefix(length + 1);
  return true;
}

}  // namespace

void ElfFile::Close::operator()(Elf* elf) const { elf_end(elf); }
void ElfFile::Close::operator()(Dwarf_CFI* tables) const { dwarf_cfi_end(tables); }

ElfFile::ElfFile(std::string path) : path_(std::move(path)) {
  static const bool kLibraryFits = elf_version(EV_CURRENT) != EV_NONE;
  struct stat info {};
  // Opening a device can have effects of its own.
  if (::stat(path_.c_str(), &info) != 0) throw_errno("cannot open '" + path_ + "'");
  require(kLibraryFits && S_ISREG(info.st_mode));
  fd_.reset(::open(path_.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!fd_) throw_errno("cannot open '" + path_ + "'");
  // It is read and not mapped, since it may shrink meanwhile.
  elf_.reset(elf_begin(fd_.get(), ELF_C_READ, nullptr));
  GElf_Ehdr header{};
  size_t sections = 0;
  require(gelf_getehdr(elf_.get(), &header) != nullptr && header.e_ident[EI_CLASS] == ELFCLASS64 &&
          header.e_ident[EI_DATA] == ELFDATA2LSB && elf_getshdrnum(elf_.get(), &sections) == 0);
  // libelf takes a file that was cut short for one with no sections.
  require(sections > 0 || header.e_shnum == 0);
}

void ElfFile::require(bool holds) const {
  if (!holds) throw Error("'" + path_ + "' is not a whole 64-bit program or library");
}

std::optional<uint64_t> ElfFile::offset_of(uint64_t address) const {
  GElf_Phdr segment{};
  for (size_t i = 0; i < kMaxSegments && gelf_getphdr(elf_.get(), static_cast<int>(i), &segment) != nullptr;
       ++i) {
    if (segment.p_type == PT_LOAD && address - segment.p_vaddr < segment.p_filesz)
      return address - segment.p_vaddr + segment.p_offset;
  }
  return std::nullopt;
}

uint64_t ElfFile::offset_of_function(const std::string& name) const {
  const std::optional<GElf_Sym> symbol = symbol_named(elf_.get(), name, true);
  if (!symbol) {
    throw Error("'" + path_ + "' defines no function '" + name +
                "'; `nm` or `nm -D` shows its own, and a library's is probed in that library");
  }
  if (GELF_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC)
    throw Error("'" + name + "' only chooses among variants when it is loaded; probe one of those");
  const std::optional<uint64_t> offset = offset_of(symbol->st_value);
  require(offset.has_value());
  return offset.value_or(0);
}

std::optional<uint64_t> ElfFile::address_of_variable(const std::string& name) const {
  const std::optional<GElf_Sym> symbol = symbol_named(elf_.get(), name, false);
  return symbol ? std::optional(symbol->st_value) : std::nullopt;
}

bool ElfFile::is_written_twice(uint64_t offset) const {
  const auto page = static_cast<uint64_t>(::getpagesize());
  int count = 0;
  GElf_Phdr segment{};
  for (size_t i = 0; i < kMaxSegments && gelf_getphdr(elf_.get(), static_cast<int>(i), &segment) != nullptr;
       ++i) {
    if (segment.p_type == PT_LOAD && (segment.p_flags & PF_W) != 0 &&
        segment.p_offset / page <= offset / page &&
        offset / page * page < segment.p_offset + segment.p_filesz)
      ++count;
  }
  return count > 1;
}

Processor ElfFile::processor() const {
  const Elf64_Half machine = elf64_getehdr(elf_.get())->e_machine;
  return machine == EM_X86_64    ? Processor::kX86
         : machine == EM_AARCH64 ? Processor::kArm64
                                 : Processor::kOther;
}

bool ElfFile::has_section(std::string_view name) const {
  return section_named(elf_.get(), name).section != nullptr;
}

bool ElfFile::imports(std::string_view symbol) const {
  bool found = false;
  for_each_symbol(elf_.get(), SHT_DYNSYM, symbol,
                  [&](const GElf_Sym& one, int /*index*/) { found |= one.st_shndx == SHN_UNDEF; });
  return found;
}

std::optional<FunctionCode> ElfFile::code_of(const std::string& function) const {
  const std::optional<GElf_Sym> symbol = symbol_named(elf_.get(), function, true);
  const std::optional<uint64_t> offset = symbol ? offset_of(symbol->st_value) : std::nullopt;
  if (!symbol || !offset || symbol->st_size == 0 || symbol->st_size > kMaxFunctionBytes) return std::nullopt;
  FunctionCode code{symbol->st_value, *offset, std::string(symbol->st_size, '\0')};
  require(::pread(fd_.get(), code.bytes.data(), code.bytes.size(), static_cast<off_t>(*offset)) ==
          static_cast<ssize_t>(code.bytes.size()));
  return code;
}

bool ElfFile::has_frame_at(uint64_t address) const {
  // On x86 a call pushes its return address, and on arm64 nothing.
  const bool is_x86 = processor() == Processor::kX86;
  const Dwarf_Word stack_pointer = is_x86 ? 7 : 31;
  const Dwarf_Word pushed = is_x86 ? sizeof(uint64_t) : 0;
  if (!unwinding_ && section_named(elf_.get(), ".eh_frame").fits(kMaxTableBytes))
    unwinding_.reset(dwarf_getcfi_elf(elf_.get()));
  Dwarf_Frame* found = nullptr;
  if (!unwinding_ || dwarf_cfi_addrframe(unwinding_.get(), address, &found) != 0) return false;
  const Owned<Dwarf_Frame, ::free> frame{found};
  Dwarf_Op* rule = nullptr;
  size_t steps = 0;
  if (dwarf_frame_cfa(frame.get(), &rule, &steps) != 0 || steps == 0) return false;
  return steps > 1 || rule->atom != DW_OP_bregx || rule->number != stack_pointer || rule->number2 > pushed;
}

std::vector<ProbeSite> ElfFile::probe_sites() const {
  const ElfSection section = section_named(elf_.get(), ".note.stapsdt");
  if (section.section == nullptr) return {};
  Elf_Data* notes = section.data(kMaxNoteBytes);
  require(notes != nullptr && notes->d_buf != nullptr);
  const ElfSection base = section_named(elf_.get(), ".stapsdt.base");
  std::vector<ProbeSite> sites;
  GElf_Nhdr note{};
  size_t name_at = 0;
  size_t content_at = 0;
  for (size_t next = 0; (next = gelf_getnote(notes, next, &note, &name_at, &content_at)) != 0;) {
    if (note.n_type != kProbeNote) continue;
    // The site's address, that of the base section when the note was made, and the semaphore's.
    std::array<uint64_t, 3> addresses{};
    std::string_view left(static_cast<const char*>(notes->d_buf) + content_at, note.n_descsz);
    require(left.size() > sizeof addresses);
    std::memcpy(addresses.data(), left.data(), sizeof addresses);
    left.remove_prefix(sizeof addresses);
    ProbeSite site;
    require(take_text(left, kMaxNameBytes, site.provider) && take_text(left, kMaxNameBytes, site.name) &&
            take_text(left, kMaxOperandBytes, site.operands));
    // Prelinking moves the sections, and leaves the notes as they were.
    const uint64_t moved = base.section != nullptr ? base.header.sh_addr - addresses[1] : 0;
    site.address = addresses[0] + moved;
    const std::optional<uint64_t> offset = offset_of(site.address);
    const std::optional<uint64_t> semaphore = addresses[2] == 0 ? 0 : offset_of(addresses[2] + moved);
    // The linker keeps the notes of code that it has dropped.
    if (addresses[0] == 0 || !offset || !semaphore) continue;
    site.offset = *offset;
    site.semaphore = *semaphore;
    sites.push_back(std::move(site));
  }
  return sites;
}

}  // namespace hvtrace
