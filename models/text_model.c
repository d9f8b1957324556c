/* text_model.c: turns texts into tasks, and their results into an answer. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "models/model_ops.h"
#include "models/parameters.h"
#include "models/precision.h"
#include "models/text_draft.h"
#include "models/text_feeds.h"

/* Each slice of tokenizing takes this long, or as long as its last text does. */
#define SLICE_NS 2000000

/* Tokenizing and binding this much takes about as long as a trip to another thread and back. */
#define QUICK_TEXT_COUNT 4
#define QUICK_TEXT_BYTES 512

static const struct port text_inputs[] = {
    {"text", DT_BYTES, {1, {-1}}, .optional = false},
    {"text_pair", DT_BYTES, {1, {-1}}, .optional = true},
};

struct text_model {
    struct model model;
    struct text_draft parts;
    struct port output;
    const struct feed *feeds; /* for each of the program's inputs */
};

/* One request while it is being bound. */
struct text_order {
    const struct text_model *self;
    struct selection selection;
    size_t count, bound_count;
    bool truncates;
    int side;
    int64_t max_pair_tokens; /* 0 is no limit */
    struct text prompt;
    int64_t prompt_tokens;
    struct encode_memo query; /* a reranker pairs one text with many */
};

static int64_t usual_width(const struct text_info *info)
{
    bool is_cut = info->kind == TEXT_EMBEDDER && info->kept_width > 0;
    return is_cut ? MIN(info->kept_width, info->width) : info->width;
}

/* Reading the request */

static enum status count_texts(struct text_order *order, struct error *err)
{
    const struct request *request = order->selection.request;
    const struct tensor *inputs = order->selection.inputs;

    for (size_t i = 0; i < COUNT_OF(text_inputs); i++) {
        /* Triton's clients send a batch of texts as [N,1]. */
        const struct shape *shape = &inputs[i].shape;
        bool is_list = shape->rank == 1 || (shape->rank == 2 && shape->dims[1] == 1);
        if (tensor_is_present(&inputs[i]) && (inputs[i].dtype != DT_BYTES || !is_list))
            return fail(err, ST_INVALID, "input '%s' is %s %s, but the model takes BYTES [-1]",
                        text_inputs[i].name, dtype_name(inputs[i].dtype), shape_text(shape).text);
    }

    order->count = request->id_lists ? request->id_list_count : (size_t)inputs[0].shape.dims[0];
    if (order->count == 0)
        return fail(err, ST_INVALID, "the request has no texts");
    if (tensor_is_present(&inputs[1]) && (size_t)inputs[1].shape.dims[0] != order->count)
        return fail(err, ST_INVALID, "text is %s and text_pair is %s; they must be as many",
                    shape_text(&inputs[0].shape).text, shape_text(&inputs[1].shape).text);
    return ST_OK;
}

static enum status read_prompt(struct text_order *order, struct error *err)
{
    const struct text_info *info = order->self->model.text;
    const char *name = NULL, *input_type = NULL;
    TRY(parameter_string(order->selection.request, "prompt_name", &name, err));
    TRY(parameter_string(order->selection.request, "input_type", &input_type, err));

    const struct prompt *prompt = NULL;
    if (input_type && text_prompt_for(info, input_type, &prompt, err) != ST_OK) {
        error_prefix(err, "input_type");
        return ST_INVALID;
    }

    if (name || !prompt)
        prompt = name ? text_find_prompt(info, name) : info->default_prompt;
    if (prompt)
        order->prompt = prompt->text;
    if (prompt || !name)
        return ST_OK;

    error_set(err, "model '%s' has no prompt '%.100s'; it has%s", order->self->model.name, name,
              info->prompt_count ? "" : " none");
    for (size_t i = 0; i < info->prompt_count; i++)
        error_append(err, "%s '%s'", i > 0 ? "," : "", info->prompts[i].name);
    return ST_INVALID;
}

/* A request that says `normalize` or `dimensions` has the vector cut and then normalized, as OpenAI
 * and TEI do. Otherwise the model's own truncate_dim cuts what its Normalize module has made, as
 * sentence-transformers does. */
static enum status read_vector_options(const struct request *request, const struct text_info *info,
                                       struct binding *binding, struct error *err)
{
    bool is_asked_to_normalize = false, normalizes = info->normalizes;
    int64_t dimensions = INT64_MIN;
    TRY(parameter_bool(request, "normalize", &is_asked_to_normalize, err));
    TRY(parameter_bool(request, "normalize", &normalizes, err));
    TRY(parameter_int(request, "dimensions", &dimensions, err));

