/* masks.c: fill-mask, which gives the likeliest tokens for each mask in a text.
 *
 * The head of the model is as wide as the vocabulary, so it runs only on the masks' rows. */
#include "base/utf8.h"
#include "models/token_tasks/forms.h"
#include "models/token_tasks/shortlist.h"
#include "models/token_tasks/token_task.h"
#include "text/tokenizer/decode.h"

#define USUAL_TOP_COUNT 5

/* Only a target's first token counts, and no token is nearly so long. */
#define READ_TARGET_BYTES KIB

enum {
    PORT_TEXT,
    PORT_TARGETS,
};

struct mask_filling {
    struct token_task task;
    size_t top_count;
    bool *is_target; /* by id; NULL if all tokens are */

    /* The mask that is being filled, in the text `next`. That text's parts are its masks. */
    size_t position;
    struct shortlist choices;
    size_t next_choice;
};

/* The request */

static enum status add_target(struct mask_filling *self, struct text target, struct error *err)
{
    const struct tokenizer *tokenizer = self->task.info->tokenizer;
    int32_t id = target.length > 0 ? tokenizer_find_token(tokenizer, target) : -1;
    if (id < 0) {
        struct encode_request request = {.first = target, .max_tokens = 1};
        if (target.length > READ_TARGET_BYTES)
            request.first.length = utf8_valid_length(target.bytes, READ_TARGET_BYTES);

        struct encoding tokens;
        TRY(tokenizer_encode(tokenizer, &request, &self->task.scratch, &tokens, err));
        if (tokens.count == 0)
            return fail(err, ST_INVALID, "it has no tokens");
        id = tokens.ids[0];
    }
    self->is_target[id] = true;
    return ST_OK;
}

static enum status read_targets(struct mask_filling *self, struct error *err)
{
    struct binding *binding = self->task.binding;
    const struct text *targets;
    size_t count;
    TRY(token_task_strings(binding, PORT_TARGETS, &targets, &count, err));
    if (count == 0)
        return ST_OK;

    size_t id_count = tokenizer_vocabulary_size(self->task.info->tokenizer);
    if (!(self->is_target = ARENA_NEW(binding->arena, bool, id_count)))
        return arena_fail(binding->arena, err);
    for (size_t i = 0; i < count; i++) {
        enum status status = add_target(self, targets[i], err);
        if (status != ST_OK) {
            error_prefix(err, "targets[%zu]", i);
            return status;
        }
    }
    return ST_OK;
}

static enum status feed_masks(struct token_task *task, struct fed_text *text, struct error *err)
{
    int32_t mask_id = tokenizer_traits(task->info->tokenizer)->mask_id;
    int64_t *positions = ARENA_NEW(&task->scratch, int64_t, text->tokens->count);
    if (!positions)
        return arena_fail(&task->scratch, err);

    for (size_t i = 0; i < text->tokens->count; i++)
        if (text->tokens->ids[i] == mask_id)
            positions[text->mask_count++] = (int64_t)i;
    text->mask_positions = positions;
    if (text->mask_count > 0)
        return ST_OK;

    struct text mask = tokenizer_token_text(task->info->tokenizer, mask_id);
    return fail(err, ST_INVALID, "it has no %.*s to fill. To embed it, call /embed",
                (int)mask.length, mask.bytes);
}

static enum status read_request(struct binding *binding, struct error *err)
{
    TRY(token_task_create(binding, sizeof(struct mask_filling), PORT_TEXT, err));
    struct mask_filling *self = binding->state;

    self->task.feed = feed_masks;
    self->top_count = USUAL_TOP_COUNT;
    TRY(token_task_number(binding, "top_k", 1, &self->top_count, err));
    return read_targets(self, err);
}

/* The results */

static const struct tensor *logits_of(const struct token_task *task)
{
    size_t output = text_model_of(task->binding->cursor.model)->parts.mask_output;
    return &task->texts[task->next].windows->outputs[output];
}

/* Goes on to the text's next mask, and lists the best tokens for it. */
static enum status rank_tokens(struct mask_filling *self, struct error *err)
{
    struct token_task *task = &self->task;
    const struct tokenizer *tokenizer = task->info->tokenizer;
    const int32_t *ids = task->texts[task->next].tokens.ids;
    self->position = task->next_part == 0 ? 0 : self->position + 1;
    while (ids[self->position] != tokenizer_traits(tokenizer)->mask_id)
        self->position++;

