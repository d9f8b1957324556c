#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "formats/number.h"
#include "tests/unit/harness.h"

/* Whether the whole text is a number that the type holds. `bits` gets it, zero-extended. */
static bool parse(const char *text, enum dtype dtype, uint64_t *bits)
{
    struct number number;
    union {
        uint64_t whole;
        uint16_t half;
        float single;
    } element = {0};
    if (!number_scan(text, text + strlen(text), &number) || number.length != strlen(text) ||
        !number_store(&number, &element, dtype, 0))
        return false;

    *bits = element.whole;
    return true;
}

static uint64_t float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static float random_float(uint64_t *state)
{
    float value;
    do {
        uint32_t bits = (uint32_t)random_next(state);
        memcpy(&value, &bits, sizeof value);
    } while (!isfinite(value));
    return value;
}

/* libcheck's own assertions make a system call each, which is too slow for these loops. */
static void expect_bits(const char *text, enum dtype dtype, uint64_t expected)
{
    uint64_t bits = 0;
    if (!parse(text, dtype, &bits) || bits != expected)
        ck_abort_msg("%s as %s is %#jx, not %#jx", text, dtype_name(dtype), (uintmax_t)bits,
                     (uintmax_t)expected);
}

static const struct {
    const char *text;
    enum dtype dtype;
    uint64_t bits;
} accepted[] = {
    {"18446744073709551615", DT_U64, UINT64_MAX},
    {"9007199254740993", DT_I64, (UINT64_C(1) << 53) + 1},
    {"-9223372036854775808", DT_I64, UINT64_C(1) << 63},
    {"-128", DT_I8, 0x80},
    {"255", DT_U8, 255},
    {"-0", DT_U8, 0},
    {"7.000000000000000000000000", DT_I32, 7},
    {"1.5e3", DT_I16, 1500},
    {"0e999999999999999999999", DT_I16, 0},
    {"1", DT_BOOL, 1},
    {"-0.0", DT_F32, 0x80000000},
    {"1e-999", DT_F32, 0},
    {"1E+2", DT_F32, 0x42c80000},
    {"-Infinity", DT_F32, 0xff800000},
    {"NaN", DT_F32, 0x7fc00000},
    {"3.4028235e38", DT_F32, 0x7f7fffff},
    {"65519", DT_F16, 0x7bff},
    {"4.9e-324", DT_F64, 1},

    /* Ties, and texts so close to one that a double in between would land on it. */
    {"16777217", DT_F32, 0x4b800000},
    {"16777217.00000000000000000001", DT_F32, 0x4b800001},
    {"2049", DT_F16, 0x6800},
    {"2049.00000000000000000001", DT_F16, 0x6801},
    {"2050.99999999999999999999", DT_F16, 0x6801},
    {"257.00000000000000000001", DT_BF16, 0x4381},
};

TEST_EACH(a_number_becomes_the_nearest_value_of_its_type, COUNT_OF(accepted))
{
    expect_bits(accepted[_i].text, accepted[_i].dtype, accepted[_i].bits);
}

static const struct {
    const char *text;
    enum dtype dtype;
} refused[] = {
    {"18446744073709551616", DT_U64},
    {"184467440737095516150", DT_U64},
    {"9223372036854775808", DT_I64},
    {"-9223372036854775809", DT_I64},
    {"128", DT_I8},
    {"-1", DT_U32},
    {"2", DT_BOOL},
    {"1.5", DT_I32},
    {"1.00000000000000000000001", DT_I32},
    {"1e30", DT_I64},
    {"NaN", DT_I32},
    {"3.5e38", DT_F32},
    {"65520", DT_F16},
    {"1e309", DT_F64},
    {"", DT_F32},
    {"-", DT_F32},
    {"+1", DT_F32},
    {"01", DT_F32},
    {"1.", DT_F32},
    {".5", DT_F32},
    {"1e", DT_F32},
    {"0x10", DT_F32},
    {"Inf", DT_F32},
};

TEST_EACH(what_a_type_cannot_hold_is_refused, COUNT_OF(refused))
{
    uint64_t bits;
    ck_assert_msg(!parse(refused[_i].text, refused[_i].dtype, &bits), "%s", refused[_i].text);
}

TEST(floats_round_as_the_c_library_does_even_next_to_a_tie)
{
    uint64_t state = 1;
    for (int i = 0; i < 100000; i++) {
        float value = random_float(&state);
        double tie = ((double)value + nextafterf(value, 0)) / 2;

        char text[64];
        snprintf(text, sizeof text, "%.*e", 1 + i % 29, i % 2 ? tie : value / 2);
        if (isfinite(strtof(text, NULL)))
            expect_bits(text, DT_F32, float_bits(strtof(text, NULL)));
    }
}

static void check_float_text(float value)
{
    char text[NUMBER_MAX_BYTES + 1] = "";
    number_format_float(text, value);
    expect_bits(text, DT_F32, float_bits(value));
    if (float_bits((float)strtod(text, NULL)) != float_bits(value))
        ck_abort_msg("%s does not come back through a double", text);
}

TEST(a_float_reads_back_the_same)
{
    uint64_t state = 2;
    for (int i = 0; i < 300000; i++)
        check_float_text(random_float(&state));

    for (int exponent = -149; exponent < 128; exponent++) {
        check_float_text(ldexpf(1, exponent));
        check_float_text(nextafterf(ldexpf(1, exponent), 0));
    }
    check_float_text(FLT_MAX);
}

TEST(a_double_reads_back_the_same)
{
    uint64_t state = 3;
    for (int i = 0; i < 20000; i++) {
        double value = ldexp(random_signed(&state), i % 2 ? i % 2090 - 1070 : i % 60);
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);

        char text[NUMBER_MAX_BYTES + 1] = "";
        number_format_double(text, value);
        expect_bits(text, DT_F64, bits);
    }
}

static const char *const short_texts[] = {
    "0.0",  "-0.0", "1.0",      "0.1",     "-2.5",     "100.0",     "0.0001",
    "1e-5", "1e30", "1.25e-20", "123.456", "Infinity", "-Infinity", "NaN",
};

TEST_EACH(text_is_as_short_as_the_value_allows, COUNT_OF(short_texts))
{
    char as_float[NUMBER_MAX_BYTES + 1] = "";
    char as_double[NUMBER_MAX_BYTES + 1] = "";
    number_format_float(as_float, strtof(short_texts[_i], NULL));
    number_format_double(as_double, strtod(short_texts[_i], NULL));

    ck_assert_str_eq(as_float, short_texts[_i]);
    ck_assert_str_eq(as_double, short_texts[_i]);
}