    bool is_given = dimensions != INT64_MIN;
    if (is_given && (dimensions < 1 || dimensions > info->width))
        return fail(err, ST_INVALID, "'dimensions' is %" PRId64 ", but must be 1 to %" PRId64,
                    dimensions, info->width);

    binding->kept_dimensions = is_given ? dimensions : usual_width(info);
    if (normalizes)
        binding->normalized_dimensions =
            is_given || is_asked_to_normalize ? binding->kept_dimensions : info->width;
    return ST_OK;
}

static enum status read_options(struct text_order *order, struct binding *binding,
                                struct error *err)
{
    static const struct choice sides[] = {{"right", TRUNCATE_RIGHT}, {"left", TRUNCATE_LEFT}, {0}};
    const struct request *request = order->selection.request;
    const struct text_info *info = order->self->model.text;

    order->truncates = true;
    order->side = (int)tokenizer_traits(info->tokenizer)->truncation_side;
    TRY(parameter_bool(request, "truncate", &order->truncates, err));
    TRY(parameter_choice(request, "truncation_direction", sides, &order->side, err));
    TRY(parameter_int(request, "max_pair_tokens", &order->max_pair_tokens, err));
    if (order->max_pair_tokens < 0)
        return fail(err, ST_INVALID, "'max_pair_tokens' is %" PRId64 ", and cannot be negative",
                    order->max_pair_tokens);

    binding->kept_dimensions = info->width;
    if (info->kind == TEXT_EMBEDDER)
        TRY(read_vector_options(request, info, binding, err));
    return read_prompt(order, err);
}

/* Tokens */

static struct encode_request encode_request_for(const struct text_order *order, struct text first)
{
    const struct text_info *info = order->self->model.text;
    return (struct encode_request){
        .first = first,
        .add_special_tokens = true,
        .lowercase = info->lowercases,
        .max_tokens = info->max_tokens,
        .max_second_tokens = (size_t)order->max_pair_tokens,
        .side = (enum truncation_side)order->side,
    };
}

/* As sentence-transformers does: it encodes the prompt alone, and drops a special last token. */
static enum status count_prompt_tokens(struct text_order *order, struct arena *scratch,
                                       struct error *err)
{
    if (order->prompt.length == 0)
        return ST_OK;

    const struct tokenizer *tokenizer = order->self->model.text->tokenizer;
    struct encoding tokens;
    struct encode_request request = encode_request_for(order, order->prompt);
    TRY(tokenizer_encode(tokenizer, &request, scratch, &tokens, err));

    bool ends_special =
        tokens.count > 0 && tokenizer_is_special(tokenizer, tokens.ids[tokens.count - 1]);
    order->prompt_tokens = (int64_t)tokens.count - ends_special;
    return ST_OK;
}

/* An empty text may come with no bytes, which the tokenizer would take for no text. */
static struct text text_at(const struct tensor *texts, size_t index)
{
    struct text text = ((const struct text *)texts->data)[index];
    return text.bytes ? text : (struct text){"", 0};
}

static enum status tokenize(struct text_order *order, size_t index, struct arena *scratch,
                            struct encoding *tokens, struct error *err)
{
    const struct tensor *inputs = order->selection.inputs;
    struct encode_request request = encode_request_for(order, text_at(&inputs[0], index));
    if (tensor_is_present(&inputs[1]))
        request.second = text_at(&inputs[1], index);

    if (order->prompt.length == 0 && request.second.bytes)
        request.memo = &order->query;
    if (order->prompt.length > 0) {
        char *joined = arena_alloc(scratch, order->prompt.length + request.first.length);
        if (!joined)
            return arena_fail(scratch, err);
        memcpy(joined, order->prompt.bytes, order->prompt.length);
        memcpy(joined + order->prompt.length, request.first.bytes, request.first.length);
        request.first = (struct text){joined, order->prompt.length + request.first.length};
    }
    return tokenizer_encode(order->self->model.text->tokenizer, &request, scratch, tokens, err);
}

/* How many of the special tokens that the tokenizer puts around a text stand at the list's start
 * (`step` 1) or end (-1). `framed` is some text with those tokens. */
static size_t count_frame(const struct id_list *list, const struct encoding *framed, int step)
{
    size_t count = 0;
    for (; count < MIN(list->count, framed->count); count++) {
        size_t at = step > 0 ? count : framed->count - 1 - count;
        if (!framed->special[at] ||
            framed->ids[at] != list->ids[step > 0 ? count : list->count - 1 - count])
            break;
    }
    return count;
}

