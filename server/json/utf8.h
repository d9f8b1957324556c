/* utf8.h: single characters of UTF-8. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define UTF8_MAX_BYTES 4

/* The length of the character that starts at `at`, before `end`. It is 0 if that is cut short,
 * overlong, a surrogate or past U+10FFFF. */
size_t utf8_length(const char *at, const char *end);

/* Returns how many bytes it wrote. */
size_t utf8_encode(char *out, uint32_t code_point);
