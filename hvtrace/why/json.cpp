#include <nlohmann/json.hpp>

#include "why/print.hpp"

namespace hvtrace::why {
namespace {

using Json = nlohmann::ordered_json;

template <class Id>
Json id_or_null(Id id) {
  return raw(id) < 0 ? Json() : Json(raw(id));
}

Json json_of(const std::vector<Cause>& causes) {
  Json list = Json::array();
  for (const Cause& cause : causes) {
    Json via = Json::array();
    for (const NamedThread& thread : cause.via) {
      via.push_back({{"machine", thread.machine},
                     {"name", thread.name},
                     {"pid", id_or_null(thread.pid)},
                     {"tid", id_or_null(thread.tid)}});
    }
    Json functions = Json::array();
    for (const FunctionTime& function : cause.functions)
      functions.push_back({{"name", function.name}, {"share", function.share}});
    list.push_back({{"kind", name_of(cause.kind)},
                    {"machine", cause.machine},
                    {"culprit", cause.culprit},
                    {"detail", cause.detail},
                    {"via", std::move(via)},
                    {"time_ns", cause.time.count()},
                    {"share", cause.share},
                    {"inferred", cause.inferred},
                    {"functions", std::move(functions)}});
  }
  return list;
}

Json json_of(const SlowSlice& slice) {
  Json arguments = Json::object();
  for (const Argument& argument : slice.arguments)
    std::visit([&](const auto& value) { arguments[argument.name] = value; }, argument.value);
  Json path = Json::array();
  for (const Step& step : slice.path) {
    path.push_back({{"ts", step.start.count()},
                    {"dur", step.duration.count()},
                    {"depth", step.depth},
                    {"machine", step.thread.machine},
                    {"tid", id_or_null(step.thread.tid)},
                    {"thread", step.thread.name},
                    {"kind", name_of(step.kind)},
                    {"culprit", step.culprit},
                    {"action", step.action},
                    {"inferred", step.inferred}});
  }
  return {
      {"name", slice.name},          {"machine", slice.thread.machine}, {"tid", id_or_null(slice.thread.tid)},
      {"thread", slice.thread.name}, {"ts", slice.start.count()},       {"dur", slice.duration.count()},
      {"open", slice.open},          {"args", std::move(arguments)},    {"path", std::move(path)}};
}

}  // namespace

std::string to_json(const Explanation& answer) {
  constexpr std::array<std::string_view, 4> kRankings{"beyond_typical", "total", "beyond_baseline",
                                                      "beyond_quick"};
  Json json{{"verdict", answer.verdict},
            {"caveats", answer.caveats},
            {"subject", answer.subject},
            {"slices", answer.slices},
            {"p50_ns", answer.p50.count()},
            {"p99_ns", answer.p99.count()},
            {"ranking", kRankings.at(raw(answer.ranking))},
            {"ranked", answer.ranked}};
  if (answer.ranking == Ranking::kBeyondBaseline) {
    json["baseline"] = {{"p50_ns", answer.baseline_p50.count()}, {"p99_ns", answer.baseline_p99.count()}};
  }
  json["causes"] = json_of(answer.causes);
  json["typical"] = json_of(answer.typical);
  json["slowest"] = Json::array();
  for (const SlowSlice& slice : answer.slowest) json["slowest"].push_back(json_of(slice));
  // With only ASCII, no name can act on a terminal.
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace hvtrace::why
