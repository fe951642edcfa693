// libcupti: the one subscriber, and its callbacks around API calls.
#include <algorithm>

#include "core/context.h"
#include "cupti/activity.h"

struct CUpti_Subscriber_st {
  CUpti_CallbackFunc callback;
  void* data;
  std::array<std::array<std::atomic<bool>, fake_gpu::kCallbackIds>, CUPTI_CB_DOMAIN_SIZE> enabled{};
};

namespace fake_gpu {
namespace {

// A subscriber is never freed, since a callback may be running when it leaves.
std::atomic<CUpti_SubscriberHandle> subscriber = nullptr;

// The names are learned, by id, from the calls as they pass. No other call can be in a record.
std::array<std::atomic<const char*>, kCallbackIds> runtime_names;
std::array<std::atomic<const char*>, kCallbackIds> driver_names;

auto& NamesIn(CUpti_CallbackDomain domain) {
  return domain == CUPTI_CB_DOMAIN_RUNTIME_API ? runtime_names : driver_names;
}

void CallBack(ApiCall& call, CUpti_ApiCallbackSite site) {
  const CUpti_Subscriber_st* client = subscriber;
  if (!client || !client->enabled[call.domain][call.id]) return;
  CUpti_CallbackData data{};
  data.callbackSite = site;
  data.functionName = call.name;
  data.functionParams = call.parameters;
  data.functionReturnValue = site == CUPTI_API_EXIT ? &call.result : nullptr;
  data.symbolName = call.symbol;
  data.context = CurrentContext();
  data.contextUid = CurrentDevice() + 1;
  data.correlationData = &call.correlation_data;
  data.correlationId = call.correlation;
  client->callback(client->data, call.domain, call.id, &data);
}

class Cupti final : public Tracer {
  void Enter(ApiCall& call) override {
    NamesIn(call.domain)[call.id] = call.name;
    call.start = Now();
    CallBack(call, CUPTI_API_ENTER);
  }

  void Exit(ApiCall& call) override {
    CallBack(call, CUPTI_API_EXIT);
    RecordCall(call);
  }

  void Queue(Operation& operation, const Stream& stream) override { RecordOperation(operation, stream); }
};

CUptiResult Subscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data) {
  if (const CUptiResult attached = Attach(); attached != CUPTI_SUCCESS) return attached;
  auto candidate = std::make_unique<CUpti_Subscriber_st>(callback, data);
  CUpti_SubscriberHandle nobody = nullptr;
  const bool is_first = subscriber.compare_exchange_strong(nobody, candidate.get());
  if (!is_first) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  *handle = candidate.release();
  return CUPTI_SUCCESS;
}

bool Valid(CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  return handle && handle == subscriber && domain > CUPTI_CB_DOMAIN_INVALID && domain < CUPTI_CB_DOMAIN_SIZE;
}

}  // namespace

uint32_t Version() {
  return GetSettings().cupti_version != 0 ? GetSettings().cupti_version : CUPTI_API_VERSION;
}

CUptiResult Attach() {
  static Cupti cupti;
  if (GetSettings().cupti == CuptiState::kTaken) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  if (GetSettings().cupti == CuptiState::kBroken || DeviceCount() == 0) return CUPTI_ERROR_NOT_INITIALIZED;
  ActiveTracer() = &cupti;
  return CUPTI_SUCCESS;
}

void StepAsideIfIdle() {
  const CUpti_Subscriber_st* client = subscriber;
  const auto any = [](const auto& flags) { return std::ranges::any_of(flags, std::identity()); };
  if (!HasWorkForCalls() && !(client && std::ranges::any_of(client->enabled, any))) ActiveTracer() = nullptr;
}

extern "C" {

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = Version();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  *text = "CUPTI_ERROR_UNKNOWN";
#define NAME(code) \
  if (result == (code)) *text = #code
  NAME(CUPTI_SUCCESS);
  NAME(CUPTI_ERROR_INVALID_PARAMETER);
  NAME(CUPTI_ERROR_INVALID_OPERATION);
  NAME(CUPTI_ERROR_MAX_LIMIT_REACHED);
  NAME(CUPTI_ERROR_NOT_INITIALIZED);
  NAME(CUPTI_ERROR_NOT_SUPPORTED);
  NAME(CUPTI_ERROR_QUEUE_EMPTY);
  NAME(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED);
#undef NAME
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data) {
  return Subscribe(handle, callback, data);
}

#if CUPTI_API_VERSION >= 130000
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* data,
                              CUpti_SubscriberParams*) {
  return Subscribe(handle, callback, data);
}
#endif

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  if (!handle) return CUPTI_ERROR_INVALID_PARAMETER;
  const bool was_subscribed = subscriber.compare_exchange_strong(handle, nullptr);
  return was_subscribed ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  if (!Valid(handle, domain) || id >= kCallbackIds) return CUPTI_ERROR_INVALID_PARAMETER;
  handle->enabled[domain][id] = on && handle->callback;
  if (on) return Attach();
  StepAsideIfIdle();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableDomain(uint32_t on, CUpti_SubscriberHandle handle, CUpti_CallbackDomain domain) {
  if (!Valid(handle, domain)) return CUPTI_ERROR_INVALID_PARAMETER;
  std::ranges::fill(handle->enabled[domain], on && handle->callback);
  if (on) return Attach();
  StepAsideIfIdle();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  *name = id < kCallbackIds ? NamesIn(domain)[id].load() : nullptr;
  return *name ? CUPTI_SUCCESS : CUPTI_ERROR_INVALID_PARAMETER;
}

CUptiResult cuptiFinalize() {
  ActiveTracer() = nullptr;
  subscriber = nullptr;
  StopRecording();
  return CUPTI_SUCCESS;
}

}  // extern "C"
}  // namespace fake_gpu
