#include "base/command_reference.hpp"

#include <algorithm>
#include <cctype>

namespace hvtrace {
namespace {

std::string join(const std::vector<std::string>& words, const std::string& between) {
  std::string text;
  for (const std::string& word : words) text.append(text.empty() ? "" : between).append(word);
  return text;
}

// So that troff shows it as it is, and a command can be pasted from the page.
std::string literal(const std::string& text) {
  std::string escaped = "\\&";
  for (const char letter : text) {
    switch (letter) {
      case '\\':
        escaped += "\\e";
        break;
      case '-':
        escaped += "\\-";
        break;
      case '\'':
        escaped += "\\(aq";
        break;
      case '`':
        escaped += "\\(ga";
        break;
      case '^':
        escaped += "\\(ha";
        break;
      case '~':
        escaped += "\\(ti";
        break;
      case '|':
        // A long list of choices may go on in the next line.
        escaped += "|\\:";
        break;
      case '\n':
        escaped += "\n\\&";
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

std::string details(const CommandReference& command) {
  std::string page;
  for (const auto* list : {&command.arguments, &command.options}) {
    for (const OptionReference& option : *list) {
      page += ".TP\n\\fB" + literal(join(option.names, ", ")) + "\\fR \\fI" + literal(option.type) +
              "\\fR\n" + literal(option.help) + "\n";
    }
  }
  page += ".PP\nExamples:\n.RS 2\n.nf\n";
  for (const std::string& example : command.examples) page += literal(example) + "\n";
  return page + ".fi\n.RE\n";
}

// One arm of a `case`: what may follow in this command.
std::string completion_arm(const std::string& pattern, const CommandReference& command) {
  std::vector<std::string> words{"--help"};
  std::string values;
  for (const OptionReference& option : command.options) {
    words.insert(words.end(), option.names.begin(), option.names.end());
    if (option.type.empty()) continue;
    const bool has_choices = option.type.find('|') != std::string::npos &&
                             std::none_of(option.type.begin(), option.type.end(),
                                          [](unsigned char letter) { return std::isupper(letter) != 0; });
    std::string choices = has_choices ? option.type : "";
    std::replace(choices.begin(), choices.end(), '|', ' ');
    values += "        " + join(option.names, "|") + ") words='" + choices + "' ;;\n";
  }
  std::vector<std::string> commands;
  commands.reserve(command.commands.size());
  for (const CommandReference& one : command.commands) commands.push_back(one.name);
  return "    " + pattern + ")\n      [[ $2 == -* ]] && words='" + join(words, " ") + "' || words='" +
         join(commands, " ") + "'\n      case $3 in\n" + values + "      esac ;;\n";
}

}  // namespace

std::string manual_page(const CommandReference& program, const std::string& version) {
  std::string page = ".TH " + program.name + " 1 \"\" \"hvtrace " + version + "\"\n.nh\n.ad l\n.SH NAME\n" +
                     program.name + " \\- " + literal(program.summary) + "\n.SH SYNOPSIS\n.B " +
                     literal(program.name) + "\n" + literal(program.usage) + "\n.SH OPTIONS\n" +
                     details(program);
  if (!program.commands.empty()) page += ".SH COMMANDS\n";
  for (const CommandReference& command : program.commands) {
    page += ".SS " + literal(program.name + " " + command.name + " " + command.usage) + "\n" +
            literal(command.summary) + ".\n" + details(command);
  }
  return page +
         ".SH EXIT STATUS\n0 if done, 1 if failed, 2 for wrong usage.\n"
         ".SH SEE ALSO\nThe manual, in share/doc/hvtrace/ under the prefix of the installation.\n";
}

std::string bash_completion(const CommandReference& program) {
  std::string arms;
  for (const CommandReference& command : program.commands) arms += completion_arm(command.name, command);
  arms += completion_arm("*", program);
  // With no words, bash offers the names of files.
  return "_" + program.name + "() {\n  local words\n  case ${COMP_WORDS[COMP_CWORD > 1]} in\n" + arms +
         "  esac\n  [[ \" ${COMP_WORDS[*]:0:COMP_CWORD} \" != *' -- '* ]] || words=\n"
         "  mapfile -t COMPREPLY < <(compgen -W \"$words\" -- \"$2\")\n}\ncomplete -o default -F _" +
         program.name + " " + program.name + "\n";
}

}  // namespace hvtrace
