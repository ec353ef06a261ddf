#include "incidents/trial.hpp"

#include <nlohmann/json.hpp>

#include "base/error.hpp"

namespace hvtrace::test {
namespace {

using Json = nlohmann::json;

// A bystander that has less than this share of the delay is mentioned, but not accused.
constexpr double kAccusingShare = 0.1;

bool holds(const Json& text, const std::string& part) {
  return text.get<std::string>().find(part) != std::string::npos;
}

bool agrees(const Json& cause, const TrueCause& truth) {
  const auto is_on_the_way = [&](const Json& thread) { return thread.at("pid") == raw(truth.via); };
  const Json functions = cause.value("functions", Json::array());
  const Json& via = cause.at("via");
  return cause.at("kind") == truth.kind && holds(cause.at("culprit"), truth.culprit) &&
         holds(cause.at("machine"), truth.machine) &&
         (truth.function.empty() || (!functions.empty() && holds(functions[0].at("name"), truth.function))) &&
         (truth.via == kNoPid || std::any_of(via.begin(), via.end(), is_on_the_way));
}

Json json_of(const TrueCause& cause) {
  return {{"kind", cause.kind},
          {"culprit", cause.culprit},
          {"machine", cause.machine},
          {"function", cause.function},
          {"via", raw(cause.via)}};
}

std::string mistakes_in(const Json& answer, const Truth& truth) {
  std::string mistakes;
  const Json& causes = answer.at("causes");
  if (causes.empty()) mistakes += "it gives no cause\n";
  const auto leading_end = causes.begin() + std::min<ptrdiff_t>(std::ssize(causes), std::ssize(truth.causes));
  for (const TrueCause& expected : truth.causes) {
    if (std::none_of(causes.begin(), leading_end, [&](const Json& cause) { return agrees(cause, expected); }))
      mistakes += "it does not lead with " + json_of(expected).dump() + "\n";
  }
  for (const std::string& name : truth.innocent) {
    const auto accuses = [&](const Json& cause) {
      return cause.at("share") >= kAccusingShare && holds(cause.at("culprit"), name);
    };
    if (holds(answer.at("verdict"), name) || std::any_of(causes.begin(), causes.end(), accuses))
      mistakes += "it accuses " + name + "\n";
  }
  if (!holds(answer.at("verdict"), truth.verdict)) mistakes += "its verdict lacks '" + truth.verdict + "'\n";
  return mistakes;
}

std::string summary_of(const Json& answer) {
  std::string text = "verdict: " + answer.at("verdict").dump() + "\ncaveats: " + answer.at("caveats").dump();
  const Json& causes = answer.at("causes");
  for (size_t i = 0; i < std::min<size_t>(causes.size(), 4); ++i) text += "\n  " + causes[i].dump();
  return text + "\n";
}

}  // namespace

Trial::Trial(const std::string& folder, const std::string& incident, int repeat)
    : stem_(folder + "/" + incident + (repeat == 1 ? "" : "." + std::to_string(repeat))) {}

bool Trial::is_planted() const { return !read_file(stem_ + ".json").value_or("").empty(); }

void Trial::remove() const {
  for (const std::string& file : {stem_ + ".json", trace(), baseline()}) ::unlink(file.c_str());
}

void Trial::save(const Truth& truth) const {
  Json causes = Json::array();
  for (const TrueCause& cause : truth.causes) causes.push_back(json_of(cause));
  const Json saved{{"options", truth.options},        {"causes", causes},
                   {"delay_ns", truth.delay.count()}, {"innocent", truth.innocent},
                   {"verdict", truth.verdict},        {"has_baseline", truth.has_baseline},
                   {"printed", truth.printed},        {"failure", truth.failure}};
  if (!write_file(stem_ + ".json", saved.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"))
    throw_errno("cannot write '" + stem_ + ".json'");
}

Truth Trial::truth() const {
  if (!is_planted()) throw Error(stem_ + " was not planted");
  const Json saved = Json::parse(*read_file(stem_ + ".json"));
  if (const std::string failure = saved.at("failure"); !failure.empty())
    throw Error(stem_ + " could not be planted: " + failure);
  Truth truth{.options = saved.at("options"),
              .delay = Nanos{saved.at("delay_ns").get<int64_t>()},
              .innocent = saved.at("innocent"),
              .verdict = saved.at("verdict"),
              .has_baseline = saved.at("has_baseline"),
              .printed = saved.at("printed")};
  for (const Json& cause : saved.at("causes")) {
    truth.causes.push_back({cause.at("kind"), cause.at("culprit"), cause.at("machine"), cause.at("function"),
                            cause.at("via").get<Pid>()});
  }
  return truth;
}

Words Trial::why_command() const {
  const Truth known = truth();
  return Words{incident_hvtrace(), "why", trace()} + known.options +
         (known.has_baseline ? Words{"--baseline", baseline()} : Words{});
}

Judgement Trial::judge() const {
  const Truth known = truth();
  const Words command = why_command() + Words{"--json"};
  std::string asked;
  for (const std::string& word : command) asked += "'" + word + "' ";
  const Finished why = run(command);
  if (why.status != 0) return {asked + "failed: " + why.errors};
  const Json answer = Json::parse(why.output);
  if (const std::string mistakes = mistakes_in(answer, known); !mistakes.empty())
    return {asked + "\n" + mistakes + summary_of(answer)};
  if (known.delay == 0ns) return {};
  const double found = answer.at("causes").at(0).at("time_ns");
  return {"", found / static_cast<double>(known.delay.count()) - 1};
}

std::string incident_hvtrace() {
  const char* other = std::getenv("HVTRACE_INCIDENT_PROGRAM");
  return other != nullptr && *other != '\0' ? other : built("bin/hvtrace");
}

}  // namespace hvtrace::test
