// Exits with the number of arguments that were evaluated.
#define HVT_COMPILE_OUT
#include <hvtrace/trace.hpp>

int main() {
  int evaluated = 0;
  const char* const only_traced = "name";
  hvtrace::Span span;
  hvtrace::Speculation speculation;
  const hvtrace::Speculating inside(speculation);
  HVT_SCOPE("gone", "scope", "n", ++evaluated);
  HVT_INSTANT("gone", "instant");
  HVT_COUNTER("gone", "counter", ++evaluated);
  HVT_SPAN_BEGIN(span, "gone", "span", "n", ++evaluated);
  HVT_SCOPE_NAMED("gone", only_traced);
  HVT_INSTANT_NAMED("gone", only_traced + ++evaluated, "n", 1);
  HVT_COUNTER_NAMED("gone", only_traced, ++evaluated);
  HVT_SPAN_BEGIN_NAMED(span, "gone", only_traced);
  if (HVT_ENABLED("gone", "instant")) ++evaluated;
  span.end();
  speculation.commit();
  speculation.discard();
  return evaluated;
}
