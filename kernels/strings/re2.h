/* re2.h: the regular expressions of ONNX files, which are written for RE2.
 *
 * They run on PCRE2's other algorithm, which follows all alternatives at once. Like RE2, it never
 * backtracks, and finds the longest match. Unlike RE2, it starts anew at each position, so the
 * steps of a call are bounded in proportion to its text. */
#pragma once

#include "kernels/strings/work.h"

struct re2_set;

/* Compiles each element of a dense constant. With `is_whole`, a match spans all of a text. */
MUST_CHECK enum status re2_compile(const struct tensor *sources, bool is_whole,
                                   struct re2_set **out, struct error *err);

/* A kernel's `release`. */
void re2_release(struct device *device, void *patterns);

/* The first match of one of the launch's patterns from `position` on, as a part of the text, which
 * must be valid UTF-8. Its `bytes` are NULL if there is none. */
MUST_CHECK enum status re2_find(struct string_work *work, size_t pattern, struct text text,
                                size_t position, struct text *match);

void re2_search_destroy(struct re2_search *search); /* accepts NULL */
