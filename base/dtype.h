/* dtype.h: the types of tensor elements, and access to one element of any type. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum dtype_class {
    CLASS_BOOL,
    CLASS_UNSIGNED,
    CLASS_SIGNED,
    CLASS_FLOAT,
    CLASS_BYTES,
};

#define DTYPE_LIST(X)                                              \
    /* name, its name on the wire, bytes, class, number in ONNX */ \
    X(BOOL, "BOOL", 1, CLASS_BOOL, 9)                              \
    X(U8, "UINT8", 1, CLASS_UNSIGNED, 2)                           \
    X(U16, "UINT16", 2, CLASS_UNSIGNED, 4)                         \
    X(U32, "UINT32", 4, CLASS_UNSIGNED, 12)                        \
    X(U64, "UINT64", 8, CLASS_UNSIGNED, 13)                        \
    X(I8, "INT8", 1, CLASS_SIGNED, 3)                              \
    X(I16, "INT16", 2, CLASS_SIGNED, 5)                            \
    X(I32, "INT32", 4, CLASS_SIGNED, 6)                            \
    X(I64, "INT64", 8, CLASS_SIGNED, 7)                            \
    X(F16, "FP16", 2, CLASS_FLOAT, 10)                             \
    X(BF16, "BF16", 2, CLASS_FLOAT, 16)                            \
    X(F32, "FP32", 4, CLASS_FLOAT, 1)                              \
    X(F64, "FP64", 8, CLASS_FLOAT, 11)

#define DTYPE_ENUM(name, wire_name, bytes, class, onnx) DT_##name,
enum dtype {
    DT_NONE, /* marks an absent tensor */
    DTYPE_LIST(DTYPE_ENUM) DT_COUNT,

    /* Each element is a `struct text`. kernels/strings/strings.h tells how graphs hold it. */
    DT_BYTES = DT_COUNT,
};

struct dtype_info {
    const char *name;
    size_t size_bytes;
    enum dtype_class kind;
    int onnx;
};

extern const struct dtype_info dtype_table[DT_BYTES + 1];

static inline const char *dtype_name(enum dtype dtype)
{
    return dtype_table[dtype].name;
}

static inline size_t dtype_size(enum dtype dtype)
{
    return dtype_table[dtype].size_bytes;
}

static inline bool dtype_is_float(enum dtype dtype)
{
    return dtype_table[dtype].kind == CLASS_FLOAT;
}

static inline bool dtype_is_integer(enum dtype dtype)
{
    return dtype_table[dtype].kind == CLASS_SIGNED || dtype_table[dtype].kind == CLASS_UNSIGNED;
}

/* DT_NONE if there is no such type. */
enum dtype dtype_from_name(const char *name);
enum dtype dtype_from_onnx(int64_t number);

/* Narrowing rounds once, to nearest even. */
float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

/* Element `index` of an array of any type, converted. A float becomes an integer by truncation,
 * saturating at 64 bits, with NaN as 0; integers then wrap to the narrower type, and UINT64 keeps
 * its bits in an int64_t. Whatever is not zero is true. Into BYTES goes an empty string. */
double element_load_double(const void *array, enum dtype dtype, int64_t index);
int64_t element_load_int(const void *array, enum dtype dtype, int64_t index);
void element_store_double(void *array, enum dtype dtype, int64_t index, double value);
void element_store_int(void *array, enum dtype dtype, int64_t index, int64_t value);
