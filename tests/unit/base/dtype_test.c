#include <math.h>

#include "base/dtype.h"
#include "tests/unit/harness.h"

static const struct {
    float (*widen)(uint16_t);
    uint16_t (*narrow)(double);
    uint16_t one, infinity;
    double least;
} formats[] = {
    {f16_to_float, f16_from_double, 0x3c00, 0x7c00, 0x1p-24},
    {bf16_to_float, bf16_from_double, 0x3f80, 0x7f80, 0x1p-133},
};

TEST_EACH(every_16_bit_float_rounds_to_nearest_even, 2)
{
    ck_assert(formats[_i].widen(formats[_i].one) == 1);
    ck_assert(formats[_i].widen(1) == formats[_i].least);

    int wrong = 0;
    for (int bits = 0; bits + 1 < formats[_i].infinity; bits++) {
        double value = formats[_i].widen((uint16_t)bits);
        double middle = (value + formats[_i].widen((uint16_t)(bits + 1))) / 2;

        wrong += formats[_i].narrow(value) != bits;
        wrong += formats[_i].narrow(-value) != (bits | 0x8000);
        wrong += formats[_i].narrow(middle) != bits + (bits & 1);
        wrong += formats[_i].narrow(nextafter(middle, 0)) != bits;
        wrong += formats[_i].narrow(nextafter(middle, INFINITY)) != bits + 1;
    }
    ck_assert_int_eq(wrong, 0);
}

TEST_EACH(narrowing_keeps_infinity_and_nan, 2)
{
    ck_assert_uint_eq(formats[_i].narrow(1e300), formats[_i].infinity);
    ck_assert_uint_eq(formats[_i].narrow(INFINITY), formats[_i].infinity);
    ck_assert(isinf(formats[_i].widen(formats[_i].infinity)));
    ck_assert(isnan(formats[_i].widen(formats[_i].narrow(NAN))));
}

TEST(floats_become_integers_without_undefined_behaviour)
{
    int64_t slot;
    element_store_double(&slot, DT_I64, 0, NAN);
    ck_assert_int_eq(slot, 0);
    element_store_double(&slot, DT_I64, 0, -1e30);
    ck_assert_int_eq(slot, INT64_MIN);
    element_store_double(&slot, DT_U64, 0, 0x1.8p63);
    ck_assert(element_load_double(&slot, DT_U64, 0) == 0x1.8p63);
    element_store_double(&slot, DT_I8, 0, -2.9);
    ck_assert_int_eq(element_load_int(&slot, DT_I8, 0), -2);
}
