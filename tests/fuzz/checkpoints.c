/* checkpoints.c: the small files of a checkpoint, beside the weights of a fixture, and whole
 * decoders in GGUF files. */
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/macros.h"
#include "models/text/model.h"
#include "tests/fuzz/target.h"
#include "tests/unit/faults/run.h"

static const char *const folders[] = {"1_Pooling", "2_Dense", "3_Dense"};

static const char *const files[] = {
#include "tests/fuzz/checkpoint_files.inc"
};

/* The files that other targets cover. */
static glob_t list_borrowed(const char *folder)
{
    char pattern[PATH_MAX];
    struct error err;
    REQUIRE(path_write(pattern, folder, "{*.safetensors,*/*.safetensors,tokenizer.json}", &err) ==
            ST_OK);

    glob_t found = {0};
    int result = glob(pattern, GLOB_BRACE, NULL, &found);
    REQUIRE(result == 0 || result == GLOB_NOMATCH);
    return found;
}

static void unlink_borrowed(void)
{
    glob_t found = list_borrowed(scratch_folder());
    for (size_t i = 0; i < found.gl_pathc; i++)
        unlink(found.gl_pathv[i]);
    globfree(&found);
}

/* A name that is no fixture's gives nothing. */
static void borrow_from(const char *parent, struct text name)
{
    char relative[128];
    snprintf(relative, sizeof relative, "%s%.*s", parent, (int)MIN(name.length, 64), name.bytes);
    if (name.length == 0 || strpbrk(relative + strlen(parent), "./\\*?[{"))
        return;

    struct path fixture = source_path(relative);
    glob_t found = list_borrowed(fixture.text);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct path link = scratch_path(found.gl_pathv[i] + strlen(fixture.text) + 1);
        REQUIRE(symlink(found.gl_pathv[i], link.text) == 0);
    }
    globfree(&found);
}

static void write_files(struct text input)
{
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct text content = take_part(&input);
        if (content.length == 0) {
            unlink(scratch_path(files[i]).text);
            continue;
        }

        scratch_write(files[i], content);
        if (strncmp(files[i], "vocab.", strlen("vocab.")) == 0)
            unlink(scratch_path("tokenizer.json").text); /* which would outrank it */
    }
}

static void check_info(const struct text_info *info)
{
    REQUIRE(info->max_tokens > 0 && info->width > 0 && info->kept_width >= 0);
    if (info->kind == TEXT_EMBEDDER)
        touch_string(info->pooling);
    for (int64_t i = 0; info->kind == TEXT_CLASSIFIER && i < info->width; i++)
        touch_string(info->labels[i]);
    for (size_t i = 0; i < info->prompt_count; i++) {
        touch_string(info->prompts[i].name);
        touch(info->prompts[i].text.bytes, info->prompts[i].text.length);
    }
}

static struct model_config small_config(void)
{
    return (struct model_config){
        .devices = the_cpu(), .limits = {GIB, .workspace_bytes = GIB}, .kv_cache_bytes = MIB};
}

/* Its settings may make a model refuse the texts, or compute what is not finite. */
static bool serve_and_destroy(struct model *model)
{
    static const char texts[] =
        "{\"inputs\":[{\"name\":\"text\",\"datatype\":\"BYTES\",\"shape\":[2],"
        "\"data\":[\"a\",\"The dog's ab, and a b c d e f g h i j k l m \\u4e2d\"]}]}";

    bool has_answered = true;
    for (struct model *role = model; role; role = role->twin) {
        if (role->text)
            check_info(role->text);

        struct scenario scenario = {.request = role->text ? texts : GENERATION_REQUEST};
        struct run run = {.scenario = &scenario, .devices = the_cpu()};
        enum status status = serve_once(&run, role);
        REQUIRE(status == ST_OK || *run.err.text);
        has_answered &= status == ST_OK;
    }
    model_destroy(model);
    return has_answered;
}

/* The name of a fixture, and then `files`, with a NUL after each. An empty file is left out. */
bool fuzz_checkpoint(struct text input)
{
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        mkdir(scratch_path(folders[i]).text, 0700);
    unlink_borrowed();
    struct text fixture = take_part(&input);
    borrow_from("tests/fixtures/checkpoints/", fixture);
    borrow_from("tests/fixtures/generators/", fixture);
    write_files(input);

    struct model *model;
    struct error err = {""};
    struct model_config config = small_config();
    return is_accepted(model_load_checkpoint("m", scratch_folder(), &config, &model, &err), &err) &&
           serve_and_destroy(model);
}

bool fuzz_decoder(struct text input)
{
    struct model *model;
    struct error err = {""};
    struct model_config config = small_config();
    struct path path = scratch_write("model.gguf", input);
    return is_accepted(model_load_gguf("m", path.text, &config, &model, &err), &err) &&
           serve_and_destroy(model);
}