    /* The model may have more rows than the tokenizer has tokens, or fewer. */
    size_t width = (size_t)logits_of(task)->shape.dims[2];
    float *row = (float *)logits_of(task)->data + task->next_part++ * width;
    TRY(text_require_finite(task->binding, task->next, row, (int64_t)width, err));
    token_task_softmax(row, width, 1);

    if (!self->choices.choices)
        TRY(shortlist_init(&self->choices, MIN(self->top_count, width), task->binding->arena, err));
    shortlist_clear(&self->choices);
    size_t id_count = self->is_target ? MIN(width, tokenizer_vocabulary_size(tokenizer)) : width;
    for (uint32_t id = 0; id < id_count; id++)
        if (!self->is_target || self->is_target[id])
            shortlist_offer(&self->choices, (struct scored_choice){row[id], .first = id});
    shortlist_settle(&self->choices);
    self->next_choice = 0;
    return ST_OK;
}

/* The other masks of a text stay in its sequence, and with them all its special tokens. */
static enum status add_filling(struct mask_filling *self, struct scored_choice choice,
                               struct error *err)
{
    struct token_task *task = &self->task;
    const struct tokenizer *tokenizer = task->info->tokenizer;
    const struct encoding *tokens = &task->texts[task->next].tokens;
    int32_t *ids = ARENA_NEW(&task->scratch, int32_t, tokens->count);
    if (!ids)
        return arena_fail(&task->scratch, err);

    int32_t chosen = (int32_t)choice.first;
    size_t count = 0;
    for (size_t i = 0; i < tokens->count; i++) {
        ids[count] = i == self->position ? chosen : tokens->ids[i];
        count += ids[count] != tokenizer_traits(tokenizer)->padding_id;
    }

    struct arena *arena = task->binding->arena;
    bool is_only_mask = logits_of(task)->shape.dims[1] == 1;
    struct finding filling = {
        .score = choice.score, .index = (int64_t)task->next_part - 1, .token = chosen};
    TRY(tokenizer_decode(tokenizer, &chosen, 1, false, arena, &filling.label, err));
    TRY(tokenizer_decode(tokenizer, ids, count, is_only_mask, arena, &filling.text, err));
    return token_task_add(task, filling, err);
}

static enum status fill_some(struct token_task *task, bool *is_done, struct error *err)
{
    struct mask_filling *self = CONTAINER_OF(task, struct mask_filling, task);
    if (self->next_choice < self->choices.count)
        return add_filling(self, self->choices.choices[self->next_choice++], err);

    *is_done = task->next_part == (size_t)logits_of(task)->shape.dims[1];
    return *is_done ? ST_OK : rank_tokens(self, err);
}

static enum status fill_masks(struct binding *binding, struct error *err)
{
    return token_task_work(binding, fill_some, err);
}

/* The form */

static const struct port inputs[] = {
    [PORT_TEXT] = {"masked_text", DT_BYTES, {1, {-1}}, .optional = false},
    [PORT_TARGETS] = {"targets", DT_BYTES, {1, {-1}}, .optional = true},
};

static const struct port outputs[] = {
    COLUMN_PORT("text_index", DT_I64), COLUMN_PORT("mask_index", DT_I64),
    COLUMN_PORT("token", DT_I64),      COLUMN_PORT("token_str", DT_BYTES),
    COLUMN_PORT("sequence", DT_BYTES), COLUMN_PORT("score", DT_F32),
};

static enum status publish(struct binding *binding, struct error *err)
{
    static const size_t columns[COUNT_OF(outputs)] = {
        COLUMN(text_index), COLUMN(index), COLUMN(token),
        COLUMN(label),      COLUMN(text),  COLUMN(score),
    };
    return token_task_publish(binding, columns, err);
}

static const struct stage stages[] = {
    {.run = read_request}, {token_task_cut, .name = "tokenize"},
    {.is_graph = true},    {fill_masks, .name = "fill masks"},
    {.run = publish},      {0},
};

const struct text_form mask_filler_form = {TASK_FILL_MASK, stages, inputs,
                                           .input_count = COUNT_OF(inputs), FORM_OUTPUTS(outputs)};
