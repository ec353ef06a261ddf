#include "file/definition_codec.hpp"

#include "wire/codec.hpp"

namespace hvtrace::hvt {

void append_definition(std::string& out, const Definition& definition) { codec::append(out, definition); }

void decode_definitions(std::string_view bytes, const std::function<void(const Definition&)>& take) {
  size_t room = SIZE_MAX;
  codec::decode_each<Definition>(bytes, room, take);
}

}  // namespace hvtrace::hvt
