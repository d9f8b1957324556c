#include "formats/gguf.h"

#include <unistd.h>

#include "base/macros.h"
#include "tests/fuzz/target.h"
#include "tests/unit/harness.h"

enum {
    STORED_U8 = 0,
    STORED_I16 = 3,
    STORED_U32 = 4,
    STORED_F32 = 6,
    STORED_BOOL = 7,
    STORED_STRING = 8,
    STORED_ARRAY = 9,
    STORED_U64 = 10,
};

/* The fields that a test may lie about. */
enum field {
    NO_FIELD,
    MAGIC,
    VERSION,
    TENSOR_COUNT,
    KEY_COUNT,
    KEY_LENGTH,
    KEY_START,
    ALIGNMENT,
    ELEMENT_TYPE,
    ELEMENT_COUNT,
    STRING_LENGTH,
    SECOND_KEY,
    NAME,
    RANK,
    ROW_WEIGHTS,
    ROW_COUNT,
    BLOCK_TYPE,
    OFFSET,
};

struct gguf_draft {
    enum field field;
    uint64_t lie;
    char bytes[1024];
    size_t length;
};

static void put(struct gguf_draft *draft, enum field field, uint64_t value, size_t size_bytes)
{
    if (field != NO_FIELD && field == draft->field)
        value = draft->lie;
    for (size_t i = 0; i < size_bytes; i++)
        draft->bytes[draft->length++] = (char)(value >> 8 * i);
}

static void put_string(struct gguf_draft *draft, enum field length, enum field start,
                       const char *string)
{
    put(draft, length, strlen(string), 8);
    for (const char *at = string; *at; at++)
        put(draft, at == string ? start : NO_FIELD, (uint8_t)*at, 1);
}

static void put_key(struct gguf_draft *draft, const char *key, unsigned type, uint64_t value,
                    size_t size_bytes)
{
    put_string(draft, NO_FIELD, NO_FIELD, key);
    put(draft, NO_FIELD, type, 4);
    put(draft, NO_FIELD, value, size_bytes);
}

static void put_header(struct gguf_draft *draft, uint64_t tensor_count, uint64_t key_count)
{
    put(draft, MAGIC, 0x46554747, 4);
    put(draft, VERSION, 3, 4);
    put(draft, TENSOR_COUNT, tensor_count, 8);
    put(draft, KEY_COUNT, key_count, 8);
}

/* Of one F32, at the start of the data. */
static void put_scalar_tensor(struct gguf_draft *draft, const char *name)
{
    put_key(draft, name, 0, 0, 4);
    put(draft, NO_FIELD, 0, 8);
}

/* Each byte is its offset, plus `first`. */
static void put_data(struct gguf_draft *draft, size_t alignment, size_t size_bytes, size_t first)
{
    draft->length = ROUND_UP(draft->length, alignment);
    for (size_t i = 0; i < size_bytes; i++)
        put(draft, NO_FIELD, first + i, 1);
}

/* Tensor "b" has three rows of one Q8_0 block, from byte 64 of the data on. */
static struct gguf_draft draft_model(enum field field, uint64_t lie)
{
    struct gguf_draft draft = {.field = field, .lie = lie};
    put_header(&draft, 2, 7);
    put_string(&draft, KEY_LENGTH, KEY_START, "general.alignment");
    put(&draft, NO_FIELD, STORED_U32, 4);
    put(&draft, ALIGNMENT, 64, 4);
    put_key(&draft, "i", STORED_I16, 0xFFFE, 2);
    put_key(&draft, "huge", STORED_U64, UINT64_MAX, 8);
    put_key(&draft, "half", STORED_F32, 0x3F000000, 4);
    put_key(&draft, "yes", STORED_BOOL, 1, 1);
    put_string(&draft, NO_FIELD, SECOND_KEY, "u");
    put(&draft, NO_FIELD, STORED_U8, 4);
    put(&draft, NO_FIELD, 200, 1);

    put_key(&draft, "words", STORED_ARRAY, 0, 0);
    put(&draft, ELEMENT_TYPE, STORED_STRING, 4);
    put(&draft, ELEMENT_COUNT, 2, 8);
    put_string(&draft, STRING_LENGTH, NO_FIELD, "one");
    put_string(&draft, NO_FIELD, NO_FIELD, "");

    put_string(&draft, NO_FIELD, NAME, "b");
    put(&draft, RANK, 2, 4);
    put(&draft, ROW_WEIGHTS, 32, 8);
    put(&draft, ROW_COUNT, 3, 8);
    put(&draft, BLOCK_TYPE, 8, 4);
    put(&draft, OFFSET, 64, 8);
    put_scalar_tensor(&draft, "a");
    put_data(&draft, 64, 64 + 3 * 34, 0);
    return draft;
}

