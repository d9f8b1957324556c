#include "base/macros.h"
#include "formats/json/file.h"
#include "tests/unit/harness.h"
#include "tests/unit/text/tokenizer/files.h"

static enum status read_json(const char *content, json_t **root, struct error *err)
{
    struct files files;
    files_init(&files);
    if (content)
        files_write_json(&files, "config.json", content);

    char path[128];
    snprintf(path, sizeof path, "%s/config.json", files.folder);
    enum status status = json_file_read(path, root, err);
    files_fini(&files);
    return status;
}

TEST(pythons_bare_numbers_are_null_outside_strings)
{
    struct error err;
    json_t *root;
    ASSERT_OK(read_json("\xEF\xBB\xBF[NaN,Infinity,-Infinity,-1,'\\' NaN \\\\',NaN]", &root, &err));

    json_t *expected = json_pack("[nnnisn]", -1, "\" NaN \\");
    ck_assert(json_equal(root, expected));
    json_decref(expected);
    json_decref(root);
}

TEST(an_integer_beyond_64_bits_is_a_real)
{
    struct error err;
    json_t *root;
    ASSERT_OK(
        read_json("[1000000000000000019884624838656, 9223372036854775807, 9223372036854775808,"
                  " -9223372036854775808, -9223372036854775809, 0.50000000000000000000001,"
                  " 100000000000000000000e-20, '100000000000000000000']",
                  &root, &err));

    json_t *expected = json_pack("[fIfIfffs]", 1e30, (json_int_t)INT64_MAX, 0x1p63,
                                 (json_int_t)INT64_MIN, -0x1p63, 0.5, 1.0, "100000000000000000000");
    ck_assert(json_equal(root, expected));
    json_decref(expected);
    json_decref(root);
}

TEST(an_integer_beyond_any_double_is_a_huge_real)
{
    char content[3000] = "[";
    memset(content + 1, '9', sizeof content - 3);
    content[sizeof content - 2] = ']';

    struct error err;
    json_t *root;
    ASSERT_OK(read_json(content, &root, &err));
    ck_assert(json_real_value(json_array_get(root, 0)) > 1e307);
    json_decref(root);
}

static const struct {
    const char *content;
    enum status status;
    const char *message;
} broken[] = {
    {NULL, ST_NOT_FOUND, "config.json: No such file"},
    {"", ST_INVALID, "config.json, line 1, column 0"},
    {"{\n'a': Infinity, ]", ST_INVALID, "config.json, line 2, column 16"},
    {"\xFF\xFE{", ST_INVALID, "config.json is UTF-16"},
    {"version https://git-lfs.github.com/spec/v1\n", ST_INVALID, "Git LFS pointer"},
};

TEST_EACH(a_broken_json_file_is_named, COUNT_OF(broken))
{
    struct error err;
    json_t *root;
    ASSERT_FAILS(read_json(broken[_i].content, &root, &err), broken[_i].status, broken[_i].message);
}
