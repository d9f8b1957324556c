#include "formats/number.h"

#include <fenv.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"

/* Enough for any float written with 20 digits. */
#define MAX_POWER 64
#define MAX_EXACT_POWER 22

static const double powers_of_ten[MAX_POWER + 1] = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11, 1e12,
    1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23, 1e24, 1e25,
    1e26, 1e27, 1e28, 1e29, 1e30, 1e31, 1e32, 1e33, 1e34, 1e35, 1e36, 1e37, 1e38,
    1e39, 1e40, 1e41, 1e42, 1e43, 1e44, 1e45, 1e46, 1e47, 1e48, 1e49, 1e50, 1e51,
    1e52, 1e53, 1e54, 1e55, 1e56, 1e57, 1e58, 1e59, 1e60, 1e61, 1e62, 1e63, 1e64,
};

static double scale(double value, int64_t exponent)
{
    return exponent < 0 ? value / powers_of_ten[-exponent] : value * powers_of_ten[exponent];
}

/* Reading. */

static bool is_digit(const char *at, const char *end)
{
    return at < end && *at >= '0' && *at <= '9';
}

int number_hex_digit(char digit)
{
    if (digit >= '0' && digit <= '9')
        return digit - '0';

    int lower = digit | 0x20;
    return lower >= 'a' && lower <= 'f' ? lower - 'a' + 10 : -1;
}

/* Appends a run of digits. Those that do not fit raise the exponent instead. */
static const char *scan_digits(const char *at, const char *end, struct number *number)
{
    uint64_t digits = number->digits;
    for (; is_digit(at, end); at++) {
        unsigned digit = (unsigned)(*at - '0');
        if (digits < UINT64_MAX / 10 ||
            (digits == UINT64_MAX / 10 && digit <= UINT64_MAX % 10 && !number->is_truncated)) {
            digits = digits * 10 + digit;
        } else {
            number->exponent++;
            number->is_truncated |= digit != 0;
        }
    }
    number->digits = digits;
    return at;
}

/* From just after the 'e'. */
static const char *scan_exponent(const char *at, const char *end, struct number *number)
{
    bool is_negative = at < end && *at == '-';
    if (is_negative || (at < end && *at == '+'))
        at++;
    if (!is_digit(at, end))
        return NULL;

    /* No run of digits is long enough to cancel an exponent at the cap. */
    const int64_t cap = INT64_C(1) << 48;
    int64_t exponent = 0;
    for (; is_digit(at, end); at++)
        exponent = MIN(exponent * 10 + (*at - '0'), cap);

    number->exponent += is_negative ? -exponent : exponent;
    return at;
}

static const char *scan_finite(const char *at, const char *end, struct number *number)
{
    if (*at == '0' && is_digit(at + 1, end))
        return NULL;
    at = scan_digits(at, end, number);

    if (at < end && *at == '.') {
        const char *fraction = at + 1;
        at = scan_digits(fraction, end, number);
        if (at == fraction)
            return NULL;
        number->exponent -= at - fraction;
        number->kind = NUMBER_REAL;
    }

    if (at < end && (*at == 'e' || *at == 'E')) {
        number->kind = NUMBER_REAL;
        return scan_exponent(at + 1, end, number);
    }
    return at;
}

static const char *scan_word(const char *at, const char *end, struct number *number)
{
    number->kind = at < end && *at == 'N' ? NUMBER_NAN : NUMBER_INFINITY;

    const char *word = number->kind == NUMBER_NAN ? "NaN" : "Infinity";
    size_t length = strlen(word);
    return length <= (size_t)(end - at) && memcmp(at, word, length) == 0 ? at + length : NULL;
}

bool number_scan(const char *text, const char *end, struct number *out)
{
    *out = (struct number){.text = text, .is_negative = text < end && *text == '-'};

    const char *at = text + out->is_negative;
    at = is_digit(at, end) ? scan_finite(at, end, out) : scan_word(at, end, out);
    if (!at)
        return false;

    out->length = (size_t)(at - text);
    return true;
}

