// CLI11 behind a light header, with the exit statuses and one-line errors that all our programs share.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace hvtrace {

// The variables that it is given must live until CommandLine::main returns.
class Command {
 public:
  using Parser = std::function<void(const std::string&)>;

  Command subcommand(const std::string& name, const std::string& summary);
  Command& example(const std::string& line);
  // Later options are listed under this heading.
  Command& group(const std::string& heading);

  Command& flag(const std::string& names, bool& value, const std::string& help);
  Command& option(const std::string& names, const std::string& type, std::string& value,
                  const std::string& help);
  // May be repeated.
  Command& option(const std::string& names, const std::string& type, std::vector<std::string>& values,
                  const std::string& help);
  // `parse` throws UsageError.
  Command& option(const std::string& names, const std::string& type, Parser parse, const std::string& help);
  // `choices` are parted by |.
  Command& choice(const std::string& names, const std::string& choices, std::string& value,
                  const std::string& help);
  // Makes the last option one that must be given.
  Command& required();
  // Lets the last option be repeated. Its parser is called for each, in the order of the command line.
  Command& repeatable();
  // Lets the last option come without its value, which is then `usual`.
  Command& value_is_optional(const std::string& usual);
  // Gives an option that is shared with other commands its own help here.
  Command& describe(const std::string& name, const std::string& help);
  Command& argument(const std::string& name, std::string& value, const std::string& help);
  // The words after "--", verbatim.
  Command& trailing(std::vector<std::string>& values);

  // For its action: whether any option was given.
  bool has_options() const { return !options_given().empty(); }
  // The same, by their long names: "--vm".
  std::vector<std::string> options_given() const;

  // What to do if this command is chosen. It returns the exit status, or throws Error.
  void run(std::function<int()> action);

 private:
  friend class CommandLine;
  struct Shared;
  Command(Shared& shared, CLI::App& app) : shared_(shared), app_(app) {}

  Shared& shared_;
  CLI::App& app_;
};

class CommandLine {
 public:
  CommandLine(const std::string& program, const std::string& summary);
  ~CommandLine();

  Command root();
  // Returns 0 if done, 1 if failed, 2 for wrong usage.
  int main(int argc, char** argv);

 private:
  std::unique_ptr<Command::Shared> shared_;
};

// Prints "PROGRAM: warning: TEXT" on standard error, with control characters escaped.
void warn(const std::string& text);
void inform(const std::string& text);

// While it lives, what this thread would print with those two goes to `take` instead.
class MessageTap {
 public:
  explicit MessageTap(std::function<void(const std::string&)> take);
  MessageTap(const MessageTap&) = delete;
  MessageTap& operator=(const MessageTap&) = delete;
  ~MessageTap();

 private:
  std::function<void(const std::string&)> outer_;
};

}  // namespace hvtrace
