/* number.h: numbers to and from decimal text.
 *
 * Reading rounds once, to nearest even, straight into the type asked for, and a whole number never
 * passes through a float. Writing gives short text that reads back as the same bits. */
#pragma once

#include "base/dtype.h"

enum number_kind {
    NUMBER_INTEGER, /* written with no point and no exponent */
    NUMBER_REAL,
    NUMBER_INFINITY,
    NUMBER_NAN,
};

/* A finite one is digits * 10^exponent. */
struct number {
    enum number_kind kind;
    bool is_negative;
    bool is_truncated; /* some digit other than 0 did not fit in `digits` */
    uint64_t digits;
    int64_t exponent;
    const char *text;
    size_t length;
};

/* Reads the JSON number, NaN or Infinity at the start of the text, or returns false. The number
 * refers to the text, which needs a NUL at `end` or somewhere after it. */
bool number_scan(const char *text, const char *end, struct number *out);

/* Makes it element `index` of the array. Returns false if the type cannot hold it: it is out of
 * range, or has a fraction and the type has none. */
bool number_store(const struct number *number, void *array, enum dtype dtype, int64_t index);

/* The value of a hexadecimal digit, or -1. */
int number_hex_digit(char digit);

#define NUMBER_MAX_BYTES 32

/* Each needs room for NUMBER_MAX_BYTES, and returns the length of the text, which has no NUL. */
size_t number_format_unsigned(char *out, uint64_t value);
size_t number_format_signed(char *out, int64_t value);
size_t number_format_float(char *out, float value);
size_t number_format_double(char *out, double value);
