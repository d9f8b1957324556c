/* model.c: puts a generator together, and sizes its context and its cache. */
#include <inttypes.h>

#include "base/cgroup.h"
#include "base/log.h"
#include "base/macros.h"
#include "models/generation/generator.h"
#include "models/generation/ports.h"
#include "models/model_ops.h"

/* Unless --kv-cache-bytes says otherwise. */
#define MEMORY_PARTS 4
#define IDLE_CACHE_BYTES (256 * MIB)

/* Eight million tokens. It bounds the bookkeeping of a tiny model. */
#define MOST_PAGES ((size_t)1 << 18)

static const struct stage stages[] = {
    {generation_read_request, .name = "prepare prompt"},
    {generation_tokenize, .name = "tokenize"},
    {.run = generation_begin},
    {.run = generation_advance, .is_graph = true},
    {.run = generation_end},
    {0},
};

void decoder_parts_fini(struct decoder_parts *parts)
{
    program_release(parts->program);
    program_release(parts->encoder.program);
    chat_template_destroy(parts->chat_template);
    detokenizer_destroy(parts->detokenizer);
    tokenizer_destroy(parts->tokenizer);
    arena_fini(&parts->arena);
}

static struct generator_model *generator_of(struct model *model)
{
    return CONTAINER_OF(model, struct generator_model, model);
}

static struct program *generator_program(struct model *model)
{
    return program_retain(generator_of(model)->parts.program);
}

