#include "import/ctf/graph.hpp"

#include <fcntl.h>

#include <algorithm>
#include <list>
#include <span>

#include "base/error.hpp"
#include "base/handles.hpp"
#include "import/confined.hpp"
#include "import/input.hpp"

namespace hvtrace::import::ctf {
namespace {

constexpr uint32_t kMetadataMagic = 0x75d11d57;

// The sink of one data stream. Streams are never compared, since the stage sorts.
struct StreamSink {
  static bt_graph_simple_sink_component_consume_func_status consume(bt_message_iterator* iterator,
                                                                    void* data) {
    auto& self = *static_cast<StreamSink*>(data);
    bt_message_array_const messages = nullptr;
    uint64_t count = 0;
    const auto status = bt_message_iterator_next(iterator, &messages, &count);
    if (status == BT_MESSAGE_ITERATOR_NEXT_STATUS_END)
      return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_END;
    if (status != BT_MESSAGE_ITERATOR_NEXT_STATUS_OK)
      return BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_ERROR;
    bool wants_more = true;
    for (const bt_message* given : std::span(messages, count)) {
      const Owned<const bt_message, bt_message_put_ref> message{given};
      // No exception may cross the library.
      try {
        if (wants_more && !self.thrown) wants_more = self.read(given);
      } catch (...) {
        self.thrown = std::current_exception();
      }
    }
    return self.thrown  ? BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_ERROR
           : wants_more ? BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_OK
                        : BT_GRAPH_SIMPLE_SINK_COMPONENT_CONSUME_FUNC_STATUS_END;
  }

  StreamReader read;
  std::exception_ptr& thrown;
};

// The root cause, without the addresses that the library lists after it. Its error is cleared.
std::string library_error() {
  const Owned<const bt_error, bt_error_release> error{bt_current_thread_take_error()};
  if (!error || bt_error_get_cause_count(error.get()) == 0) return "no reason given";
  const std::string message = bt_error_cause_get_message(bt_error_borrow_cause_by_index(error.get(), 0));
  const size_t details = message.find('=');
  return message.substr(
      0, std::min<size_t>(200, details != std::string::npos ? message.rfind(": ", details) : details));
}

bool is_ctf_2(const std::string& folder) {
  constexpr size_t kMajorVersionAt = 35;
  constexpr char kRecordSeparator = 0x1e;
  const Fd file{::open((folder + "/metadata").c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  std::string head(kMajorVersionAt + 1, '\0');
  if (::read(file.get(), head.data(), head.size()) <= 0) return false;
  return head.front() == kRecordSeparator || (load<uint32_t>(head, 0) == kMetadataMagic && head.back() == 2);
}

const bt_component_source* add_source(bt_graph* graph, const bt_plugin* plugin, const std::string& folder) {
  const Owned<bt_value, bt_value_put_ref> parameters{bt_value_map_create()};
  bt_value* inputs = nullptr;
  if (!parameters || bt_value_map_insert_empty_array_entry(parameters.get(), "inputs", &inputs) != 0 ||
      bt_value_array_append_string_element(inputs, folder.c_str()) != 0)
    throw std::bad_alloc();
  const bt_component_source* source = nullptr;
  const auto status = bt_graph_add_source_component(
      graph, bt_plugin_borrow_source_component_class_by_name_const(plugin, "fs"), folder.c_str(),
      parameters.get(), BT_LOGGING_LEVEL_NONE, &source);
  return status == 0 ? source : nullptr;
}

}  // namespace

Outcome read_folders(const std::vector<std::string>& folders,
                     const std::function<StreamReader()>& make_reader) {
  const bt_plugin* found = nullptr;
  if (bt_plugin_find("ctf", BT_FALSE, BT_FALSE, BT_TRUE, BT_TRUE, BT_FALSE, &found) !=
      BT_PLUGIN_FIND_STATUS_OK)
    throw Error("libbabeltrace2 lacks its CTF plugin; install babeltrace2");
  const Owned<const bt_plugin, bt_plugin_put_ref> plugin{found};
  std::exception_ptr thrown;
  std::list<StreamSink> sinks;
  // CTF 2 needs the second version of the library's protocol.
  const Owned<bt_graph, bt_graph_put_ref> graph{
      bt_graph_create(std::any_of(folders.begin(), folders.end(), is_ctf_2) ? 1 : 0)};
  if (!graph) throw std::bad_alloc();
  for (const std::string& folder : folders) {
    const bt_component_source* source = add_source(graph.get(), plugin.get(), folder);
    if (source == nullptr) return {false, library_error()};
    for (uint64_t port = 0; port < bt_component_source_get_output_port_count(source); ++port) {
      StreamSink& stream = sinks.emplace_back(StreamSink{make_reader(), thrown});
      const bt_component_sink* sink = nullptr;
      if (bt_graph_add_simple_sink_component(graph.get(), std::to_string(sinks.size()).c_str(), nullptr,
                                             StreamSink::consume, nullptr, &stream, &sink) != 0 ||
          bt_graph_connect_ports(graph.get(),
                                 bt_component_source_borrow_output_port_by_index_const(source, port),
                                 bt_component_sink_borrow_input_port_by_index_const(sink, 0), nullptr) != 0)
        return {false, library_error()};
    }
  }
  if (sinks.empty() || bt_graph_run(graph.get()) == BT_GRAPH_RUN_STATUS_OK) return {true};
  const std::string failure = library_error();
  if (thrown) std::rethrow_exception(thrown);
  return {true, failure};
}

void check_metadata(const std::string& folder) {
  if (is_ctf_2(folder) && bt_get_maximal_mip_version() == 0) {
    throw Error(
        "it is CTF 2, which needs libbabeltrace2 2.1; run `hvtrace merge -o NEW.hvt -i FOLDER` where "
        "hvtrace has that, as on Debian 13, or record with `lttng create --trace-format=ctf-1.8`");
  }
  // The library reads on for ever in a packet of metadata that is cut short. The limits of its child would
  // end that too, but only after seconds.
  constexpr size_t kContentBitsAt = 24;
  constexpr size_t kPacketBitsAt = 28;
  const std::string path = folder + "/metadata";
  const uint64_t size = bytes_in(path);
  const Fd file{::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)};
  std::string head(kPacketBitsAt + sizeof(uint32_t), '\0');
  for (uint64_t offset = 0;
       ::pread(file.get(), head.data(), head.size(), static_cast<off_t>(offset)) == std::ssize(head);) {
    const uint32_t packet_bytes = load<uint32_t>(head, kPacketBitsAt) / 8;
    if (load<uint32_t>(head, 0) != kMetadataMagic || packet_bytes < head.size()) return;
    if (offset + load<uint32_t>(head, kContentBitsAt) / 8 > size)
      throw Error(path + " ends in the middle of a packet; copy it again");
    offset += packet_bytes;
  }
}

}  // namespace hvtrace::import::ctf
