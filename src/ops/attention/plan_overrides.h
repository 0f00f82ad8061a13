// SOFTLANE_PLAN: prints attention's plans, or forces parts of them, so that a benchmark can measure
// what each choice is worth. No plan changes a result's bits.
#pragma once

#include <cstdint>

namespace softlane::detail {

// A negative field is left to the planner.
struct PlanOverrides {
  int16_t rows = -1;     // in a task
  int8_t heads = -1;     // the most KV heads joined in a task
  int8_t split = -1;     // whether threads share a task's keys
  int8_t few_rows = -1;  // the most rows that take the few-rows product
  int8_t print = 0;
};

// `text` is such as "print,rows=48,split=0". Throws for any other word.
PlanOverrides parse_plan_overrides(const char* text);

// From the environment, read once.
PlanOverrides plan_overrides();

}  // namespace softlane::detail
