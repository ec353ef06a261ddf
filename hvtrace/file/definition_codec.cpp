#include "file/definition_codec.hpp"

#include "wire/codec.hpp"

namespace hvtrace::hvt {

void append_definition(std::string& out, const Definition& definition) { codec::append(out, definition); }

std::vector<Definition> decode_definitions(std::string_view bytes) {
  return codec::decode_all<Definition>(bytes);
}

}  // namespace hvtrace::hvt
