// The manual's pages lead to each other.
#include <gmock/gmock.h>

#include <filesystem>
#include <set>

#include "manual/page.hpp"

namespace hvtrace::test {
namespace {

Words all_pages() {
  Words pages{"README.md", "CONTRIBUTING.md"};
  for (const std::string& name : list_folder(in_checkout("docs"))) {
    if (name.ends_with(".md")) pages.push_back("docs/" + name);
  }
  return pages;
}

TEST(Links, EachLeadsToAFileAndAHeadingThatExist) {
  size_t checked = 0;
  for (const std::string& page : all_pages()) {
    for (const std::string& link : Page(page).links) {
      if (link.starts_with("https://")) continue;
      const size_t hash = link.find('#');
      const std::string target =
          hash == 0 ? page : (std::filesystem::path(page).parent_path() / link.substr(0, hash)).string();
      ASSERT_TRUE(std::filesystem::exists(in_checkout(target))) << page << ": " << link;
      if (hash == std::string::npos) continue;
      EXPECT_THAT(Page(target).anchors, testing::Contains(link.substr(hash + 1))) << page << ": " << link;
      ++checked;
    }
  }
  EXPECT_GT(checked, 100U);
}

TEST(Links, TheReadmeLeadsToEveryPage) {
  std::set<std::string> reached{"README.md"};
  for (const std::string& link : Page("README.md").links) reached.insert(link.substr(0, link.find('#')));
  EXPECT_THAT(reached, testing::IsSupersetOf(all_pages()));
}

}  // namespace
}  // namespace hvtrace::test
