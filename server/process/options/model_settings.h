/* model_settings.h: what may be set for one model, in the config file or through the admin API.
 *
 * A key other than `source` is the name of one of the daemon's options, and overrides it. A value
 * stays the text that was given, and is checked as that option's would be. */
#pragma once

#include "base/arena.h"
#include "base/text.h"
#include "kernels/ops.h"

enum {
    MODEL_KEY_SOURCE,
    MODEL_KEY_DEVICE, /* commas separate its values */
    MODEL_KEY_COUNT = 16,
};

extern const char *const model_keys[MODEL_KEY_COUNT];

/* A zeroed one sets nothing. */
struct model_settings {
    const char *values[MODEL_KEY_COUNT];
};

/* The daemon's options that the other keys override. */
struct model_options {
    struct model_limits {
        size_t context_tokens, kv_cache_bytes, draft_tokens;
        size_t request_texts, image_pixels, audio_seconds, output_bytes, item_flops, loop_trips;
        size_t batch_tokens, queue_requests, queue_ms;
    } limits;
    enum precision precision;
    bool loads_on_demand;
};

struct model_section {
    const char *name;
    struct model_settings settings;
};

/* All that the options say about models. */
struct model_list {
    struct model_options defaults;
    struct string_list sources; /* each is [NAME=]SOURCE */
    struct model_section *sections;
    size_t section_count;
};

/* Takes any case, and underscores for dashes. */
MUST_CHECK enum status model_key_find(const char *name, size_t *key, struct error *err);

/* Checks the value and copies it. A device is added to those before it. */
MUST_CHECK enum status model_settings_set(struct model_settings *settings, size_t key,
                                          const char *value, struct arena *arena,
                                          struct error *err);

/* False if memory is short. */
MUST_CHECK bool model_settings_copy(struct model_settings *copy, const struct model_settings *from,
                                    struct arena *arena);

/* Equal for settings that have the same texts. */
uint64_t model_settings_hash(const struct model_settings *settings);

/* Overrides `options` by what the settings have. */
MUST_CHECK enum status model_settings_apply(const struct model_settings *settings,
                                            struct model_options *options, struct error *err);

bool model_options_equal(const struct model_options *a, const struct model_options *b);