/* The client's ids get no prompt and no special tokens, but a cut spares those that they have. */
static enum status take_ids(struct text_order *order, size_t index, struct arena *scratch,
                            struct encoding *tokens, struct error *err)
{
    const struct text_info *info = order->self->model.text;
    const struct id_list *list = &order->selection.request->id_lists[index];
    size_t vocabulary = tokenizer_vocabulary_size(info->tokenizer);

    struct encoding framed;
    struct encode_request request = encode_request_for(order, (struct text){"a", 1});
    TRY(tokenizer_encode(info->tokenizer, &request, scratch, &framed, err));

    size_t count = MIN(list->count, info->max_tokens);
    size_t cut_at = order->side == TRUNCATE_LEFT ? count_frame(list, &framed, 1)
                                                 : count - count_frame(list, &framed, -1);
    *tokens = (struct encoding){.count = count, .truncated = count < list->count};
    tokens->ids = ARENA_NEW(scratch, int32_t, count);
    tokens->type_ids = ARENA_NEW(scratch, int32_t, count);
    if (!tokens->ids || !tokens->type_ids)
        return arena_fail(scratch, err);

    for (size_t i = 0; i < count; i++) {
        int64_t id = list->ids[i < cut_at ? i : i + list->count - count];
        if ((uint64_t)id >= vocabulary)
            return fail(err, ST_INVALID, "token id %" PRId64 " is outside the vocabulary of %zu",
                        id, vocabulary);
        tokens->ids[i] = (int32_t)id;
    }
    return ST_OK;
}

/* Tasks */

static enum status bind_text(struct text_order *order, size_t index, struct arena *scratch,
                             struct binding *binding, struct error *err)
{
    const struct text_model *self = order->self;
    struct encoding tokens = {0};
    TRY((order->selection.request->id_lists ? take_ids : tokenize)(order, index, scratch, &tokens,
                                                                   err));

    if (tokens.count == 0)
        return fail(err, ST_INVALID, "it has no tokens");
    if (tokens.truncated && !order->truncates)
        return fail(
            err, ST_INVALID, "it is longer than the model's %zu tokens%s, and 'truncate' is false",
            self->model.text->max_tokens, order->max_pair_tokens > 0 ? " or its own limit" : "");
    binding->token_count += tokens.count;
    binding->truncated_count += tokens.truncated;

    struct task *task = &binding->tasks[index];
    struct fed_text text = {&tokens, order->prompt_tokens, self->parts.first_position,
                            tokenizer_traits(self->model.text->tokenizer)->gives_token_types};
    TRY(feeds_make_inputs(self->feeds, self->parts.program->contract, &text, order->selection.arena,
                          &task->inputs, err));
    return program_bind(self->parts.program, self->model.config.limits, order->selection.arena,
                        task, err);
}

/* Each task writes its own row of the one output. */
static enum status make_tasks(const struct text_order *order, struct binding *binding,
                              struct error *err)
{
    struct arena *arena = order->selection.arena;
    int64_t width = order->self->model.text->width;
    size_t limit_bytes = order->self->model.config.limits.output_bytes;

    struct tensor *output = &binding->outputs[0].tensor;
    *output = tensor_dense(NULL, DT_F32, &(struct shape){2, {(int64_t)order->count, width}});
    if (output->size_bytes > limit_bytes)
        return fail(err, ST_TOO_LARGE,
                    "%zu texts give %zu bytes of output; the limit is %zu (--max-output-bytes)",
                    order->count, output->size_bytes, limit_bytes);

    float *rows = output->data = arena_alloc(arena, output->size_bytes);
    struct tensor *views = ARENA_NEW(arena, struct tensor, order->count);
    binding->tasks = ARENA_NEW(arena, struct task, order->count);
    if (!rows || !views || !binding->tasks)
        return arena_fail(arena, err);

    binding->task_count = order->count;
    for (size_t i = 0; i < order->count; i++) {
        views[i] = tensor_dense(rows + i * (size_t)width, DT_F32, &(struct shape){2, {1, width}});
        binding->tasks[i].outputs = &views[i];
    }
    return ST_OK;
}

enum status model_bind_more(struct binding *binding, struct error *err)
{
    struct text_order *order = binding->unbound;
    uint64_t end_ns = clock_now_ns() + SLICE_NS;
    do {
        struct arena scratch = arena_child(order->selection.arena);
        enum status status = bind_text(order, order->bound_count, &scratch, binding, err);
        arena_fini(&scratch);
        if (status != ST_OK) {
            error_prefix(err, "input %zu", order->bound_count);
            return status;
        }
    } while (++order->bound_count < order->count && clock_now_ns() < end_ns);

