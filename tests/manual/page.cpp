#include "manual/page.hpp"

#include "base/text.hpp"

namespace hvtrace::test {
namespace {

std::string anchor_of(std::string_view heading) {
  std::string anchor;
  for (const unsigned char letter : heading.substr(heading.find(' ') + 1)) {
    if (letter == ' ') anchor += '-';
    if (std::isalnum(letter) != 0 || letter == '-' || letter == '_')
      anchor += static_cast<char>(std::tolower(letter));
  }
  return anchor;
}

}  // namespace

Page::Page(const std::string& path) {
  enum class Within : uint8_t { kProse, kScript, kListing };
  Within within = Within::kProse;
  bool continues = false;
  const std::string text = read_file(in_checkout(path)).value();
  for (const std::string_view line : split(text, "\n")) {
    const std::string bare = trimmed(std::string(line));
    if (bare.starts_with("```")) {
      within = within != Within::kProse ? Within::kProse
               : bare == "```sh"        ? Within::kScript
                                        : Within::kListing;
      if (within == Within::kScript) scripts.emplace_back();
    } else if (within == Within::kScript || continues) {
      scripts.back() += bare + "\n";
      continues = continues && bare.ends_with("\\");
    } else if (within == Within::kListing && bare.starts_with("$ ")) {
      scripts.push_back(bare.substr(2) + "\n");
      continues = bare.ends_with("\\");
    } else if (within == Within::kProse) {
      if (line.starts_with("#")) anchors.push_back(anchor_of(line));
      for (size_t at = 0; (at = line.find("](", at)) != std::string_view::npos;) {
        at += 2;
        links.emplace_back(line.substr(at, line.find(')', at) - at));
      }
    }
  }
}

}  // namespace hvtrace::test
