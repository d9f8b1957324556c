/* options.c: all that the daemon is told at its start. */
#include "server/process/options/options.h"
#include "base/keys.h"
#include "base/macros.h"
#include "server/api/access.h"
#include "tests/fuzz/target.h"

#define MAX_WORDS 32

/* Takes the parts before the next empty one, and returns how many it has kept. */
static size_t take_words(struct text *input, struct arena *arena, char **words)
{
    size_t count = 0;
    for (struct text word; (word = take_part(input)).length > 0 && count < MAX_WORDS;)
        REQUIRE((words[count++] = arena_strndup(arena, word.bytes, word.length)));
    return count;
}

static void check_options(const struct options *options)
{
    const struct string_list *lists[] = {
        &options->listeners,      &options->admin_listeners, &options->implied_listeners,
        &options->models.sources, &options->repositories,    &options->chosen_models,
        &options->op_plugins,     &options->devices,         &options->allowed_origins,
        &options->allowed_hosts,  &options->default_models,
    };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (size_t j = 0; j < lists[i]->count; j++)
            touch_string(lists[i]->items[j]);
    for (size_t i = 0; i < options->models.section_count; i++) {
        const struct model_section *section = &options->models.sections[i];
        struct model_options overridden = options->models.defaults;
        struct error err;
        touch_string(section->name);
        REQUIRE(model_settings_apply(&section->settings, &overridden, &err) == ST_OK);
    }
    if (options->wants_help || options->wants_manual || options->wants_version ||
        options->wants_completion)
        return;

    /* One of each kind that the daemon uses with no check of its own. */
    REQUIRE(options->net.max_body_bytes > 0 && options->net.max_body_bytes < SIZE_MAX / 2);
    REQUIRE(options->poll_ms > 0 && options->models.defaults.limits.batch_tokens <= INT32_MAX);
    REQUIRE(options->control_mode <= CONTROL_POLL && options->log_level <= LOG_LEVEL_DEBUG);
}

/* Each word is also tried as a caller's Host, as its Origin, and as the host of both. */
static void check_callers(const struct options *options, char *const *words, struct arena *arena)
{
    struct access_policy access = {.origins = options->allowed_origins,
                                   .hosts = options->allowed_hosts};
    for (; *words; words++) {
        const char *word = *words;
        char *heads[3];
        for (size_t i = 0; i < COUNT_OF(heads); i++) {
            heads[i] = ARENA_NEW(arena, char, 2 * strlen(word) + sizeof "Host  Origin http:// ");
            REQUIRE(heads[i]);
        }
        stpcpy(stpcpy(heads[0], "Host") + 1, word);
        stpcpy(stpcpy(heads[1], "Origin") + 1, word);
        char *origin = stpcpy(stpcpy(heads[2], "Host") + 1, word) + 1;
        stpcpy(stpcpy(stpcpy(origin, "Origin") + 1, "http://"), word);

        for (size_t i = 0; i < COUNT_OF(heads); i++) {
            struct error err = {""};
            struct caller caller = {heads[i], .is_on_loopback_listener = true};
            is_accepted(access_check(&access, ACCESS_CLIENT, caller, &err), &err);
        }
    }
}

static void read_keys(const char *path)
{
    struct error err = {""};
    struct key_ring ring = {0};
    if (is_accepted(key_ring_read(&ring, path, &err), &err))
        REQUIRE(key_ring_holds(&ring, ring.keys[ring.count - 1].bytes));
    key_ring_fini(&ring);
}

/* With a NUL after each: a config file, the flags, an empty part, and the variables. The file is
 * also read as one of keys. */
bool fuzz_options(struct text input)
{
    struct path file = scratch_write("tensord.conf", take_part(&input));
    read_keys(file.text);

    struct arena arena = {0};
    char *arguments[MAX_WORDS + 3] = {0}, *environment[MAX_WORDS + 1] = {0};
    size_t count = take_words(&input, &arena, arguments);
    take_words(&input, &arena, environment);

    /* The last one counts, so the input cannot have any other file read. */
    arguments[count++] = (char[]){"--config"};
    arguments[count] = file.text;

    struct error err = {""};
    struct options options;
    bool is_valid = is_accepted(options_parse(&options, arguments, environment, &err), &err);
    if (is_valid) {
        check_options(&options);
        check_callers(&options, arguments, &arena);
    }

    options_fini(&options);
    arena_fini(&arena);
    return is_valid;
}
