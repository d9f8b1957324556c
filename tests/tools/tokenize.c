/* tokenize.c: runs a tokenizer for the tests and the benchmark.
 *
 *   tokenize SOURCE [ROUNDS] < requests
 *   tokenize SOURCE traits
 *   tokenize SOURCE tokens
 *   tokenize SOURCE decode < lists
 *
 * The source is a folder or a GGUF file. `tokens` shows what the detokenizer gives for each id.
 * `decode` answers each line that lists ids with their text, with special tokens and without.
 *
 * A request is a line of JSON: {"first", "second", "special", "lowercase", "offsets", "max",
 * "max_second", "left", "literals"}, of which only the first is needed. Each gets a line of JSON in
 * reply. With ROUNDS, all are encoded that many times instead, and the one reply has the fastest
 * round's processor time. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/macros.h"
#include "text/tokenizer/decode.h"
#include "text/tokenizer/detokenizer.h"
#include "text/tokenizer/gguf.h"
#include "text/tokenizer/spec.h"

static uint64_t processor_ns(void)
{
    return (uint64_t)clock() * (1000000000U / CLOCKS_PER_SEC);
}

static enum status load(const char *source, struct tokenizer **tokenizer, struct error *err)
{
    if (!gguf_is_path(source))
        return tokenizer_load(source, tokenizer, err);

    struct gguf *gguf;
    TRY(gguf_open(source, &gguf, err));
    enum status status = tokenizer_load_gguf(gguf, tokenizer, err);
    gguf_close(gguf);
    return status;
}

/* From [[begin, end], ...]. */
static enum status read_literals(const json_t *list, struct encode_request *request,
                                 struct arena *arena, struct error *err)
{
    struct text_range *ranges = ARENA_NEW(arena, struct text_range, json_array_size(list));
    if (!ranges)
        return arena_fail(arena, err);

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *ends = json_array_get(list, i);
        ranges[i] = (struct text_range){(uint32_t)json_integer_value(json_array_get(ends, 0)),
                                        (uint32_t)json_integer_value(json_array_get(ends, 1))};
    }
    request->literals = ranges;
    request->literal_count = json_array_size(list);
    return ST_OK;
}

static struct encode_request read_request(const json_t *line)
{
    return (struct encode_request){
        .first = spec_string(json_object_get(line, "first")),
        .second = spec_string(json_object_get(line, "second")),
        .add_special_tokens = !json_is_false(json_object_get(line, "special")),
        .lowercase = json_is_true(json_object_get(line, "lowercase")),
        .want_offsets = json_is_true(json_object_get(line, "offsets")),
        .max_tokens = (size_t)json_integer_value(json_object_get(line, "max")),
        .max_second_tokens = (size_t)json_integer_value(json_object_get(line, "max_second")),
        .side = json_is_true(json_object_get(line, "left")) ? TRUNCATE_LEFT : TRUNCATE_RIGHT,
    };
}

/* Each token is [id, type id, special], and then its offsets if there are any. */
static void print_encoding(const struct encoding *encoding)
{
    printf("{\"truncated\": %s, \"tokens\": [", encoding->truncated ? "true" : "false");
    for (size_t i = 0; i < encoding->count; i++) {
        printf("%s[%d,%d,%d", i > 0 ? "," : "", encoding->ids[i], encoding->type_ids[i],
               encoding->special[i]);
        if (encoding->offsets)
            printf(",%u,%u", encoding->offsets[i].begin, encoding->offsets[i].end);
        putchar(']');
    }
    puts("]}");
}

/* Prints the encodings if `token_count` is NULL, and else counts their tokens. */
static enum status encode_all(const struct tokenizer *tokenizer,
                              const struct encode_request *requests, size_t count,
                              size_t *token_count, struct error *err)
{
    enum status status = ST_OK;
    for (size_t i = 0; i < count && status == ST_OK; i++) {
        struct arena arena = {0};
        struct encoding encoding;
        status = tokenizer_encode(tokenizer, &requests[i], &arena, &encoding, err);
        if (status == ST_OK && token_count)
            *token_count += encoding.count;
        else if (status == ST_OK)
            print_encoding(&encoding);
        arena_fini(&arena);
    }
    return status;
}

static enum status time_all(const struct tokenizer *tokenizer,
                            const struct encode_request *requests, size_t count, long rounds,
                            uint64_t load_ns, struct error *err)
{
    uint64_t best_ns = UINT64_MAX;
    size_t token_count = 0;
    for (long round = 0; round < rounds; round++) {
        token_count = 0;
        uint64_t start_ns = processor_ns();
        TRY(encode_all(tokenizer, requests, count, &token_count, err));
        uint64_t round_ns = processor_ns() - start_ns;
        best_ns = MIN(best_ns, round_ns);
    }
    printf("{\"load_s\": %g, \"encode_s\": %g, \"tokens\": %zu}\n", (double)load_ns / 1e9,
           (double)best_ns / 1e9, token_count);
    return ST_OK;
}