static bool whole_magnitude(const struct number *number, uint64_t *out)
{
    if (number->kind > NUMBER_REAL || number->is_truncated)
        return false;

    uint64_t magnitude = number->digits;
    for (int64_t i = number->exponent; i < 0 && magnitude != 0; i++) {
        if (magnitude % 10 != 0)
            return false;
        magnitude /= 10;
    }
    for (int64_t i = number->exponent; i > 0 && magnitude != 0; i--)
        if (__builtin_mul_overflow(magnitude, 10, &magnitude))
            return false;

    *out = magnitude;
    return true;
}

static uint64_t largest_magnitude(enum dtype dtype, bool is_negative)
{
    uint64_t all_ones = dtype == DT_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype_size(dtype));
    if (dtype_table[dtype].kind == CLASS_SIGNED)
        return all_ones / 2 + is_negative;
    return is_negative ? 0 : all_ones;
}

/* The nearest value that a type narrower than a double has. */
static float narrow(double value, enum dtype dtype)
{
    if (dtype == DT_F32)
        return (float)value;
    return dtype == DT_F16 ? f16_to_float(f16_from_double(value))
                           : bf16_to_float(bf16_from_double(value));
}

/* Of the two doubles around the text, the one whose last bit is set. Unlike the nearest, it cannot
 * land on a tie between two values of a narrower type unless the text does. */
static double round_to_odd(const char *digits)
{
    fesetround(FE_DOWNWARD);
    double below = strtod(digits, NULL);
    fesetround(FE_UPWARD);
    double above = strtod(digits, NULL);
    fesetround(FE_TONEAREST);

    uint64_t bits;
    memcpy(&bits, &below, sizeof bits);
    return bits & 1 ? below : above;
}

static double real_magnitude(const struct number *number, enum dtype dtype)
{
    if (number->kind > NUMBER_REAL)
        return number->kind == NUMBER_NAN ? NAN : INFINITY;
    if (number->digits == 0)
        return 0;

    const char *digits = number->text + number->is_negative;
    int64_t power = imaxabs(number->exponent);
    if (dtype == DT_F64) {
        bool rounds_once = number->digits >> DBL_MANT_DIG == 0 && power <= MAX_EXACT_POWER;
        return rounds_once ? scale((double)number->digits, number->exponent) : strtod(digits, NULL);
    }

    /* The estimate is off by three roundings at most, which matters only next to a tie. */
    if (power <= MAX_POWER) {
        double estimate = scale((double)number->digits, number->exponent);
        float rounded = narrow(estimate * (1 - 0x1p-50), dtype);
        if (rounded == narrow(estimate * (1 + 0x1p-50), dtype))
            return rounded;
    }
    return narrow(round_to_odd(digits), dtype);
}

bool number_store(const struct number *number, void *array, enum dtype dtype, int64_t index)
{
    if (dtype_is_float(dtype)) {
        double magnitude = real_magnitude(number, dtype);
        element_store_double(array, dtype, index, copysign(magnitude, 0.5 - number->is_negative));
        return !isinf(magnitude) || number->kind == NUMBER_INFINITY;
    }

    uint64_t magnitude;
    if (!whole_magnitude(number, &magnitude) ||
        magnitude > largest_magnitude(dtype, number->is_negative))
        return false;

    element_store_int(array, dtype, index, (int64_t)(number->is_negative ? -magnitude : magnitude));
    return true;
}

/* Writing. */

static size_t put(char *out, const char *bytes, size_t length)
{
    memcpy(out, bytes, length);
    return length;
}

size_t number_format_unsigned(char *out, uint64_t value)
{
    size_t length = 1;
    for (uint64_t rest = value; rest >= 10; rest /= 10)
        length++;

    for (size_t i = length; i > 0; i--, value /= 10)
        out[i - 1] = (char)('0' + value % 10);
    return length;
}

