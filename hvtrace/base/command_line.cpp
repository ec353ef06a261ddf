#include "base/command_line.hpp"

#include <CLI/CLI.hpp>
#include <csignal>

#include "base/command_reference.hpp"
#include "base/error.hpp"
#include "base/output_file.hpp"
#include "base/text.hpp"

namespace hvtrace {
namespace {

// What is wrong with the first word that `command` has no use for.
std::string complaint_about(const std::string& word, const CLI::App& command, bool takes_command) {
  const bool is_option = word.starts_with('-');
  std::vector<std::string> known;
  if (is_option) {
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) known.push_back("--" + name);
    }
  } else {
    for (const CLI::App* inner : command.get_subcommands({})) known.push_back(inner->get_name());
    if (known.empty())
      return "'" + word + "' was not expected" + (takes_command ? "; put -- before a command to run" : "");
  }
  const Suggestion close = nearest(word.substr(0, word.find('=')), known);
  return std::string(is_option ? "there is no option '" : "there is no command '") + word + "'" +
         (close.edits <= 2 && word.size() > 3 ? " (did you mean '" + close.text + "'?)" : "");
}

}  // namespace

struct Command::Shared {
  Shared(const std::string& program, const std::string& summary) : app(summary, program) {}

  CommandReference describe(const CLI::App& command) const;

  CLI::App app;
  std::map<const CLI::App*, std::function<int()>> actions;
  std::map<const CLI::App*, std::vector<std::string>*> trailing;
  CLI::Option* last = nullptr;
};

CommandReference Command::Shared::describe(const CLI::App& command) const {
  CommandReference reference{command.get_name(), command.get_description(), "[OPTIONS]"};
  for (const CLI::Option* option : command.get_options()) {
    if (option->get_group().empty() || option == command.get_help_ptr()) continue;
    OptionReference entry{.type = option->get_expected_max() == 0 ? "" : option->get_type_name(),
                          .help = option->get_description()};
    for (const std::string& name : option->get_snames()) entry.names.push_back("-" + name);
    for (const std::string& name : option->get_lnames()) entry.names.push_back("--" + name);
    if (entry.names.empty()) {
      entry.names = {option->get_name()};
      reference.usage += option->get_required() ? " " + entry.names[0] : " [" + entry.names[0] + "]";
    }
    (option->nonpositional() ? reference.options : reference.arguments).push_back(entry);
  }
  if (trailing.contains(&command)) reference.usage += " [-- COMMAND...]";
  const std::string footer = command.get_footer();
  for (const std::string_view line : split(footer, "\n")) {
    if (line.starts_with("  ")) reference.examples.emplace_back(line.substr(2));
  }
  for (const CLI::App* inner : command.get_subcommands({})) reference.commands.push_back(describe(*inner));
  if (!reference.commands.empty()) reference.usage += actions.contains(&command) ? " [COMMAND]" : " COMMAND";
  return reference;
}

Command Command::subcommand(const std::string& name, const std::string& summary) {
  CLI::App& added = *app_.add_subcommand(name, summary);
  added.footer("");
  added.option_defaults()->group("Options");
  return {shared_, added};
}

Command& Command::example(const std::string& line) {
  app_.footer((app_.get_footer().empty() ? "Examples:" : app_.get_footer()) + "\n  " + line);
  return *this;
}

Command& Command::group(const std::string& heading) {
  app_.option_defaults()->group(heading);
  return *this;
}

Command& Command::flag(const std::string& names, bool& value, const std::string& help) {
  shared_.last = app_.add_flag(names, value, help);
  return *this;
}

Command& Command::option(const std::string& names, const std::string& type, std::string& value,
                         const std::string& help) {
  shared_.last = app_.add_option(names, value, help)->type_name(type);
  return *this;
}

Command& Command::option(const std::string& names, const std::string& type, std::vector<std::string>& values,
                         const std::string& help) {
  // Given a vector, CLI11 would take "[a,b]" for a list, where a user means a glob.
  option(
      names, type, [&values](const std::string& value) { values.push_back(value); }, help);
  shared_.last->trigger_on_parse();
  return *this;
}

Command& Command::option(const std::string& names, const std::string& type, Parser parse,
                         const std::string& help) {
  const auto named = [names, parse = std::move(parse)](const std::string& value) {
    try {
      parse(value);
    } catch (const UsageError& error) {
      throw UsageError(std::string(split(names, ",").back()) + ": " + error.what());
    }
  };
  shared_.last = app_.add_option_function<std::string>(names, named, help)->type_name(type);
  return *this;
}

