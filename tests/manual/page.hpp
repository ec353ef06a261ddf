// A page of the manual, as far as the tests read it.
#pragma once

#include "support/programs.hpp"

namespace hvtrace::test {

struct Page {
  // `path` is under the checkout.
  explicit Page(const std::string& path);

  // Each block of `sh`, and each command after a `$` prompt in another block.
  Words scripts;
  // The targets of its links and images.
  Words links;
  // Its headings, as GitHub spells them in a link.
  Words anchors;
};

}  // namespace hvtrace::test