static struct path save(const char *name, struct gguf_draft draft)
{
    return scratch_write(name, (struct text){draft.bytes, draft.length});
}

TEST(values_are_widened_and_their_kinds_are_checked)
{
    struct error err;
    struct gguf *gguf;
    ASSERT_OK(gguf_open(save("m.gguf", draft_model(NO_FIELD, 0)).text, &gguf, &err));

    int64_t integers[] = {0, 0, 0, 7};
    const char *const keys[] = {"i", "u", "huge", "absent"};
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        ASSERT_OK(gguf_integer(gguf, keys[i], &integers[i], &err));
    ck_assert_mem_eq(integers, ((int64_t[]){-2, 200, INT64_MAX, 7}), sizeof integers);

    double half, whole;
    bool yes;
    const struct gguf_value *words;
    ASSERT_OK(gguf_real(gguf, "half", &half, &err));
    ASSERT_OK(gguf_real(gguf, "i", &whole, &err));
    ASSERT_OK(gguf_bool(gguf, "yes", &yes, &err));
    ASSERT_OK(gguf_array(gguf, "words", GGUF_STRING, &words, &err));
    ck_assert(half == 0.5 && whole == -2 && yes && words->count == 2);
    ck_assert_str_eq(words->strings[0].bytes, "one");
    ck_assert_str_eq(words->strings[1].bytes, "");

    ASSERT_FAILS(gguf_integer(gguf, "half", integers, &err), ST_INVALID,
                 "half must be an integer, and is a real number");
    ASSERT_FAILS(gguf_string(gguf, "words", &(struct text){0}, &err), ST_INVALID,
                 "words must be a string, and is an array of strings");
    ASSERT_FAILS(gguf_require(gguf, "absent", &err), ST_INVALID, "the key absent is missing");
    gguf_close(gguf);
}

TEST(rows_are_read_from_the_file_and_taken_tensors_are_known)
{
    struct error err;
    struct gguf *gguf;
    struct path path = save("m.gguf", draft_model(NO_FIELD, 0));
    ASSERT_OK(gguf_open(path.text, &gguf, &err));
    ck_assert(gguf_find_tensor(gguf, "a") && !gguf_take_tensor(gguf, "c"));

    uint8_t rows[2 * 34];
    const struct gguf_tensor *tensor = gguf_take_tensor(gguf, "b");
    ck_assert(tensor->type == BLOCK_Q8_0 && tensor->rank == 2 && tensor->row_count == 3);
    ck_assert(memcmp(tensor->dims, (int64_t[]){32, 3, 1, 1}, sizeof tensor->dims) == 0);
    ASSERT_OK(gguf_read_rows(tensor, 1, 2, rows, &err));
    for (size_t i = 0; i < sizeof rows; i++)
        ck_assert_uint_eq(rows[i], 64 + 34 + i);

    size_t count;
    const struct gguf_tensor *all = gguf_tensors(gguf, &count);
    ck_assert(count == 2 && !all[0].is_taken && all[1].is_taken);

    ck_assert_int_eq(truncate(path.text, (off_t)tensor->offset), 0);
    ASSERT_FAILS(gguf_read_rows(tensor, 0, 1, rows, &err), ST_INVALID, "truncated while");
    gguf_close(gguf);
}

static const struct {
    enum field field;
    enum status status;
    uint64_t lie;
    const char *cause;
} lies[] = {
    {MAGIC, ST_INVALID, 0x67676A74, "m.gguf: it is not a GGUF file"},
    {MAGIC, ST_INVALID, 0x04034B50, "not a GGUF file but a zip archive"},
    {VERSION, ST_UNSUPPORTED, 1, "GGUF version 1 is not supported"},
    {VERSION, ST_UNSUPPORTED, 3 << 24, "big-endian"},
    {TENSOR_COUNT, ST_INVALID, UINT64_C(1) << 40, "it claims 1099511627776 tensors"},
    {KEY_COUNT, ST_INVALID, UINT64_MAX, "it claims 18446744073709551615 keys"},
    {KEY_LENGTH, ST_INVALID, 5000, "key number 1: the file is truncated or corrupt"},
    {KEY_START, ST_INVALID, '\n', "key number 1: its name is empty or is not text"},
    {ALIGNMENT, ST_INVALID, 0, "general.alignment is 0; expected a power of two"},
    {ALIGNMENT, ST_INVALID, 48, "general.alignment is 48"},
    {ELEMENT_TYPE, ST_UNSUPPORTED, STORED_ARRAY, "key words: an array of arrays"},
    {ELEMENT_TYPE, ST_INVALID, 13, "key words: its type 13 is unknown"},
    {ELEMENT_COUNT, ST_INVALID, 100, "key words: the file is truncated or corrupt: it claims 100"},
    {STRING_LENGTH, ST_INVALID, UINT64_MAX, "18446744073709551615 bytes of text"},
    {SECOND_KEY, ST_INVALID, 'i', "key i comes twice"},
    {NAME, ST_INVALID, 'a', "tensor a comes twice"},
    {RANK, ST_INVALID, 5, "tensor b: it has 5 dimensions"},
    {ROW_WEIGHTS, ST_INVALID, 33, "33 weights, which is not a multiple of Q8_0's 32"},
    {ROW_COUNT, ST_INVALID, 0, "a dimension of 0"},
    {ROW_COUNT, ST_INVALID, UINT64_C(1) << 63, "a dimension of 9223372036854775808"},
    {ROW_COUNT, ST_INVALID, 4, "it has 166 bytes of data, and the tensor needs 136 from byte 64"},
    {BLOCK_TYPE, ST_UNSUPPORTED, 16, "tensor b: the block type IQ2_XXS is not supported"},
    {BLOCK_TYPE, ST_UNSUPPORTED, 999, "the block type 999 is unknown"},
    {OFFSET, ST_INVALID, 32, "its offset 32 is not a multiple of the alignment, 64"},
    {OFFSET, ST_INVALID, 0, "overlaps"},
    {OFFSET, ST_INVALID, (uint64_t)-64, "truncated or corrupt"},
};

