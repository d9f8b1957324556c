/* judge.h: what a call should give, and whether a kernel's answer is close enough. */
#pragma once

#include "tests/unit/kernels/rig.h"

/* The reference kernel's call on dense copies of the operands, with every float as FP64. */
struct call_draft judge_expect(struct rig *rig, const struct call_draft *call);

/* Fails the test, with `who` in the message, if an output or the fault is not as expected. */
void judge_compare(const struct rig *rig, const struct call_draft *got,
                   const struct call_draft *expected, const char *who);

/* Copies elements between views of one shape: floats by value, the rest by their bits. */
void copy_elements(const struct tensor *to, const struct tensor *from);