    if (order->bound_count == order->count)
        binding->unbound = NULL;
    return ST_OK;
}

static bool is_quick(const struct text_order *order)
{
    if (order->count > QUICK_TEXT_COUNT || order->selection.request->id_lists)
        return false;

    size_t size_bytes = order->count * order->prompt.length;
    for (size_t input = 0; input < COUNT_OF(text_inputs); input++) {
        const struct tensor *texts = &order->selection.inputs[input];
        for (size_t i = 0; i < order->count && tensor_is_present(texts); i++)
            size_bytes += text_at(texts, i).length;
    }
    return size_bytes <= QUICK_TEXT_BYTES;
}

static enum status text_bind(struct model *model, const struct selection *selection,
                             struct binding *binding, struct error *err)
{
    struct text_order *order = ARENA_NEW(selection->arena, struct text_order, 1);
    if (!order)
        return arena_fail(selection->arena, err);
    order->self = (struct text_model *)model;
    order->selection = *selection;
    order->query.arena = selection->arena;

    TRY(count_texts(order, err));
    TRY(read_options(order, binding, err));
    if (!selection->may_block && !is_quick(order))
        return fail(err, ST_WOULD_BLOCK, "%s: the texts must be tokenized first", model->name);
    TRY(make_tasks(order, binding, err));

    struct arena scratch = arena_child(selection->arena);
    enum status status = count_prompt_tokens(order, &scratch, err);
    arena_fini(&scratch);
    TRY(status);

    binding->unbound = order;
    do
        TRY(model_bind_more(binding, err));
    while (binding->unbound && !selection->may_block);
    return ST_OK;
}

/* Results */

static enum status text_finish(const struct model *model, struct binding *binding,
                               struct error *err)
{
    struct tensor *output = &binding->outputs[0].tensor;
    int64_t count = output->shape.dims[0];
    int64_t kept = binding->kept_dimensions;

    for (int64_t i = 0; i < count; i++) {
        const float *from = (const float *)output->data + i * output->shape.dims[1];
        float *to = (float *)output->data + i * kept;

        double squares = 0;
        for (int64_t at = 0; at < MAX(kept, binding->normalized_dimensions); at++)
            squares += (double)from[at] * from[at];
        if (!isfinite(squares))
            return fail(err, ST_INTERNAL, "input %" PRId64 ": the model's result is not finite%s",
                        i, model->config.precision == PRECISION_F16 ? ": " F16_ADVICE : "");

        double norm = binding->normalized_dimensions > 0 ? fmax(sqrt(squares), SHORTEST_LENGTH) : 1;
        for (int64_t at = 0; at < kept; at++)
            to[at] = (float)(from[at] / norm);
    }

    *output = tensor_dense(output->data, DT_F32, &(struct shape){2, {count, kept}});
    return ST_OK;
}

/* The model */

void text_draft_fini(struct text_draft *draft)
{
    program_release(draft->program);
    tokenizer_destroy(draft->info.tokenizer);
    arena_fini(&draft->arena);
}

static struct program *text_program(struct model *model)
{
    return program_retain(((struct text_model *)model)->parts.program);
}

static void text_destroy(struct model *model)
{
    text_draft_fini(&((struct text_model *)model)->parts);
    free(model);
}

static const struct model_ops text_ops = {
    .bind = text_bind,
    .finish = text_finish,
    .program = text_program,
    .destroy = text_destroy,
};

enum status model_from_text_draft(const char *name, struct text_draft *draft,
                                  const struct model_config *config, struct model **out,
                                  struct error *err)
{
    const struct feed *feeds;
    TRY(feeds_find(draft->program->contract, &draft->arena, &feeds, err));

    name = arena_strdup(&draft->arena, name);
    struct text_model *self = name ? malloc(sizeof *self) : NULL;
    if (!self)
        return fail_no_memory(err);

    const char *output = draft->info.kind == TEXT_EMBEDDER ? "embedding" : "logits";
    self->output =
        (struct port){output, DT_F32, {2, {-1, usual_width(&draft->info)}}, .optional = false};
    self->parts = *draft;
    self->feeds = feeds;
    self->model = (struct model){
        .ops = &text_ops,
        .config = *config,
        .name = name,
        .platform = "tensord_text",
        .inputs = text_inputs,
        .input_count = COUNT_OF(text_inputs),
        .outputs = &self->output,
        .output_count = 1,
        .text = &self->parts.info,
    };

    *out = &self->model;
    return ST_OK;
}
