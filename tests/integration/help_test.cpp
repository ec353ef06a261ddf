#include <gmock/gmock.h>

#include "base/text.hpp"
#include "support/programs.hpp"

namespace hvtrace::test {
namespace {

using testing::HasSubstr;

// The indented lines under a heading.
Words section(const std::string& help, const std::string& heading) {
  Words lines;
  bool inside = false;
  for (const std::string_view line : split(help, "\n")) {
    if (!line.starts_with(' ')) inside = line == heading;
    if (inside && line.starts_with("  ") && line[2] != ' ') lines.emplace_back(line.substr(2));
  }
  return lines;
}

std::string help_of(const std::string& program, const Words& command) {
  const Finished finished = run(Words{built("bin/" + program)} + command + Words{"--help"});
  EXPECT_EQ(finished.status, 0) << finished.errors;
  return finished.output;
}

// The options between the command's name and a pipe, a comment or a program of the user's.
Words options_in(std::string_view example, const std::string& command) {
  Words options;
  for (const std::string_view word : split(example.substr(example.find(command)), " ")) {
    if (word == "--" || word == "|" || word == "#" || word == "&&") break;
    if (word.starts_with("--")) options.emplace_back(word.substr(0, word.find('=')));
  }
  return options;
}

void expect_examples(const std::string& command, const std::string& help) {
  SCOPED_TRACE(command);
  const Words examples = section(help, "Examples:");
  EXPECT_THAT(examples, testing::Contains(HasSubstr(command)));
  for (const std::string& example : examples) {
    if (example.find(command) == std::string::npos) continue;
    for (const std::string& option : options_in(example, command))
      EXPECT_THAT(help.substr(0, help.find("Examples:")), testing::ContainsRegex(option + "[ ,\n]"));
  }
}

TEST(Help, EveryCommandHasAnExampleWhoseOptionsExist) {
  size_t commands = 0;
  for (const std::string program : {"hvtrace", "hvtrace-agent", "hvtrace-dsp"}) {
    const std::string help = help_of(program, {});
    if (program == "hvtrace") {
      EXPECT_THAT(section(help, "Examples:"), testing::Not(testing::IsEmpty()));
    } else {
      expect_examples(program, help);
    }
    for (const std::string& line : section(help, "Subcommands:")) {
      const std::string name = line.substr(0, line.find(' '));
      expect_examples(program + " " + name, help_of(program, {name}));
      ++commands;
    }
  }
  EXPECT_GE(commands, 11U);
}

TEST(Help, AWrongWordIsNamedWithWhatWasProbablyMeant) {
  for (const auto& [words, complaint] : std::vector<std::pair<Words, std::string>>{
           {{"recrod"}, "no command 'recrod' (did you mean 'record'?); see `hvtrace --help`"},
           {{"dump", "t.hvt", "--form", "jsonl"}, "no option '--form' (did you mean '--from'?)"},
           {{"record", "-Z"}, "no option '-Z'; see `hvtrace record --help`"},
           {{"record", "ls", "-l"}, "'ls' was not expected; put -- before a command to run"},
           {{"info", "a.hvt", "b.hvt"}, "'b.hvt' was not expected; see"},
           {{"report", "t.hvt", "--json", "--html", "-"}, "both print"}}) {
    const Finished finished = run_hvtrace(words);
    EXPECT_EQ(finished.status, 2);
    EXPECT_THAT(finished.errors, HasSubstr(complaint));
  }
}

TEST(Doctor, PassesNoVerdictOnTheClockOfAVmThatIsNotThere) {
  const TempFolder folder;
  const Finished finished =
      run_hvtrace({"doctor", "--vm", "g=unix:" + folder / "none", "--connect", "test:///default"});
  EXPECT_EQ(finished.status, 1);
  EXPECT_THAT(finished.output, HasSubstr("FAULT  g: channel"));
  EXPECT_THAT(finished.output, testing::Not(HasSubstr("g: clock")));
}

}  // namespace
}  // namespace hvtrace::test
