/* windows.c: covers each text with windows that the model can read. Nothing is cut off, since what
 * lay there would be lost with no sign. */
#include "base/utf8.h"
#include "models/token_tasks/token_task.h"

/* Of one text, between two looks at the clock. */
#define STEP_BYTES (8 * KIB)

/* As in transformers' question answering, unless that is over half of a window. */
#define USUAL_OVERLAP ((size_t)128)

struct text windowed_text_span(const struct windowed_text *text, size_t first, size_t last)
{
    size_t begin = text->tokens.offsets[first].begin, end = text->tokens.offsets[last].end;
    return (struct text){text->text.bytes + begin, MAX(begin, end) - begin};
}

/* With those around the long text. */
static size_t count_tokens(const struct windowed_text *text, const struct text_window *window)
{
    return text->tokens.count - (text->end - text->begin) + (window->end - window->begin);
}

enum status window_check_logits(const struct token_task *task, const struct text_window *window,
                                struct error *err)
{
    const struct tensor *logits = window->outputs;
    size_t count = count_tokens(&task->texts[task->next], window);
    if ((size_t)logits->shape.dims[1] != count)
        return fail(err, ST_INTERNAL, "input %zu: the model gives %s for %zu tokens", task->next,
                    shape_text(&logits->shape).text, count);
    return text_require_finite(task->binding, task->next, logits->data,
                               shape_elements(&logits->shape), err);
}

/* Tokens */

/* How many more windows the request may have. Each counts as a text. */
static size_t spare_windows(const struct token_task *task)
{
    size_t limit = task->binding->cursor.model->config.max_request_texts;
    return limit > 0 ? limit - task->binding->task_count : INT32_MAX;
}

static enum status refuse_length(const struct token_task *task, struct error *err)
{
    if (!task->overlap_key)
        return fail(err, ST_INVALID, "it is longer than the model's %zu tokens", task->max_tokens);
    return fail(err, ST_TOO_LARGE,
                "the request needs more windows of %zu tokens than the limit of %zu "
                "(--max-request-texts)",
                task->max_tokens, task->binding->cursor.model->config.max_request_texts);
}

/* The limit only keeps a text that will be refused from being read to its end. */
static enum status begin_text(struct token_task *task, struct error *err)
{
    size_t most_windows = task->overlap_key ? spare_windows(task) : 1;
    if (most_windows == 0)
        return refuse_length(task, err);

    struct encode_request request = {
        .first = task->texts[task->next].text,
        .add_special_tokens = true,
        .want_offsets = true,
        .max_tokens = most_windows * task->max_tokens,
    };
    if (task->questions) {
        request.second = request.first;
        request.first =
            task->questions[task->next].bytes ? task->questions[task->next] : text_of("");
    }
    return encoder_create(task->info->tokenizer, &request, &task->scratch, &task->encoder, err);
}

/* A place in a text, counted both ways. */
struct text_place {
    size_t bytes, characters;
};

/* Tokens mostly follow each other, so each move is short. */
static uint32_t move_to(struct text text, struct text_place *place, size_t bytes)
{
    if (bytes >= place->bytes)
        place->characters += utf8_count(text.bytes + place->bytes, bytes - place->bytes);
    else
        place->characters -= utf8_count(text.bytes + bytes, place->bytes - bytes);
    place->bytes = bytes;
    return (uint32_t)place->characters;
}

static enum status count_characters(struct windowed_text *text, struct arena *arena,
                                    struct error *err)
{
    if (!(text->characters = ARENA_NEW(arena, struct text_range, text->end)))
        return arena_fail(arena, err);

    struct text_place place = {0};
    for (size_t i = text->begin; i < text->end; i++) {
        text->characters[i].begin = move_to(text->text, &place, text->tokens.offsets[i].begin);
        text->characters[i].end = move_to(text->text, &place, text->tokens.offsets[i].end);
    }
    return ST_OK;
}

/* Windows */

/* `room` is what a window has for the long text. */
static enum status choose_overlap(const struct token_task *task, size_t room, size_t *overlap,
                                  struct error *err)
{
    *overlap = MIN(USUAL_OVERLAP, task->max_tokens / 2);
    if (*overlap >= room)
        *overlap = room / 2;

