#include "base/json_file.h"
#include "base/macros.h"
#include "tests/unit/harness.h"
#include "tests/unit/text/files.h"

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
