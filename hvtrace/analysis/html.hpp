// What the pages of `report` and `why` share: their frame, their style, and the showing of untrusted text.
#pragma once

#include <string>
#include <string_view>

#include "base/units.hpp"

namespace hvtrace::analysis {

// 0 if there is no whole.
double percent(Nanos part, Nanos whole);

// Valid UTF-8, cut to `most` characters and an ellipsis if it has more.
std::string shortened(std::string_view bytes, size_t most);

// Safe as an element's text and as a quoted attribute. Characters that would reorder the text around them
// are spelled out, as control characters are.
std::string escaped(std::string_view bytes, size_t most = SIZE_MAX);

// A whole page that loads and runs nothing. `title` is text, and `style` is added to the shared one.
std::string html_page(std::string_view title, std::string_view style, std::string_view body);

// Nothing if it has no content. All three are HTML.
std::string html_section(std::string_view id, std::string_view heading, std::string_view content);

}  // namespace hvtrace::analysis
