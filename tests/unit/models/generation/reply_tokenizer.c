#include "tests/unit/models/generation/reply_tokenizer.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/macros.h"
#include "tests/fuzz/target.h"
#include "tests/unit/models/generation/reply_rig.h"

#define SPECIAL_COUNT 4

/* As JSON spells them. */
static const char *const words[] = {
    RIG_END_TOKEN,
    "[TOOL_CALLS]",
    "[ARGS]",
    "<|python_tag|>",
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "\\n</parameter>",
    "{\\\"",
    "\\\":",
    "\\\",\\\"",
    "\\\"}",
    "[]",
    "}]",
    "ab",
    "10",
    "\\\\u",
    "\\u00e9",
    " true",
};

static void write_tokenizer(FILE *file)
{
    fputs("{\"decoder\": {\"type\": \"Sequence\", \"decoders\": [{\"type\": \"ByteFallback\"},"
          "{\"type\": \"Fuse\"}]}, \"added_tokens\": [",
          file);
    for (size_t i = 0; i < SPECIAL_COUNT; i++)
        fprintf(file,
                "%s{\"id\": %zu, \"content\": \"%s\", \"special\": true, \"normalized\": false,"
                "\"single_word\": false, \"lstrip\": false, \"rstrip\": false}",
                i > 0 ? "," : "", 256 + i, words[i]);

    fputs("], \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {",
          file);
    for (unsigned byte = 0; byte < 256; byte++)
        fprintf(file, "\"<0x%02X>\": %u,", byte, byte);
    for (size_t i = 0; i < COUNT_OF(words); i++)
        fprintf(file, "%s\"%s\": %zu", i > 0 ? "," : "", words[i], 256 + i);
    fputs("}}}", file);
}

struct tokenizer *reply_tokenizer(void)
{
    static struct tokenizer *tokenizer;
    if (tokenizer)
        return tokenizer;

    struct error err;
    FILE *file = fopen(scratch_path("tokenizer.json").text, "w");
    REQUIRE(file);
    write_tokenizer(file);
    REQUIRE(fclose(file) == 0);
    if (tokenizer_load(scratch_folder(), &tokenizer, &err) != ST_OK)
        fuzz_abort(__FILE__, __LINE__, err.text);
    return tokenizer;
}