static void generator_destroy(struct model *model)
{
    struct generator_model *self = generator_of(model);
    reply_syntax_destroy(self->syntax);
    kv_cache_destroy(self->cache);
    decoder_parts_fini(&self->parts);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

static const struct model_ops generator_ops = {
    .program = generator_program,
    .destroy = generator_destroy,
};

struct generator_stats generator_stats(struct model *model)
{
    struct generator_model *self = generator_of(model);
    pthread_mutex_lock(&self->lock);
    struct generator_stats stats = self->stats;
    pthread_mutex_unlock(&self->lock);

    struct kv_cache_usage usage = kv_cache_usage(self->cache);
    stats.preemptions = usage.preemptions;
    stats.running_sequences = usage.running_tables;
    stats.waiting_sequences = usage.waiting_tables;
    stats.cache_used_bytes = usage.used_bytes;
    stats.cache_idle_bytes = usage.idle_bytes;
    stats.cache_limit_bytes = usage.limit_bytes;
    stats.cache_limit_pages = kv_cache_page_count(self->cache);
    return stats;
}

static enum status lay_out_cache(const struct generator_model *self, struct kv_cache_layout *out,
                                 struct error *err)
{
    const struct terminal *state = &self->parts.program->contract->inputs[DECODER_CACHE];
    *out = (struct kv_cache_layout){.dtype = state->dtype, .shape.rank = state->shape.rank};
    size_t page_bytes = dtype_size(state->dtype);
    for (int axis = 1; axis < state->shape.rank; axis++) {
        out->shape.dims[axis] = state->shape.at[axis]->low;
        page_bytes *= (size_t)out->shape.dims[axis];
    }

    size_t size_bytes = self->model.config.kv_cache_bytes;
    if (size_bytes == 0) {
        size_bytes = usable_memory_bytes() / MEMORY_PARTS;
        out->idle_pages = DIV_CEIL(IDLE_CACHE_BYTES, page_bytes);
    }
    if (size_bytes < page_bytes)
        return fail(err, ST_TOO_LARGE,
                    "%d tokens take %zu bytes of key/value cache, and the limit is %zu "
                    "(--kv-cache-bytes)",
                    PAGE_TOKENS, page_bytes, size_bytes);

    out->shape.dims[0] = (int64_t)MIN(size_bytes / page_bytes, MOST_PAGES);
    return shape_check(&out->shape, err);
}

/* Lowers a limit on the tokens of a `part` to what the options allow, and returns the one that did
 * so, or NULL. */
static const char *limit_tokens(const struct generator_model *self, const char *part,
                                int64_t *tokens, int64_t pages)
{
    int64_t asked = (int64_t)self->model.config.max_context_tokens;
    bool is_asked = asked > 0 && asked <= pages * PAGE_TOKENS;
    int64_t most = is_asked ? asked : pages * PAGE_TOKENS;
    if (most >= *tokens)
        return NULL;

    const char *option = is_asked ? "--max-context-tokens" : "--kv-cache-bytes";
    log_info("model '%s' has a %s of %" PRId64 " tokens, of its own %" PRId64 " (%s)",
             self->model.name, part, most, *tokens, option);
    *tokens = most;
    return option;
}

/* A source and its reply have to fit together. If a text has to be cut short, so has the reply. */
static enum status divide_pages(struct generator_model *self, int64_t pages, struct error *err)
{
    struct generator_info *info = &self->info;
    bool is_text = !self->parts.encoder.takes_features;
    int64_t spare = MAX(pages - DIV_CEIL(info->context_tokens, PAGE_TOKENS), pages / 2);
    if (is_text && spare > 0)
        self->prompt_option = limit_tokens(self, "source", &info->source_tokens, spare);

    int64_t source_pages = DIV_CEIL(info->source_tokens, PAGE_TOKENS);
    if (source_pages >= pages)
        return fail(err, ST_TOO_LARGE,
                    "it needs a key/value cache of %" PRId64 " pages or more, and the limit allows "
                    "%" PRId64 " (--kv-cache-bytes)",
                    is_text ? 2 : source_pages + 1, pages);

    (void)limit_tokens(self, "context", &info->context_tokens, pages - source_pages);
    return ST_OK;
}

static enum status equip(struct generator_model *self, struct error *err)
{
    struct kv_cache_layout layout;
    TRY(lay_out_cache(self, &layout, err));
    int64_t pages = layout.shape.dims[0];
    if (self->parts.encoder.program)
        TRY(divide_pages(self, pages, err));
    else
        self->prompt_option = limit_tokens(self, "context", &self->info.context_tokens, pages);

    TRY(kv_cache_create(&layout, &self->cache, err));
    return reply_syntax_create(&self->parts, self->vocabulary, &self->syntax, err);
}

enum status model_from_decoder(const char *name, struct decoder_parts *parts,
                               const struct model_config *config, struct model **out,
                               struct error *err)
{
    name = arena_strdup(&parts->arena, name);
    struct generator_model *self = name ? calloc(1, sizeof *self) : NULL;
    if (!self)
        return fail_no_memory(err);

    pthread_mutex_init(&self->lock, NULL);
    self->parts = *parts;
    self->vocabulary = (size_t)dims_from_end(&parts->program->contract->outputs->shape, -1)->low;
    self->info = (struct generator_info){
        .tokenizer = parts->tokenizer,
        .detokenizer = parts->detokenizer,
        .context_tokens = parts->context_tokens,
        .has_chat_template = parts->chat_template != NULL,
        .source_tokens = parts->encoder.positions,
        .presets = parts->encoder.presets,
        .preset_count = parts->encoder.preset_count,
    };
    self->model = (struct model){
        .ops = &generator_ops,
        .stages = stages,
        .config = *config,
        .name = name,
        .platform = "tensord_generator",
        .task = parts->encoder.program ? parts->encoder.task : TASK_TEXT_GENERATION,
        .inputs = generator_inputs,
        .input_count = GENERATOR_INPUT_COUNT,
        .outputs = &generator_output,
        .output_count = 1,
        .generator = &self->info,
        .is_decoupled = true,
    };

    enum status status = equip(self, err);
    if (status != ST_OK) {
        self->parts = (struct decoder_parts){0}; /* they stay the caller's */
        generator_destroy(&self->model);
        return status;
    }
    *out = &self->model;
    return ST_OK;
}
