#include "core/api_call.h"

#include "core/context.h"

namespace fake_gpu {
namespace {

std::atomic<uint32_t> last_correlation = 0;
thread_local const ApiCall* outermost = nullptr;

}  // namespace

ApiCall::ApiCall(CUpti_CallbackDomain domain, uint32_t id, const char* name, const void* parameters,
                 const char* symbol)
    : domain(domain), id(id), name(name), parameters(parameters), symbol(symbol), tracer(ActiveTracer()) {
  if (outermost) {
    correlation = outermost->correlation;
  } else {
    correlation = ++last_correlation;
    outermost = this;
  }
  if (InForkedChild()) tracer = nullptr;
  if (tracer) tracer->Enter(*this);
}

ApiCall::~ApiCall() {
  if (tracer) tracer->Exit(*this);
  if (outermost == this) outermost = nullptr;
}

const ApiCall* ApiCall::Outermost() { return outermost; }

std::atomic<Tracer*>& ActiveTracer() {
  static std::atomic<Tracer*> tracer = nullptr;
  return tracer;
}

}  // namespace fake_gpu
