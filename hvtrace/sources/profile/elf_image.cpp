#include "sources/profile/elf_image.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdw.h>
#include <fcntl.h>
#include <gelf.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"
#include "sources/profile/registers.hpp"

namespace hvtrace {
namespace {

constexpr size_t kMaxFunctionNameBytes = 200;
constexpr size_t kMaxSymbolBytes = 1024;
// Each reference to an earlier part of a symbol can multiply the length of its name. This many keep it to a
// few megabytes.
constexpr size_t kMaxBackReferences = 24;
constexpr size_t kMaxSmallSectionBytes = size_t{1} << 20;
// What libdw may come to keep for each byte of unwinding tables.
constexpr size_t kFrameTableWeight = 3;

using OwnedElf = Owned<Elf, elf_end>;

// libelf makes room for all sections at once, so a file with more than the header can count is refused.
OwnedElf open_elf(const Fd& file) {
  [[maybe_unused]] static const unsigned version = elf_version(EV_CURRENT);
  Elf64_Ehdr wide{};
  Elf32_Ehdr narrow{};
  if (::pread(file.get(), &wide, sizeof wide, 0) != sizeof wide) return nullptr;
  std::memcpy(&narrow, &wide, sizeof narrow);
  const bool is_wide = wide.e_ident[EI_CLASS] == ELFCLASS64;
  const bool countless =
      is_wide ? wide.e_shnum == 0 && wide.e_shoff != 0 : narrow.e_shnum == 0 && narrow.e_shoff != 0;
  if (countless || std::memcmp(wide.e_ident, ELFMAG, SELFMAG) != 0) return nullptr;
  return OwnedElf(elf_begin(file.get(), ELF_C_READ, nullptr));
}

struct ElfSection {
  Elf_Scn* handle = nullptr;
  GElf_Shdr header{};

  // Empty if it is absent, or larger than that.
  std::string_view read(size_t max_bytes) const {
    const Elf_Data* data = header.sh_size <= max_bytes ? elf_getdata(handle, nullptr) : nullptr;
    if (data == nullptr || data->d_buf == nullptr) return {};
    return {static_cast<const char*>(data->d_buf), data->d_size};
  }
};

ElfSection section_at(Elf* elf, size_t index) {
  ElfSection section{elf_getscn(elf, index)};
  return gelf_getshdr(section.handle, &section.header) != nullptr ? section : ElfSection{};
}

template <class Wanted>
std::vector<ElfSection> sections_where(Elf* elf, Wanted wanted) {
  std::vector<ElfSection> found;
  for (Elf_Scn* next = elf_nextscn(elf, nullptr); next != nullptr; next = elf_nextscn(elf, next)) {
    const ElfSection section = section_at(elf, elf_ndxscn(next));
    if (wanted(section.header)) found.push_back(section);
  }
  return found;
}

std::vector<ElfSection> sections_named(Elf* elf, std::string_view name) {
  size_t index = 0;
  if (elf_getshdrstrndx(elf, &index) != 0) return {};
  const ElfSection table = section_at(elf, index);
  if ((table.header.sh_flags & SHF_COMPRESSED) != 0) return {};
  const std::string_view names = table.read(kMaxSmallSectionBytes);
  return sections_where(elf, [&](const GElf_Shdr& header) {
    const std::string_view own =
        names.substr(std::min<size_t>(header.sh_name, names.size()), name.size() + 1);
    return own.starts_with(name) && own.ends_with('\0');
  });
}

// Where this machine's packages of debugging symbols put those of `elf`.
std::string build_id_of(Elf* elf) {
  constexpr size_t kNoteHeaderBytes = 16;
  const std::vector<ElfSection> notes = sections_named(elf, ".note.gnu.build-id");
  const std::string_view note = notes.empty() ? "" : notes.front().read(kMaxSymbolBytes);
  return std::string(note.substr(std::min(note.size(), kNoteHeaderBytes)));
}

Fd open_debug_file(const std::string& build_id) {
  if (build_id.size() < 2) return {};
  const std::string id = to_hex(build_id);
  const std::string path = "/usr/lib/debug/.build-id/" + id.substr(0, 2) + "/" + id.substr(2) + ".debug";
  return Fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
}

// From .eh_frame_hdr as linkers write it: three words, then for each function its start and its entry.
std::vector<uint64_t> function_starts(std::string_view index, uint64_t address) {
  constexpr std::array<char, 4> kUsualForm{1, DW_EH_PE_pcrel | DW_EH_PE_sdata4, DW_EH_PE_udata4,
                                           DW_EH_PE_datarel | DW_EH_PE_sdata4};
  std::vector<uint64_t> starts;
  if (!index.starts_with({kUsualForm.data(), kUsualForm.size()})) return starts;
  for (size_t at = 12; at + 8 <= index.size(); at += 8) {
    int32_t start = 0;
    std::memcpy(&start, &index[at], sizeof start);
    starts.push_back(address + static_cast<uint64_t>(start));
  }
  std::sort(starts.begin(), starts.end());
  return starts;
}

// Where a function has put one of its caller's registers.
struct SavedRegister {
  bool unchanged = false;
  std::optional<int64_t> offset{};  // From the frame's base.
};

SavedRegister find_saved(Dwarf_Frame* frame, int number) {
  std::array<Dwarf_Op, 3> room{};
  Dwarf_Op* steps = nullptr;
  size_t count = 0;
  if (dwarf_frame_register(frame, number, room.data(), &steps, &count) != 0) return {};
  if (count == 0) return {.unchanged = steps == nullptr};
  if (steps[0].atom != DW_OP_call_frame_cfa) return {};
  if (count == 1) return {.offset = 0};
  if (count > 2 || steps[1].atom != DW_OP_plus_uconst) return {};
  return {.offset = static_cast<int64_t>(steps[1].number)};
}

// Those are S_, S0_, T_, T1_ and so on.
size_t count_back_references(std::string_view symbol) {
  size_t count = 0;
  for (size_t at = 0; (at = symbol.find_first_of("ST", at)) != std::string_view::npos; ++at) {
    const size_t end = symbol.find_first_not_of("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ", at);
    if (end != std::string_view::npos && symbol[end] == '_' && end - at <= 3) ++count;
  }
  return count;
}

// The parameters are in the last pair of parentheses.
std::string_view without_parameters(std::string_view name) {
  const size_t close = name.rfind(')');
  if (close == std::string_view::npos || name.find_first_of(":>}", close) != std::string_view::npos)
    return name;
  size_t depth = 0;
  for (size_t at = close; at > 0; --at) {
    if (name[at] == ')') ++depth;
    if (name[at] == '(' && --depth == 0) return name.substr(0, at);
  }
  return name;
}

}  // namespace

std::string function_name(const std::string& symbol) {
  std::string name = symbol.substr(0, symbol.find('@'));
  if (name.starts_with("_Z") && count_back_references(name) <= kMaxBackReferences) {
    const Owned<char, std::free> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr));
    if (plain) name = without_parameters(plain.get());
  }
  name.resize(std::min(name.size(), kMaxFunctionNameBytes));
  return name;
}