    TRY(token_task_number(task->binding, task->overlap_key, 0, overlap, err));
    if (*overlap < room)
        return ST_OK;
    return fail(err, ST_INVALID,
                "'%s' is %zu, but windows can overlap by only %zu of their %zu tokens",
                task->overlap_key, *overlap, room - 1, task->max_tokens);
}

static enum status plan_windows(const struct token_task *task, struct windowed_text *text,
                                struct error *err)
{
    size_t length = text->end - text->begin;
    size_t others = text->tokens.count - length;
    if (others >= task->max_tokens)
        return fail(err, ST_INVALID, "%s no room for the text in a window of %zu tokens",
                    task->questions ? "the question leaves" : "the special tokens leave",
                    task->max_tokens);
    if (text->tokens.truncated)
        return refuse_length(task, err);

    size_t room = task->max_tokens - others, overlap = 0;
    if (length > room)
        TRY(choose_overlap(task, room, &overlap, err));
    size_t step = room - overlap;
    text->window_count = length > room ? 1 + DIV_CEIL(length - room, step) : 1;
    if (text->window_count > spare_windows(task))
        return refuse_length(task, err);

    struct arena *arena = task->binding->arena;
    if (!(text->windows = ARENA_NEW(arena, struct text_window, text->window_count)))
        return arena_fail(arena, err);
    for (size_t i = 0; i < text->window_count; i++) {
        text->windows[i].begin = text->begin + i * step;
        text->windows[i].end = MIN(text->windows[i].begin + room, text->end);
    }
    return ST_OK;
}

static enum status read_some(struct token_task *task, struct windowed_text *text, struct error *err)
{
    if (!task->encoder)
        TRY(begin_text(task, err));

    bool is_read;
    TRY(encoder_read(task->encoder, STEP_BYTES, &is_read, err));
    if (!is_read)
        return ST_OK;

    TRY(encoder_finish(task->encoder, task->binding->arena, &text->tokens, err));
    encoder_fini(task->encoder);
    task->encoder = NULL;

    struct token_run run = text->tokens.texts[task->questions != NULL];
    text->begin = run.begin;
    text->end = run.end;
    if (task->questions && run.begin == run.end)
        return fail(err, ST_INVALID, "the context has no tokens");
    TRY(plan_windows(task, text, err));
    return count_characters(text, task->binding->arena, err);
}

/* Tasks */

/* The numbers of the window's tokens, between those of the tokens around the long text. */
static int32_t *select_window(const struct windowed_text *text, const struct text_window *window,
                              const int32_t *all, size_t count, struct arena *arena)
{
    int32_t *selected = ARENA_NEW(arena, int32_t, count);
    if (!selected)
        return NULL;

    int32_t *end = mempcpy(selected, all, text->begin * sizeof *all);
    end = mempcpy(end, all + window->begin, (window->end - window->begin) * sizeof *all);
    memcpy(end, all + text->end, (text->tokens.count - text->end) * sizeof *all);
    return selected;
}

static enum status bind_window(struct token_task *task, const struct windowed_text *text,
                               struct text_window *window, struct error *err)
{
    size_t count = count_tokens(text, window);
    struct encoding tokens = {
        .count = count,
        .ids = select_window(text, window, text->tokens.ids, count, &task->scratch),
        .type_ids = select_window(text, window, text->tokens.type_ids, count, &task->scratch),
    };
    if (!tokens.ids || !tokens.type_ids)
        return arena_fail(&task->scratch, err);

    struct fed_text fed = {.tokens = &tokens};
    if (task->feed)
        TRY(task->feed(task, &fed, err));

    struct task *bound;
    TRY(token_task_add_task(task, &bound, err));
    TRY(text_bind_task(task->binding, fed, bound, err));
    window->outputs = bound->outputs;
    return token_task_count_outputs(task, bound, err);
}

static enum status cut_some(struct token_task *task, bool *is_done, struct error *err)
{
    struct windowed_text *text = &task->texts[task->next];
    if (!text->windows)
        return read_some(task, text, err);

    TRY(bind_window(task, text, &text->windows[task->next_part++], err));
    *is_done = task->next_part == text->window_count;
    return ST_OK;
}

enum status token_task_cut(struct binding *binding, struct error *err)
{
    return token_task_work(binding, cut_some, err);
}
