// NVTX's ranges and marks. Each library that has any loads what $NVTX_INJECTION64_PATH names, and lets it
// fill in a table of functions. This takes neither CUPTI nor a GPU.
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <utf8/unchecked.h>

#include <atomic>
#include <iterator>

#include "common/event_table.hpp"

// Both live for good, as NVTX promises of strings. A domain that is destroyed may still have open ranges.
struct nvtxDomainRegistration_st {
  std::string name;
};
struct nvtxStringRegistration_st {
  std::string text;
};

namespace hvtrace::cuda {
namespace {

// Deeper ranges are counted, so that the pops still match, and not recorded.
constexpr size_t kDeepestRange = 4096;

std::string as_utf8(const wchar_t* text) {
  std::string bytes;
  for (; text != nullptr && *text != 0; ++text)
    utf8::unchecked::append(static_cast<uint32_t>(*text), std::back_inserter(bytes));
  return bytes;
}
std::string as_utf8(const char* text) { return text != nullptr ? text : ""; }

// What a call says of its range or mark.
struct Attributes {
  enum class Payload : uint8_t { kNone, kUnsigned, kSigned, kReal };

  explicit Attributes(const char* message) : name(as_utf8(message)) {}
  explicit Attributes(const wchar_t* message) : name(as_utf8(message)) {}
  explicit Attributes(const nvtxEventAttributes_t* given);

  std::string name;
  uint32_t category = 0;
  Payload payload_kind = Payload::kNone;
  hvt_value payload{};
};

Attributes::Attributes(const nvtxEventAttributes_t* given) {
  if (given == nullptr) return;
  category = given->category;
  const nvtxMessageValue_t& message = given->message;
  if (given->messageType == NVTX_MESSAGE_TYPE_ASCII) name = as_utf8(message.ascii);
  if (given->messageType == NVTX_MESSAGE_TYPE_UNICODE) name = as_utf8(message.unicode);
  if (given->messageType == NVTX_MESSAGE_TYPE_REGISTERED && message.registered != nullptr)
    name = message.registered->text;
  const auto set = [this](Payload kind, hvt_value value) {
    payload_kind = kind;
    payload = value;
  };
  switch (given->payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
      set(Payload::kUnsigned, hvt_uint(given->payload.ullValue));
      break;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      set(Payload::kUnsigned, hvt_uint(given->payload.uiValue));
      break;
    case NVTX_PAYLOAD_TYPE_INT64:
      set(Payload::kSigned, hvt_int(given->payload.llValue));
      break;
    case NVTX_PAYLOAD_TYPE_INT32:
      set(Payload::kSigned, hvt_int(given->payload.iValue));
      break;
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      set(Payload::kReal, hvt_float(given->payload.dValue));
      break;
    case NVTX_PAYLOAD_TYPE_FLOAT:
      set(Payload::kReal, hvt_float(given->payload.fValue));
      break;
    default:
      break;
  }
}

// A forked child has a process source of its own, and so needs events of its own.
struct RangeEvents {
  coproc::EventTable table;
  std::map<std::pair<hvt_kind, Attributes::Payload>, coproc::Shape> shapes;
};
std::atomic<RangeEvents*> range_events = nullptr;

RangeEvents* make_range_events() {
  using Payload = Attributes::Payload;
  auto* const events = new RangeEvents;
  for (const hvt_kind kind : {HVT_KIND_INSTANT, HVT_KIND_BEGIN, HVT_KIND_SPAN}) {
    const coproc::Shape plain{"nvtx", kind, {{"domain", HVT_TYPE_STRING}, {"category", HVT_TYPE_UINT}}};
    events->shapes.emplace(std::pair(kind, Payload::kNone), plain);
    for (const auto& [payload, type] :
         {std::pair(Payload::kUnsigned, HVT_TYPE_UINT), std::pair(Payload::kSigned, HVT_TYPE_INT),
          std::pair(Payload::kReal, HVT_TYPE_FLOAT)}) {
      events->shapes.emplace(std::pair(kind, payload), plain)
          .first->second.fields.push_back({"payload", type});
    }
  }
  return events;
}

// Calls `write` with the event and its values, if a recording is on.
template <class Write>
void with_event(hvt_kind kind, nvtxDomainHandle_t domain, const Attributes& attributes, Write write) {
  hvt_source* process = hvt_process();
  if (hvt_source_enabled(process) == 0) return;
  RangeEvents& events = *range_events.load();
  const coproc::Shape& shape = events.shapes.at({kind, attributes.payload_kind});
  const auto event = events.table.find(process, shape, attributes.name);
  const std::array values{hvt_string(domain != nullptr ? domain->name.c_str() : ""),
                          hvt_uint(attributes.category), attributes.payload};
  if (hvt_event_enabled(event->event) != 0)
    write(*event, event->values(std::span(values).first(shape.fields.size())).data());
}

void mark(nvtxDomainHandle_t domain, const Attributes& attributes) {
  with_event(HVT_KIND_INSTANT, domain, attributes,
             [](const coproc::NamedEvent& named, const hvt_value* values) {
               hvt_thread_write(named.event, values);
             });
}

hvt_span* begin_span(nvtxDomainHandle_t domain, const Attributes& attributes) {
  hvt_span* span = nullptr;
  with_event(HVT_KIND_SPAN, domain, attributes,
             [&](const coproc::NamedEvent& named, const hvt_value* values) {
               span = hvt_span_begin(named.event, values);
             });
  return span;
}

// A range's id is a number, so that one that is ended twice does no harm.
class StartedRanges {
 public:
  nvtxRangeId_t start(hvt_span* span) {
    const std::lock_guard lock(mutex_);
    if (span != nullptr) spans_[last_ + 1] = span;
    return ++last_;
  }
  void end(nvtxRangeId_t id) {
    std::unique_lock lock(mutex_);
    const auto entry = spans_.extract(id);
    lock.unlock();
    if (entry) hvt_span_end(entry.mapped());
  }

