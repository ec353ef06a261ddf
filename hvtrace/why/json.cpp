#include <nlohmann/json.hpp>

#include "why/print.hpp"

namespace hvtrace::why {
namespace {

using Json = nlohmann::ordered_json;

template <class Id>
Json id_or_null(Id id) {
  return raw(id) < 0 ? Json() : Json(raw(id));
}

Json json_of(const NamedThread& thread) {
  return {{"machine", thread.machine},
          {"name", thread.name},
          {"pid", id_or_null(thread.pid)},
          {"tid", id_or_null(thread.tid)}};
}

Json json_of(const Cause& cause) {
  Json via = Json::array();
  for (const NamedThread& thread : cause.via) via.push_back(json_of(thread));
  Json functions = Json::array();
  for (const FunctionTime& function : cause.functions)
    functions.push_back({{"name", function.name}, {"share", function.share}});
  return {{"kind", name_of(cause.kind)}, {"machine", cause.machine},   {"culprit", cause.culprit},
          {"detail", cause.detail},      {"via", std::move(via)},      {"time_ns", cause.time.count()},
          {"share", cause.share},        {"inferred", cause.inferred}, {"functions", std::move(functions)}};
}

Json json_of(const std::vector<Cause>& causes) {
  Json list = Json::array();
  for (const Cause& cause : causes) list.push_back(json_of(cause));
  return list;
}

Json json_of(const DeviceAnswer& device) {
  Json kernels = Json::array();
  for (const KernelTime& kernel : device.kernels)
    kernels.push_back({{"name", kernel.name}, {"count", kernel.count}, {"total_ns", kernel.total.count()}});
  Json gaps = Json::array();
  for (const GapAnswer& gap : device.gaps) {
    gaps.push_back({{"ts", gap.start.count()},
                    {"dur", gap.duration.count()},
                    {"feeder", json_of(gap.feeder)},
                    {"inside", gap.inside},
                    {"cause", json_of(gap.cause)},
                    {"text", gap.clause}});
  }
  return {{"machine", device.machine},
          {"name", device.name},
          {"commands", device.commands},
          {"busy_ns", device.busy.count()},
          {"period_ns", device.period.count()},
          {"queued_p50_ns", device.queued_p50.count()},
          {"queued_p99_ns", device.queued_p99.count()},
          {"kernels", std::move(kernels)},
          {"idle_gaps", std::move(gaps)}};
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
  Json json{{"verdict", answer.verdict},          {"caveats", answer.caveats},
            {"subject", answer.subject},          {"slices", answer.slices},
            {"p50_ns", answer.p50.count()},       {"p99_ns", answer.p99.count()},
            {"ranking", name_of(answer.ranking)}, {"ranked", answer.ranked}};
  if (answer.ranking == Ranking::kBeyondBaseline) {
    json["baseline"] = {{"p50_ns", answer.baseline_p50.count()}, {"p99_ns", answer.baseline_p99.count()}};
  }
  json["causes"] = json_of(answer.causes);
  json["typical"] = json_of(answer.typical);
  json["slowest"] = Json::array();
  for (const SlowSlice& slice : answer.slowest) json["slowest"].push_back(json_of(slice));
  json["devices"] = Json::array();
  for (const DeviceAnswer& device : answer.devices) json["devices"].push_back(json_of(device));
  // With only ASCII, no name can act on a terminal.
  return json.dump(-1, ' ', true, Json::error_handler_t::replace) + "\n";
}

}  // namespace hvtrace::why
