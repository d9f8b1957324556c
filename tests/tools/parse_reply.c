/* parse_reply.c: runs the reply parser for the tests, with a tokenizer's folder and no model.
 *
 * Each line of input is a request as reply_rig.h reads it, with a `template`, and with `replies`:
 * each a list of ids to feed, or a seed for a random walk through the masks. Each line of output
 * has an `error`, or else what became of each reply. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "base/buffer.h"
#include "formats/json/writer.h"
#include "tests/unit/models/generation/reply_rig.h"
#include "text/grammar/mask.h"

#define MAX_WALK_TOKENS 3000
#define MAX_JSON_DEPTH 512

static void write_choice(struct json_writer *json, const struct generated_choice *choice)
{
    static const char *const kinds[] = {"content", "reasoning", "call"};
    static const char *const finishes[] = {"forbidden", "end", "stop", "length", "calls"};
    json_write_string(json, "finish", finishes[choice->finish]);
    json_write_text(json, "stop", choice->stop_string);
    json_begin_array(json, "segments");
    for (size_t i = 0; i < choice->segment_count; i++) {
        const struct reply_segment *segment = &choice->segments[i];
        json_begin_object(json, NULL);
        json_write_string(json, "kind", kinds[segment->kind]);
        json_write_base64(json, "bytes", segment->text.bytes, segment->text.length);
        json_write_string(json, "name", segment->tool_name);
        json_write_string(json, "id", segment->call_id);
        json_end_object(json);
    }
    json_end_array(json);
}

static enum status play(const struct reply_rig *rig, struct reply_rules *rules,
                        const struct json_tree *reply, struct json_writer *json, struct error *err)
{
    struct generated_choice choice = {0};
    struct reply_parser *parser;
    TRY(reply_parser_create(rules, &choice, &parser, err));

    bool is_walk = reply->kind != JSON_KIND_ARRAY;
    uint64_t seed = is_walk ? strtoull(reply->text.bytes, NULL, 10) : 0;
    clock_t mask_ticks = 0;
    json_begin_object(json, NULL);
    json_begin_array(json, "ids");
    for (size_t i = 0; choice.finish == FINISH_NOT_YET; i++) {
        if (i == (is_walk ? MAX_WALK_TOKENS : reply->count)) {
            TRY(reply_parser_finish(parser, FINISH_LENGTH, err));
            break;
        }

        const uint64_t *mask;
        mask_ticks -= clock();
        TRY(reply_parser_mask(parser, &mask, err));
        mask_ticks += clock();

        int32_t id = is_walk ? reply_rig_pick(rig, mask, &seed)
                             : (int32_t)strtol(reply->children[i].text.bytes, NULL, 10);
        if (id < 0 || (mask && !mask_has(mask, id)))
            break;
        json_write_signed(json, NULL, id);
        TRY(reply_rig_feed(rig, parser, id, err));
    }
    json_end_array(json);

    write_choice(json, &choice);
    json_write_unsigned(json, "reasoning_tokens", reply_parser_reasoning_tokens(parser));
    json_write_signed(json, "mask_cpu_us", mask_ticks * 1000000 / CLOCKS_PER_SEC);
    json_end_object(json);
    return ST_OK;
}

struct player {
    struct tokenizer *tokenizer;
    struct reply_rig rig;
};

/* The rig and its caches stay for as long as the template is the same. */
static enum status use_template(struct player *player, struct text template, struct error *err)
{
    const struct chat_template *last = player->rig.parts.chat_template;
    if (last && texts_equal(chat_template_source(last, false), template))
        return ST_OK;
    reply_rig_close(&player->rig);
    return reply_rig_open(&player->rig, player->tokenizer, template, err);
}

static enum status answer(struct player *player, const char *line, struct arena *arena,
                          struct json_writer *json, struct error *err)
{
    struct json_reader reader = json_reader_make(line, strlen(line), MAX_JSON_DEPTH, arena, err);
    struct json_tree tree;
    struct rig_request asked;
    struct reply_rules *rules;
    TRY(json_read_tree(&reader, &tree));
    TRY(use_template(player, json_tree_member(&tree, "template")->text, err));
    TRY(rig_request_read(&asked, &tree, arena, err));
    TRY(reply_rules_create(player->rig.syntax, &asked.request, asked.prompt, arena, &rules, err));

    const struct json_tree *replies = json_tree_member(&tree, "replies");
    enum status status = ST_OK;
    json_begin_array(json, NULL);
    for (size_t i = 0; i < replies->count && status == ST_OK; i++)
        status = play(&player->rig, rules, &replies->children[i], json, err);
    json_end_array(json);
    reply_rules_fini(rules);
    return status;
}

static void print_answer(struct player *player, const char *line)
{
    struct error err;
    struct arena arena = {0};
    struct buffer buffer = {.arena = &arena};
    enum status status =
        answer(player, line, &arena, &(struct json_writer){.buffer = &buffer}, &err);
    if (status != ST_OK) {
        buffer = (struct buffer){.arena = &arena};
        struct json_writer json = {.buffer = &buffer};
        json_begin_object(&json, NULL);
        json_write_signed(&json, "status", status_http(status));
        json_write_string(&json, "error", err.text);
        json_end_object(&json);
    }

    for (const struct buffer_piece *piece = buffer.first; piece; piece = piece->next)
        fwrite(piece->bytes, 1, piece->size_bytes, stdout);
    putchar('\n');
    fflush(stdout);
    arena_fini(&arena);
}

int main(int argc, char **argv)
{
    struct error err = {"usage: parse-reply TOKENIZER_FOLDER <REQUESTS"};
    struct player player = {0};
    if (argc != 2 || tokenizer_load(argv[1], &player.tokenizer, &err) != ST_OK) {
        fprintf(stderr, "%s\n", err.text);
        return 1;
    }

    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;)
        print_answer(&player, line);

    free(line);
    reply_rig_close(&player.rig);
    tokenizer_destroy(player.tokenizer);
    return 0;
}
