/* arithmetic.c: Python's operators on numbers, strings and lists. Integers have 64 bits. */
#include <math.h>

#include "text/template/str.h"

/* A double holds every integer up to this one. */
#define MAX_EXACT_INTEGER ((int64_t)1 << 53)

static void check_fits(struct jinja *jinja, bool has_overflowed)
{
    if (has_overflowed)
        jinja_refuse(jinja, "arithmetic beyond %d bits", 64);
}

static int64_t multiply(struct jinja *jinja, int64_t a, int64_t b)
{
    int64_t product;
    check_fits(jinja, __builtin_mul_overflow(a, b, &product));
    return product;
}

static int64_t raise_to(struct jinja *jinja, int64_t base, int64_t exponent)
{
    int64_t power = 1;
    for (; exponent > 0; exponent--) {
        jinja_spend(jinja, 1);
        power = multiply(jinja, power, base);
    }
    return power;
}

static int64_t combine_integers(struct jinja *jinja, enum arithmetic arithmetic, int64_t a,
                                int64_t b)
{
    int64_t result;
    switch (arithmetic) {
    case ARITHMETIC_ADD:
        check_fits(jinja, __builtin_add_overflow(a, b, &result));
        return result;
    case ARITHMETIC_SUBTRACT:
        check_fits(jinja, __builtin_sub_overflow(a, b, &result));
        return result;
    case ARITHMETIC_MULTIPLY:
        return multiply(jinja, a, b);
    case ARITHMETIC_POWER:
        return raise_to(jinja, a, b);
    default:
        break;
    }

    /* Python rounds a quotient down, and C towards zero. */
    if (b == 0)
        jinja_fail(jinja, "division by zero");
    check_fits(jinja, a == INT64_MIN && b == -1);
    bool is_rounded_up = a % b != 0 && (a < 0) != (b < 0);
    if (arithmetic == ARITHMETIC_MODULO)
        return a % b + (is_rounded_up ? b : 0);
    return a / b - is_rounded_up;
}

static double combine_reals(struct jinja *jinja, enum arithmetic arithmetic, double a, double b)
{
    switch (arithmetic) {
    case ARITHMETIC_ADD:
        return a + b;
    case ARITHMETIC_SUBTRACT:
        return a - b;
    case ARITHMETIC_MULTIPLY:
        return a * b;
    case ARITHMETIC_POWER:
        if (!isfinite(pow(a, b)))
            jinja_fail(jinja, "a power is out of range");
        return pow(a, b);
    default:
        break;
    }

    if (b == 0)
        jinja_fail(jinja, "division by zero");
    if (arithmetic == ARITHMETIC_DIVIDE)
        return a / b;

    jinja_spend(jinja, 100); /* fmod() is slow if the exponents are far apart */
    double rest = fmod(a, b);
    bool is_rounded_up = rest != 0 && (rest < 0) != (b < 0);
    if (arithmetic == ARITHMETIC_MODULO)
        return is_rounded_up ? rest + b : copysign(rest, b);

    double quotient = (a - rest) / b - is_rounded_up;
    if (quotient == 0)
        return copysign(0, a / b);
    return floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static bool is_exact_as_real(int64_t integer)
{
    return -MAX_EXACT_INTEGER <= integer && integer <= MAX_EXACT_INTEGER;
}

static struct object combine_numbers(struct jinja *jinja, enum arithmetic arithmetic,
                                     struct object a, struct object b)
{
    double x = object_need_real(jinja, a);
    double y = object_need_real(jinja, b);
    bool are_whole = object_is(a, WHOLE_KINDS) && object_is(b, WHOLE_KINDS);

    /* What jinja2 makes of -2 ** n depends on whether n is a constant. */
    if (arithmetic == ARITHMETIC_POWER && signbit(x))
        jinja_refuse(jinja, "a power of %s", "a negative number");
    if (arithmetic == ARITHMETIC_DIVIDE && are_whole &&
        !(is_exact_as_real(a.integer) && is_exact_as_real(b.integer)))
        jinja_refuse(jinja, "dividing integers beyond %d bits", 53);

    bool stays_whole =
        are_whole && arithmetic != ARITHMETIC_DIVIDE && !(arithmetic == ARITHMETIC_POWER && y < 0);
    struct object result =
        stays_whole ? object_integer(combine_integers(jinja, arithmetic, a.integer, b.integer))
                    : object_float(combine_reals(jinja, arithmetic, x, y));
    result.is_literal = a.is_literal || b.is_literal;
    return result;
}

static struct object add_sequences(struct jinja *jinja, struct object a, struct object b)
{
    if (a.kind != b.kind)
        object_reject(jinja, b, a.kind == OBJECT_STRING ? "a string" : object_kind_name(a));
    if (a.kind != OBJECT_STRING)
        return list_join(jinja, a, b);
    if (!a.is_markup && !b.is_markup)
        return str_join(jinja, a, b);

    struct object sum = str_join(jinja, object_html(jinja, a), object_html(jinja, b));
    sum.is_markup = true;
    return sum;
}

static struct object repeat(struct jinja *jinja, struct object sequence, struct object times)
{
    int64_t count = object_need_integer(jinja, times);
    struct object result =
        sequence.kind == OBJECT_STRING ? str_own("") : object_array(sequence.kind, NULL, 0);
    result.is_markup = sequence.is_markup;
    for (int64_t i = 0; i < count && sequence.count > 0; i++)
        result = add_sequences(jinja, result, sequence);
    return result;
}

struct object objects_combine(struct jinja *jinja, enum arithmetic arithmetic, struct object a,
                              struct object b)
{
    const unsigned joinable = ARRAY_KINDS | KIND(STRING);
    if (arithmetic == ARITHMETIC_CONCATENATE)
        return str_join(jinja, object_str(jinja, a), object_str(jinja, b));
    if (arithmetic == ARITHMETIC_ADD && object_is(a, joinable))
        return add_sequences(jinja, a, b);
    if (arithmetic == ARITHMETIC_ADD && object_is(b, joinable))
        object_reject(jinja, a, object_kind_name(b));
    if (arithmetic == ARITHMETIC_MULTIPLY && object_is(a, joinable))
        return repeat(jinja, a, b);
    if (arithmetic == ARITHMETIC_MULTIPLY && object_is(b, joinable))
        return repeat(jinja, b, a);
    if (arithmetic == ARITHMETIC_MODULO && a.kind == OBJECT_STRING)
        return str_format_percent(jinja, a,
                                  b.kind == OBJECT_TUPLE ? b : object_array(OBJECT_TUPLE, &b, 1));
    return combine_numbers(jinja, arithmetic, a, b);
}

struct object object_signed(struct jinja *jinja, struct object number, int sign)
{
    return combine_numbers(jinja, ARITHMETIC_MULTIPLY, number, object_integer(sign));
}
