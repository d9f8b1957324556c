#include "tests/unit/text/tokenizer/files.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/unit/harness.h"

void files_init(struct files *files)
{
    *files = (struct files){"/tmp/tensord-text-XXXXXX"};
    ck_assert_ptr_nonnull(mkdtemp(files->folder));
}

void files_fini(struct files *files)
{
    DIR *folder = opendir(files->folder);
    ck_assert_ptr_nonnull(folder);
    for (const struct dirent *entry; (entry = readdir(folder));)
        unlinkat(dirfd(folder), entry->d_name, 0);
    closedir(folder);
    ck_assert_int_eq(rmdir(files->folder), 0);
}

static void write_file(const struct files *files, const char *name, const char *content, char quote)
{
    char path[128];
    snprintf(path, sizeof path, "%s/%s", files->folder, name);
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    for (; *content; content++)
        fputc(*content == '\'' ? quote : *content, file);
    ck_assert_int_eq(fclose(file), 0);
}

void files_write(const struct files *files, const char *name, const char *content)
{
    write_file(files, name, content, '\'');
}

void files_write_json(const struct files *files, const char *name, const char *content)
{
    write_file(files, name, content, '"');
}

struct spelling spell(const struct tokenizer *tokenizer, const struct encode_request *request)
{
    struct error err;
    struct arena arena = {0};
    struct encoding encoding;
    ASSERT_OK(tokenizer_encode(tokenizer, request, &arena, &encoding, &err));

    struct spelling spelling = {""};
    for (size_t i = 0; i < encoding.count; i++) {
        struct text token = tokenizer_token_text(tokenizer, encoding.ids[i]);
        size_t length = strlen(spelling.text);
        snprintf(spelling.text + length, sizeof spelling.text - length, "%s%.*s", i > 0 ? " " : "",
                 (int)token.length, token.bytes);
    }
    arena_fini(&arena);
    return spelling;
}
