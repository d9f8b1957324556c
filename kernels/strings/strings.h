/* strings.h: what the ops on strings compute, in the notation of ops.h.
 *
 * An element of BYTES is a `struct text`. Its bytes belong to the request or to the program, and so
 * outlast every step. Ops that only move elements therefore move strings as they do numbers, on
 * the host. New bytes go to the call's `strings`.
 *
 * An op that reads the bytes may fault, so it runs for each request apart, and never sees what a
 * failed one left behind. These ops have one kernel each, which is no reference kernel since it has
 * state, so they are not folded. */
#pragma once

#include "base/text.h"
#include "kernels/kernel.h"

/* map_strings(a, b?) -> y applies a `string_function` to each element. The inputs broadcast to y.
 */
extern const struct kernel map_strings_kernel;

/* STRING_LOWER or STRING_UPPER of valid UTF-8. Returns the length, and with no `bytes` only that.
 */
size_t string_recase(const struct string_attrs *attrs, struct text text, char *bytes);

/* split_strings(x, patterns [P]) -> lists, lengths cuts each string into pieces, as its
 * `split_attrs` say. Both outputs have x's shape. The bytes of a list are an array of `struct
 * text`, and the INT64 lengths count those. The patterns are a constant.
 *
 * spread_lists(lists, fill []) -> y [..,W] has no attributes. A row of y has the pieces of a list,
 * at most W, and then `fill`. */
extern const struct kernel split_strings_kernel, spread_lists_kernel;
