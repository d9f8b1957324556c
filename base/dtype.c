#include "base/dtype.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

#define DTYPE_ROW(name, wire_name, bytes, class, onnx) \
    [DT_##name] = {wire_name, bytes, class, onnx},
const struct dtype_info dtype_table[DT_BYTES + 1] = {
    [DT_NONE] = {.name = "none"},
    [DT_BYTES] = {.name = "BYTES", .size_bytes = sizeof(struct text), .kind = CLASS_BYTES},
    DTYPE_LIST(DTYPE_ROW)};

enum dtype dtype_from_name(const char *name)
{
    for (int i = DT_NONE + 1; i <= DT_BYTES; i++)
        if (strcmp(dtype_table[i].name, name) == 0)
            return (enum dtype)i;
    return DT_NONE;
}

enum dtype dtype_from_onnx(int64_t number)
{
    for (int i = DT_NONE + 1; i < DT_COUNT; i++)
        if (dtype_table[i].onnx == number)
            return (enum dtype)i;
    return DT_NONE;
}

static float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float bf16_to_float(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

float f16_to_float(uint16_t bits)
{
    uint32_t exponent = (bits >> 10) & 0x1fU;
    uint32_t fraction = bits & 0x3ffU;

    float magnitude = (float)fraction * 0x1p-24F;
    if (exponent != 0)
        magnitude = float_from_bits((exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* Rounds to a 16-bit format whose fraction has `fraction_bits`. */
static inline uint16_t narrow(double value, int fraction_bits)
{
    const int bias = (1 << (14 - fraction_bits)) - 1;
    const uint64_t infinity = (uint64_t)(2 * bias + 1) << fraction_bits;

    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t sign = bits >> 63 << 15;
    if (isnan(value))
        return (uint16_t)(sign | infinity | 1U << (fraction_bits - 1));

    /* A subnormal result has the least exponent, and drops more bits instead. */
    int exponent = (int)(bits >> 52 & 0x7ff) - 1023 + bias;
    int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (dropped > 53)
        return (uint16_t)sign;

    uint64_t significand = (bits & ((UINT64_C(1) << 52) - 1)) | UINT64_C(1) << 52;
    uint64_t is_odd = significand >> dropped & 1;
    uint64_t rounded = (significand + (UINT64_C(1) << (dropped - 1)) - 1 + is_odd) >> dropped;

    /* The leading one, and any carry from rounding, add to the exponent. */
    uint64_t result = rounded + (exponent < 1 ? 0 : (uint64_t)(exponent - 1) << fraction_bits);
    return (uint16_t)(sign | (result < infinity ? result : infinity));
}

uint16_t f16_from_double(double value)
{
    return narrow(value, 10);
}

uint16_t bf16_from_double(double value)
{
    return narrow(value, 7);
}

static int64_t truncate_to_int(double value)
{
    if (isnan(value))
        return 0;
    if (value >= 0x1p63)
        return INT64_MAX;
    return value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static double load_float(const void *array, enum dtype dtype, int64_t index)
{
    switch (dtype) {
    case DT_F16:
        return f16_to_float(((const uint16_t *)array)[index]);
    case DT_BF16:
        return bf16_to_float(((const uint16_t *)array)[index]);
    case DT_F32:
        return ((const float *)array)[index];
    default:
        return ((const double *)array)[index];
    }
}

int64_t element_load_int(const void *array, enum dtype dtype, int64_t index)
{
    switch (dtype) {
    case DT_BOOL:
        return ((const uint8_t *)array)[index] != 0;
    case DT_U8:
        return ((const uint8_t *)array)[index];
    case DT_U16:
        return ((const uint16_t *)array)[index];
    case DT_U32:
        return ((const uint32_t *)array)[index];
    case DT_I8:
        return ((const int8_t *)array)[index];
    case DT_I16:
        return ((const int16_t *)array)[index];
    case DT_I32:
        return ((const int32_t *)array)[index];
    case DT_U64:
    case DT_I64:
        return ((const int64_t *)array)[index];
    default:
        return truncate_to_int(load_float(array, dtype, index));
    }
}

double element_load_double(const void *array, enum dtype dtype, int64_t index)
{
    if (dtype_is_float(dtype))
        return load_float(array, dtype, index);
    if (dtype == DT_U64)
        return (double)((const uint64_t *)array)[index];
    return (double)element_load_int(array, dtype, index);
}

static void store_float(void *array, enum dtype dtype, int64_t index, double value)
{
    switch (dtype) {
    case DT_F16:
        ((uint16_t *)array)[index] = f16_from_double(value);
        break;
    case DT_BF16:
        ((uint16_t *)array)[index] = bf16_from_double(value);
        break;
    case DT_F32:
        ((float *)array)[index] = (float)value;
        break;
    default:
        ((double *)array)[index] = value;
    }
}

void element_store_int(void *array, enum dtype dtype, int64_t index, int64_t value)
{
    if (dtype_is_float(dtype))
        store_float(array, dtype, index, (double)value);
    else if (dtype == DT_BYTES)
        ((struct text *)array)[index] = text_of("");
    else if (dtype_size(dtype) == 1)
        ((uint8_t *)array)[index] = dtype == DT_BOOL ? value != 0 : (uint8_t)value;
    else if (dtype_size(dtype) == 2)
        ((uint16_t *)array)[index] = (uint16_t)value;
    else if (dtype_size(dtype) == 4)
        ((uint32_t *)array)[index] = (uint32_t)value;
    else
        ((int64_t *)array)[index] = value;
}

void element_store_double(void *array, enum dtype dtype, int64_t index, double value)
{
    if (dtype_is_float(dtype))
        store_float(array, dtype, index, value);
    else if (dtype == DT_BOOL)
        ((uint8_t *)array)[index] = value != 0;
    else if (dtype == DT_U64 && value >= 0x1p63)
        ((uint64_t *)array)[index] = value < 0x1p64 ? (uint64_t)value : UINT64_MAX;
    else
        element_store_int(array, dtype, index, truncate_to_int(value));
}