size_t number_format_signed(char *out, int64_t value)
{
    if (value >= 0)
        return number_format_unsigned(out, (uint64_t)value);

    *out = '-';
    return 1 + number_format_unsigned(out + 1, -(uint64_t)value);
}

/* digits * 10^exponent, always with a point or an exponent, so that it reads back as a float. */
static size_t format_decimal(char *out, uint64_t digits, int exponent)
{
    static const char zeros[] = "0000000000000000";
    char text[NUMBER_MAX_BYTES];
    size_t count = number_format_unsigned(text, digits);
    int point = (int)count + exponent;
    char *at = out;

    if (point < -3 || point > 16) {
        at += put(at, text, 1);
        at += put(at, ".", count > 1);
        at += put(at, text + 1, count - 1);
        at += put(at, "e", 1);
        at += number_format_signed(at, point - 1);
    } else if (point <= 0) {
        at += put(at, "0.000", (size_t)(2 - point));
        at += put(at, text, count);
    } else if (exponent >= 0) {
        at += put(at, text, count);
        at += put(at, zeros, (size_t)exponent);
        at += put(at, ".0", 2);
    } else {
        at += put(at, text, (size_t)point);
        at += put(at, ".", 1);
        at += put(at, text + point, (size_t)-exponent);
    }
    return (size_t)(at - out);
}

/* Scales the interval that rounds to the value until it spans several whole numbers, and then
 * drops digits for as long as one remains inside. */
static size_t format_positive_float(char *out, double value)
{
    float neighbours[2];
    uint32_t bits;
    memcpy(&bits, &(float){(float)value}, sizeof bits);
    memcpy(neighbours, (uint32_t[]){bits - 1, bits + 1}, sizeof neighbours);
    double below = neighbours[0];
    double above = value == FLT_MAX ? 0x1p128 : neighbours[1];

    /* 10 or 11 digits. The margin covers the error of scaling, and that of a reader who takes the
     * text as a double first. */
    const double log10_of_2 = 0.30103;
    const double margin = 1e-4;
    int exponent = (int)(ilogb(value) * log10_of_2 + MAX_POWER) - MAX_POWER - 9;
    double factor = scale(1, -exponent);
    uint64_t low = (uint64_t)((value + below) / 2 * factor + margin) + 1;
    uint64_t high = (uint64_t)((value + above) / 2 * factor - margin);

    int dropped = 0;
    for (; DIV_CEIL(low, 10) <= high / 10; dropped++) {
        low = DIV_CEIL(low, 10);
        high /= 10;
    }

    uint64_t nearest = (uint64_t)llrint(scale(value * factor, -dropped));
    return format_decimal(out, MIN(MAX(nearest, low), high), exponent + dropped);
}

static size_t format_positive_double(char *out, double value)
{
    char text[NUMBER_MAX_BYTES];
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*e", digits - 1, value);
        if (strtod(text, NULL) == value)
            break;
    }

    struct number number;
    number_scan(text, text + strlen(text), &number);
    for (; number.digits % 10 == 0; number.exponent++)
        number.digits /= 10;
    return format_decimal(out, number.digits, (int)number.exponent);
}

static size_t format_real(char *out, double value, size_t (*format_positive)(char *, double))
{
    if (isnan(value))
        return put(out, "NaN", 3);

    *out = '-';
    size_t sign = signbit(value) != 0;
    if (isinf(value))
        return sign + put(out + sign, "Infinity", 8);
    return sign +
           (value == 0 ? put(out + sign, "0.0", 3) : format_positive(out + sign, fabs(value)));
}

size_t number_format_float(char *out, float value)
{
    return format_real(out, value, format_positive_float);
}

size_t number_format_double(char *out, double value)
{
    return format_real(out, value, format_positive_double);
}
