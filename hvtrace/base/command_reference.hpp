// A program's manual page and its bash completion, made from the definitions of its commands.
#pragma once

#include <string>
#include <vector>

namespace hvtrace {

struct OptionReference {
  std::vector<std::string> names;  // With their dashes.
  std::string type;                // Empty for a flag. Choices are parted by |.
  std::string help;
};

struct CommandReference {
  std::string name;
  std::string summary;
  std::string usage;  // What follows the name.
  std::vector<OptionReference> arguments;
  std::vector<OptionReference> options;
  std::vector<std::string> examples;
  std::vector<CommandReference> commands;
};

std::string manual_page(const CommandReference& program, const std::string& version);
std::string bash_completion(const CommandReference& program);

}  // namespace hvtrace