Command& Command::choice(const std::string& names, const std::string& choices, std::string& value,
                         const std::string& help) {
  const auto parse = [choices, &value](const std::string& given) {
    const auto allowed = split(choices, "|");
    if (std::find(allowed.begin(), allowed.end(), given) == allowed.end()) {
      throw UsageError("'" + given + "' is not known; give one of " + choices);
    }
    value = given;
  };
  return option(names, choices, parse, help);
}

Command& Command::required() {
  shared_.last->required();
  return *this;
}

Command& Command::repeatable() {
  shared_.last->trigger_on_parse();
  return *this;
}

Command& Command::value_is_optional(const std::string& usual) {
  shared_.last->expected(0, 1)->default_str(usual);
  return *this;
}

Command& Command::argument(const std::string& name, std::string& value, const std::string& help) {
  return option(name, "", value, help);
}

Command& Command::describe(const std::string& name, const std::string& help) {
  app_.get_option(name)->description(help);
  return *this;
}

Command& Command::trailing(std::vector<std::string>& values) {
  shared_.trailing[&app_] = &values;
  return *this;
}

std::vector<std::string> Command::options_given() const {
  std::vector<std::string> names;
  for (const CLI::Option* option : app_.get_options()) {
    if (option->nonpositional() && option->count() > 0) names.push_back(option->get_name());
  }
  return names;
}

void Command::run(std::function<int()> action) { shared_.actions[&app_] = std::move(action); }

CommandLine::CommandLine(const std::string& program, const std::string& summary)
    : shared_(std::make_unique<Command::Shared>(program, summary)) {
  shared_->app.set_version_flag("--version", program + " " HVTRACE_VERSION);
  shared_->app.require_subcommand(0, 1);
  shared_->app.get_formatter()->column_width(32);
}

CommandLine::~CommandLine() = default;

Command CommandLine::root() { return {*shared_, shared_->app}; }

int CommandLine::main(int argc, char** argv) {
  // Both become errors of the write that caused them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  CLI::App& app = shared_->app;
  const auto chosen = [&] { return app.get_subcommands().empty() ? &app : app.get_subcommands().front(); };
  const auto see_help = [&] {
    return "; see `" + app.get_name() + (chosen() == &app ? "" : " " + chosen()->get_name()) + " --help`";
  };
  try {
    // For the build, which installs what they print.
    if (argc == 2 && argv[1] == std::string_view("--print-manual"))
      return std::fputs(manual_page(shared_->describe(app), HVTRACE_VERSION).c_str(), stdout) < 0 ? 1 : 0;
    if (argc == 2 && argv[1] == std::string_view("--print-completion"))
      return std::fputs(bash_completion(shared_->describe(app)).c_str(), stdout) < 0 ? 1 : 0;
    char** const end = argv + argc;
    char** const divider = std::find(argv, end, std::string_view("--"));
    app.parse(static_cast<int>(divider - argv), argv);
    if (const auto trailing = shared_->trailing.find(chosen()); trailing != shared_->trailing.end()) {
      trailing->second->assign(std::min(divider + 1, end), end);
    } else if (divider != end) {
      throw UsageError("nothing can follow '--' here" + see_help());
    }
    const auto action = shared_->actions.find(chosen());
    if (action != shared_->actions.end()) return action->second();
    std::fputs(app.help().c_str(), stderr);
    return 2;
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ExtrasError& error) {
    const CLI::App& command = app.remaining().empty() ? *chosen() : app;
    const std::vector<std::string> words = command.remaining();
    inform((words.empty() ? error.what()
                          : complaint_about(words.front(), command, shared_->trailing.contains(&command))) +
           see_help());
    return 2;
  } catch (const CLI::ParseError& error) {
    inform(error.what() + see_help());
    return 2;
  } catch (const UsageError& error) {
    inform(error.what());
    return 2;
  } catch (const OutputFile::ReaderGone&) {
    return 0;
  } catch (const std::bad_alloc&) {
    // Unwinding has freed what the command held.
    inform("there is not enough memory; allow more (see `ulimit -v`), or work on a part of the input");
    return 1;
  } catch (const std::exception& error) {
    inform(error.what());
    return 1;
  }
}

namespace {
thread_local std::function<void(const std::string&)> message_tap;
}  // namespace

MessageTap::MessageTap(std::function<void(const std::string&)> take)
    : outer_(std::exchange(message_tap, std::move(take))) {}

MessageTap::~MessageTap() { message_tap = std::move(outer_); }

void inform(const std::string& text) {
  if (message_tap) return message_tap(text);
  std::fprintf(stderr, "%s: %s\n", program_invocation_short_name, printable(text).c_str());
}

void warn(const std::string& text) { inform("warning: " + text); }

}  // namespace hvtrace
