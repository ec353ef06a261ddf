// Uses NVIDIA's own NVTX, and knows nothing of hvtrace. With a number, it has so many ranges of different
// names.
#include <nvtx3/nvToolsExt.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <thread>

namespace {

nvtxEventAttributes_t saying(const char* message) {
  nvtxEventAttributes_t attributes{NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = message;
  return attributes;
}

void every_form() {
  const int outer = nvtxRangePushA("epoch");
  const int inner = nvtxRangePushW(L"größe");
  nvtxMarkA("checkpoint");
  nvtxEventAttributes_t loss = saying("loss");
  loss.category = 3;
  loss.payloadType = NVTX_PAYLOAD_TYPE_INT32;
  loss.payload.iValue = -7;
  nvtxMarkEx(&loss);
  nvtxMarkA(nullptr);
  const int first_pop = nvtxRangePop();

  // It ends on another thread, and then again.
  const nvtxRangeId_t request = nvtxRangeStartA("request");
  std::jthread([request] { nvtxRangeEnd(request); });
  nvtxRangeEnd(request);

  // It begins inside `epoch` and ends after it.
  nvtxDomainHandle_t domain = nvtxDomainCreateA("nccl");
  nvtxEventAttributes_t reduce = saying("");
  reduce.messageType = NVTX_MESSAGE_TYPE_REGISTERED;
  reduce.message.registered = nvtxDomainRegisterStringA(domain, "all_reduce");
  nvtxDomainRangePushEx(domain, &reduce);
  const int second_pop = nvtxRangePop();
  nvtxDomainRangePop(domain);
  std::printf("%d %d %d %d %d\n", outer, inner, first_pop, second_pop, nvtxRangePop());

  std::fflush(stdout);
  if (::fork() == 0) {
    nvtxRangePushA("worker");
    nvtxRangePop();
    std::exit(0);
  }
  ::wait(nullptr);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc == 1) every_form();
  for (int i = argc > 1 ? std::stoi(argv[1]) : 0; i > 0; --i) {
    nvtxRangePushA(("step " + std::to_string(i)).c_str());
    nvtxRangePop();
  }
}
