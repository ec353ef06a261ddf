#pragma once

#include <string>

namespace hvtrace {

// A comma in the value of one of QEMU's options is written twice.
inline std::string doubled_commas(const std::string& value) {
  std::string text;
  for (const char letter : value) text.append(letter == ',' ? 2 : 1, letter);
  return text;
}

}  // namespace hvtrace