static enum status read_lines(json_t *lines, struct error *err)
{
    for (int next; (next = getchar()) != EOF;) {
        if (next == '\n')
            continue;
        ungetc(next, stdin);

        json_error_t problem;
        json_t *line = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &problem);
        if (json_array_append_new(lines, line) != 0)
            return fail(err, ST_INVALID, "request %zu: %s", json_array_size(lines) + 1,
                        problem.text);
    }
    return ST_OK;
}

static enum status run(const char *source, long rounds, json_t *lines, struct arena *arena,
                       struct error *err)
{
    TRY(read_lines(lines, err));
    size_t count = json_array_size(lines);
    struct encode_request *requests = ARENA_NEW(arena, struct encode_request, count);
    if (!requests)
        return arena_fail(arena, err);
    for (size_t i = 0; i < count; i++) {
        const json_t *line = json_array_get(lines, i);
        requests[i] = read_request(line);
        TRY(read_literals(json_object_get(line, "literals"), &requests[i], arena, err));
    }

    struct tokenizer *tokenizer;
    uint64_t start_ns = processor_ns();
    TRY(load(source, &tokenizer, err));
    enum status status =
        rounds > 0 ? time_all(tokenizer, requests, count, rounds, processor_ns() - start_ns, err)
                   : encode_all(tokenizer, requests, count, NULL, err);
    tokenizer_destroy(tokenizer);
    return status;
}

static enum status print_traits(const char *source, struct error *err)
{
    struct tokenizer *tokenizer;
    TRY(load(source, &tokenizer, err));

    const struct tokenizer_traits *traits = tokenizer_traits(tokenizer);
    printf("{\"max\": %zu, \"left\": %d, \"token_types\": %d, \"chat_template\": %d}\n",
           traits->max_tokens, traits->truncation_side == TRUNCATE_LEFT, traits->gives_token_types,
           traits->has_chat_template);
    tokenizer_destroy(tokenizer);
    return ST_OK;
}

/* Each token is [its bytes in hexadecimal, special]. There is one past the vocabulary too. */
static void print_each_token(const struct detokenizer *detokenizer, size_t count)
{
    printf("{\"drops_first_space\": %d, \"tokens\": [", detokenizer_drops_first_space(detokenizer));
    for (int32_t id = 0; (size_t)id <= count; id++) {
        struct text text = detokenizer_bytes(detokenizer, id);
        printf("%s[\"", id > 0 ? "," : "");
        for (size_t i = 0; i < text.length; i++)
            printf("%02x", (uint8_t)text.bytes[i]);
        printf("\",%d]", detokenizer_is_special(detokenizer, id));
    }
    puts("]}");
}

static enum status print_tokens(const char *source, struct error *err)
{
    struct tokenizer *tokenizer;
    TRY(load(source, &tokenizer, err));

    struct detokenizer *detokenizer = NULL;
    enum status status = detokenizer_create(tokenizer, &detokenizer, err);
    if (status == ST_OK)
        print_each_token(detokenizer, tokenizer_vocabulary_size(tokenizer));
    detokenizer_destroy(detokenizer);
    tokenizer_destroy(tokenizer);
    return status;
}

static enum status print_decoded(const struct tokenizer *tokenizer, const json_t *list,
                                 struct arena *arena, struct error *err)
{
    size_t count = json_array_size(list);
    int32_t *ids = ARENA_NEW(arena, int32_t, count);
    if (!ids)
        return arena_fail(arena, err);
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(list, i));

    struct text whole, plain;
    TRY(tokenizer_decode(tokenizer, ids, count, false, arena, &whole, err));
    TRY(tokenizer_decode(tokenizer, ids, count, true, arena, &plain, err));

    json_t *reply = json_pack("[s%s%]", whole.bytes, whole.length, plain.bytes, plain.length);
    json_dumpf(reply, stdout, JSON_ENSURE_ASCII);
    json_decref(reply);
    putchar('\n');
    return ST_OK;
}

static enum status decode_all(const char *source, json_t *lines, struct arena *arena,
                              struct error *err)
{
    struct tokenizer *tokenizer;
    TRY(read_lines(lines, err));
    TRY(load(source, &tokenizer, err));

    enum status status = ST_OK;
    for (size_t i = 0; i < json_array_size(lines) && status == ST_OK; i++)
        status = print_decoded(tokenizer, json_array_get(lines, i), arena, err);
    tokenizer_destroy(tokenizer);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        fputs("usage: tokenize SOURCE [ROUNDS | traits | tokens | decode] < requests\n", stderr);
        return 2;
    }

    struct error err;
    struct arena arena = {0};
    json_t *lines = json_array();
    const char *mode = argc == 3 ? argv[2] : "0";
    enum status status;
    if (strcmp(mode, "traits") == 0)
        status = print_traits(argv[1], &err);
    else if (strcmp(mode, "tokens") == 0)
        status = print_tokens(argv[1], &err);
    else if (strcmp(mode, "decode") == 0)
        status = decode_all(argv[1], lines, &arena, &err);
    else
        status = run(argv[1], strtol(mode, NULL, 10), lines, &arena, &err);
    if (status != ST_OK)
        fprintf(stderr, "tokenize: %s\n", err.text);

    json_decref(lines);
    arena_fini(&arena);
    return status == ST_OK ? 0 : 1;
}