ElfImage::ElfImage(const Fd& file, size_t max_bytes) {
  const OwnedElf elf = open_elf(file);
  GElf_Ehdr header{};
  if (gelf_getehdr(elf.get(), &header) == nullptr || header.e_phnum == PN_XNUM) return;
  for (int index = 0; index < header.e_phnum; ++index) {
    GElf_Phdr segment{};
    if (gelf_getphdr(elf.get(), index, &segment) != nullptr && segment.p_type == PT_LOAD &&
        (segment.p_flags & PF_X) != 0)
      segments_.push_back({segment.p_offset, segment.p_filesz, segment.p_vaddr});
  }
  build_id_ = build_id_of(elf.get());
  read_symbols(elf.get(), SHT_SYMTAB, max_bytes);
  if (functions_.empty()) {
    const Fd debug_file = open_debug_file(build_id_);
    read_symbols(open_elf(debug_file).get(), SHT_SYMTAB, max_bytes);
  }
  if (functions_.empty()) read_symbols(elf.get(), SHT_DYNSYM, max_bytes);
  read_frames(file, max_bytes - std::min(max_bytes, bytes()));
}

void ElfImage::read_symbols(Elf* elf, uint32_t section_type, size_t max_bytes) {
  const std::vector<ElfSection> tables =
      sections_where(elf, [&](const GElf_Shdr& header) { return header.sh_type == section_type; });
  if (tables.empty() || tables.front().read(max_bytes).empty()) return;
  const ElfSection& table = tables.front();
  names_ = section_at(elf, table.header.sh_link).read(max_bytes - table.header.sh_size);
  Elf_Data* symbols = elf_getdata(table.handle, nullptr);
  GElf_Sym symbol{};
  for (int index = 0; gelf_getsym(symbols, index, &symbol) != nullptr; ++index) {
    const bool is_code =
        GELF_ST_TYPE(symbol.st_info) == STT_FUNC || GELF_ST_TYPE(symbol.st_info) == STT_GNU_IFUNC;
    if (is_code && symbol.st_shndx != SHN_UNDEF && symbol.st_size != 0 && symbol.st_name < names_.size())
      functions_.push_back({symbol.st_value, static_cast<uint32_t>(symbol.st_size), symbol.st_name});
  }
  // The last of a function's aliases is found, and the best known has no underscore in front, and is short.
  const auto plainness = [&](const Function& one) {
    const std::string_view name = std::string_view(names_).substr(one.name, kMaxFunctionNameBytes);
    return std::pair(!name.starts_with('_'), ~name.find_first_of(std::string_view("@\0", 2)));
  };
  std::ranges::sort(functions_, [&](const Function& a, const Function& b) {
    return a.address != b.address ? a.address < b.address : plainness(a) < plainness(b);
  });
  functions_.shrink_to_fit();
}