TEST_EACH(a_lie_is_named, COUNT_OF(lies))
{
    struct error err;
    struct gguf *gguf;
    struct path path = save("m.gguf", draft_model(lies[_i].field, lies[_i].lie));
    ASSERT_FAILS(gguf_open(path.text, &gguf, &err), lies[_i].status, lies[_i].cause);
}

TEST(a_file_that_is_cut_anywhere_is_called_truncated)
{
    struct error err;
    struct gguf *gguf;
    struct gguf_draft draft = draft_model(NO_FIELD, 0);
    struct path path = save("m.gguf", draft);
    while (--draft.length > 0) {
        ck_assert_int_eq(truncate(path.text, (off_t)draft.length), 0);
        ASSERT_FAILS(gguf_open(path.text, &gguf, &err), ST_INVALID, "the file is truncated");
    }
}

TEST(a_wrong_count_in_a_huge_file_takes_no_memory)
{
    struct error err;
    struct gguf *gguf;
    struct path path = save("m.gguf", draft_model(ELEMENT_COUNT, 100000000));
    ck_assert_int_eq(truncate(path.text, (off_t)GIB), 0);
    ASSERT_FAILS(gguf_open(path.text, &gguf, &err), ST_INVALID, "takes its header past 384 MiB");
}

/* Its tensor's first byte is its number. */
static struct path save_part(const char *name, uint64_t number, const char *tensor)
{
    struct gguf_draft draft = {0};
    put_header(&draft, 1, 3);
    put_key(&draft, "split.no", STORED_U8, number - 1, 1);
    put_key(&draft, "split.count", STORED_U8, 2, 1);
    put_key(&draft, "split.tensors.count", STORED_U8, 2, 1);
    put_scalar_tensor(&draft, tensor);
    put_data(&draft, 32, 4, number);
    return save(name, draft);
}

TEST(a_split_model_is_opened_by_its_first_part)
{
    struct error err;
    struct gguf *gguf;
    struct path first = save_part("m-00001-of-00002.gguf", 1, "b");
    ASSERT_FAILS(gguf_open(first.text, &gguf, &err), ST_INVALID, "part 2 of 2 is missing");
    save_part("m-00002-of-00002.gguf", 1, "a");
    ASSERT_FAILS(gguf_open(first.text, &gguf, &err), ST_INVALID, "must end in -00001-of-00002");
    save("m-00002-of-00002.gguf", draft_model(NO_FIELD, 0));
    ASSERT_FAILS(gguf_open(first.text, &gguf, &err), ST_INVALID, "is a whole model");
    save_part("m-00002-of-00002.gguf", 2, "b");
    ASSERT_FAILS(gguf_open(first.text, &gguf, &err), ST_INVALID, "tensor b comes twice");

    struct path second = save_part("m-00002-of-00002.gguf", 2, "a");
    ASSERT_FAILS(gguf_open(second.text, &gguf, &err), ST_INVALID, "give the first part");
    ASSERT_FAILS(gguf_open(save_part("renamed.gguf", 1, "b").text, &gguf, &err), ST_INVALID,
                 "it is a part of a split model");

    uint8_t a[4], b[4];
    ASSERT_OK(gguf_open(first.text, &gguf, &err));
    ASSERT_OK(gguf_read_rows(gguf_take_tensor(gguf, "a"), 0, 1, a, &err));
    ASSERT_OK(gguf_read_rows(gguf_take_tensor(gguf, "b"), 0, 1, b, &err));
    ck_assert(a[0] == 2 && b[0] == 1);
    gguf_close(gguf);
}