 private:
  std::mutex mutex_;
  nvtxRangeId_t last_ = 0;
  std::map<nvtxRangeId_t, hvt_span*> spans_;
};
std::atomic<StartedRanges*> started_ranges = nullptr;

nvtxRangeId_t start(nvtxDomainHandle_t domain, const Attributes& attributes) {
  return started_ranges.load()->start(begin_span(domain, attributes));
}

// Each domain has a stack of its own on each thread, and their ranges need not nest in each other. So only
// those of the default domain are begins and ends, and the others are spans.
struct PushedRange {
  const hvt_event* end = nullptr;
  int begun = 0;
  hvt_span* span = nullptr;
};
struct RangeStack {
  std::vector<PushedRange> ranges;
  size_t depth = 0;
};
using RangeStacks = std::map<std::string, RangeStack, std::less<>>;

// A key, and not thread_local, since programs have ranges in their static destructors.
pthread_key_t stacks_key;

RangeStack& stack_of(nvtxDomainHandle_t domain) {
  auto* stacks = static_cast<RangeStacks*>(::pthread_getspecific(stacks_key));
  if (stacks == nullptr) ::pthread_setspecific(stacks_key, stacks = new RangeStacks);
  static const auto* const no_name = new std::string;
  return (*stacks)[domain != nullptr ? domain->name : *no_name];
}

int push(nvtxDomainHandle_t domain, const Attributes& attributes) {
  RangeStack& stack = stack_of(domain);
  if (stack.depth < kDeepestRange) {
    PushedRange& range = stack.ranges.emplace_back();
    if (domain != nullptr) {
      range.span = begin_span(domain, attributes);
    } else {
      with_event(HVT_KIND_BEGIN, domain, attributes,
                 [&](const coproc::NamedEvent& named, const hvt_value* values) {
                   range = {named.end, hvt_thread_write(named.event, values)};
                 });
    }
  }
  return static_cast<int>(stack.depth++);
}

int pop(nvtxDomainHandle_t domain) {
  RangeStack& stack = stack_of(domain);
  if (stack.depth == 0) return -1;
  if (--stack.depth < stack.ranges.size()) {
    const PushedRange range = stack.ranges.back();
    stack.ranges.pop_back();
    if (range.end != nullptr) hvt_thread_end(range.end, nullptr, range.begun);
    hvt_span_end(range.span);
  }
  return static_cast<int>(stack.depth);
}

void start_anew() {
  range_events = make_range_events();
  started_ranges = new StartedRanges;
}

// One module's functions in a library's table. An older library has a shorter one.
class FunctionTable {
 public:
  FunctionTable(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &table_, &size_) == 0) size_ = 0;
  }

  template <class Function>
  void set(unsigned id, std::type_identity_t<Function> function) {
    if (id < size_ && table_[id] != nullptr) *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

#define SET(Module, Name, ...) table.set<nvtx##Name##_impl_fntype>(NVTX_CBID_##Module##_##Name, __VA_ARGS__)
// For the three forms of a message.
#define SET_FORMS(Name, function)                                                     \
  SET(CORE, Name##Ex, [](auto said) { return function(nullptr, Attributes(said)); }); \
  SET(CORE, Name##A, [](auto said) { return function(nullptr, Attributes(said)); });  \
  SET(CORE, Name##W, [](auto said) { return function(nullptr, Attributes(said)); })

void fill_core(FunctionTable table) {
  SET_FORMS(Mark, mark);
  SET_FORMS(RangeStart, start);
  SET_FORMS(RangePush, push);
  SET(CORE, RangeEnd, [](nvtxRangeId_t id) { started_ranges.load()->end(id); });
  SET(CORE, RangePop, [] { return pop(nullptr); });
}

void fill_domains(FunctionTable table) {
  SET(CORE2, DomainMarkEx, [](auto domain, auto said) { mark(domain, Attributes(said)); });
  SET(CORE2, DomainRangeStartEx, [](auto domain, auto said) { return start(domain, Attributes(said)); });
  SET(CORE2, DomainRangeEnd, [](auto, nvtxRangeId_t id) { started_ranges.load()->end(id); });
  SET(CORE2, DomainRangePushEx, [](auto domain, auto said) { return push(domain, Attributes(said)); });
  SET(CORE2, DomainRangePop, pop);
  const auto add_string = [](auto, auto text) { return new nvtxStringRegistration_st{as_utf8(text)}; };
  SET(CORE2, DomainRegisterStringA, add_string);
  SET(CORE2, DomainRegisterStringW, add_string);
  const auto add_domain = [](auto name) { return new nvtxDomainRegistration_st{as_utf8(name)}; };
  SET(CORE2, DomainCreateA, add_domain);
  SET(CORE2, DomainCreateW, add_domain);
}

}  // namespace
}  // namespace hvtrace::cuda

extern "C" HVT_API int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t export_table) {
  using namespace hvtrace::cuda;
  const auto* callbacks = static_cast<const NvtxExportTableCallbacks*>(export_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 0;
  static std::once_flag once;
  std::call_once(once, [] {
    start_anew();
    ::pthread_atfork(nullptr, nullptr, start_anew);
    ::pthread_key_create(&stacks_key, [](void* stacks) { delete static_cast<RangeStacks*>(stacks); });
  });
  fill_core({*callbacks, NVTX_CB_MODULE_CORE});
  fill_domains({*callbacks, NVTX_CB_MODULE_CORE2});
  return 1;
}