// It opens the file anew, since libelf would keep the symbols in memory for as long as the tables.
void ElfImage::read_frames(const Fd& file, size_t max_bytes) {
  OwnedElf elf = open_elf(file);
  const std::vector<ElfSection> tables = sections_named(elf.get(), ".eh_frame");
  const std::vector<ElfSection> indexes = sections_named(elf.get(), ".eh_frame_hdr");
  // With two of a name, libdw might read one whose size was not checked.
  if (tables.size() != 1 || indexes.size() > 1) return;
  const ElfSection index = indexes.empty() ? ElfSection{} : indexes.front();
  const size_t table_bytes = tables.front().read(max_bytes / kFrameTableWeight).size();
  if (table_bytes == 0 || index.header.sh_size > table_bytes) return;
  starts_ = function_starts(index.read(table_bytes), index.header.sh_addr);
  frame_bytes_ = kFrameTableWeight * table_bytes;
  frames_ = Owned<Dwarf_CFI, dwarf_cfi_end>(dwarf_getcfi_elf(elf.get()));
  elf_cntl(elf.get(), ELF_C_FDDONE);
  frames_file_ = std::move(elf);
}

size_t ElfImage::bytes() const {
  return sizeof *this + segments_.size() * sizeof(Segment) + functions_.size() * sizeof(Function) +
         names_.size() + frame_bytes_;
}

std::optional<FrameRule> ElfImage::rule_at(uint64_t address) const {
  Dwarf_Frame* found = nullptr;
  if (!frames_ || dwarf_cfi_addrframe(frames_.get(), address, &found) != 0) return std::nullopt;
  const Owned<Dwarf_Frame, std::free> frame(found);
  Dwarf_Op* base = nullptr;
  size_t count = 0;
  // The rules of signal handlers' frames and of some stubs are expressions, and the stack ends there.
  if (dwarf_frame_cfa(found, &base, &count) != 0 || count != 1 || base->atom != DW_OP_bregx ||
      (base->number != kDwarfFrameRegister && base->number != kDwarfStackRegister))
    return FrameRule{};
  const SavedRegister back = find_saved(found, dwarf_frame_info(found, nullptr, nullptr, nullptr));
  using Return = FrameRule::Return;
  return FrameRule{.from_frame_pointer = base->number == kDwarfFrameRegister,
                   .base = static_cast<int64_t>(base->number2),
                   .returns = back.offset      ? Return::kOnStack
                              : back.unchanged ? Return::kInLinkRegister
                                               : Return::kUnknown,
                   .return_address = back.offset.value_or(0),
                   .frame_pointer = find_saved(found, kDwarfFrameRegister).offset};
}

std::string ElfImage::function_at(uint64_t address) const {
  // In a stripped file the nearest name is often another function's, so the size must agree.
  const auto next = std::ranges::upper_bound(functions_, address, {}, &Function::address);
  if (next == functions_.begin() || address - (next - 1)->address >= (next - 1)->bytes) return {};
  const char* symbol = &names_[(next - 1)->name];
  return function_name({symbol, ::strnlen(symbol, kMaxSymbolBytes)});
}

CodePlace ElfImage::describe(uint64_t offset) const {
  CodePlace place{.start = offset};
  const auto segment =
      std::ranges::find_if(segments_, [&](const Segment& one) { return offset - one.offset < one.bytes; });
  if (segment == segments_.end()) return place;
  const uint64_t address = offset - segment->offset + segment->address;
  place.rule = rule_at(address);
  if (const auto next = std::ranges::upper_bound(starts_, address); place.rule && next != starts_.begin())
    place.start -= address - *(next - 1);
  place.function = function_at(address);
  return place;
}

}  // namespace hvtrace
