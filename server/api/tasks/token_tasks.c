/* token_tasks.c: entities, answers and the words for masks.
 *
 * These models give a table, with an output for each column and a row for each thing that they
 * found. The rows are in the order of the column "text_index", which tells whose they are. */
#include <strings.h>

#include "server/api/tasks/call.h"
#include "server/api/tasks/routes.h"

struct reply_column {
    const char *port; /* NULL ends a list */
    const char *key;  /* NULL if it is the port's name */
};

/* The rows [begin, end). */
struct row_run {
    size_t begin, end;
};

static struct row_run all_rows(const struct task_call *call)
{
    return (struct row_run){0, (size_t)task_output(call, "text_index")->shape.dims[0]};
}

/* Takes from the start of `rest` the rows that have this value in a column. */
static struct row_run take_rows(const struct task_call *call, struct row_run *rest,
                                const char *port, size_t value)
{
    const int64_t *column = task_output(call, port)->data;
    size_t begin = rest->begin;
    while (rest->begin < rest->end && (size_t)column[rest->begin] == value)
        rest->begin++;
    return (struct row_run){begin, rest->begin};
}

static void write_row(const struct task_call *call, struct json_writer *json,
                      const struct reply_column *columns, size_t row)
{
    json_begin_object(json, NULL);
    for (; columns->port; columns++) {
        const struct tensor *values = task_output(call, columns->port);
        json_write_scalar(json, columns->key ? columns->key : columns->port,
                          (const char *)values->data + row * dtype_size(values->dtype),
                          values->dtype);
    }
    json_end_object(json);
}

static void write_rows(const struct task_call *call, struct json_writer *json,
                       const struct reply_column *columns, struct row_run rows)
{
    json_begin_array(json, NULL);
    for (size_t row = rows.begin; row < rows.end; row++)
        write_row(call, json, columns, row);
    json_end_array(json);
}

typedef void result_writer(const struct task_call *call, struct json_writer *json,
                           struct row_run rows);

/* A list of inputs gets a list of results. */
static enum status write_results(const struct task_call *call, struct json_writer *json,
                                 result_writer *write)
{
    struct row_run rest = all_rows(call);
    if (!call->is_one_input)
        json_begin_array(json, NULL);
    for (size_t i = 0; i < call->count; i++)
        write(call, json, take_rows(call, &rest, "text_index", i));
    if (!call->is_one_input)
        json_end_array(json);
    return ST_OK;
}

/* Triton's parameters cannot be lists, so the models take these as inputs. */
static void add_list(struct task_call *call, const char *port)
{
    const struct text_list *list = call->options;
    if (list->items)
        task_add_input(call, port, list->items, list->count);
}

static const struct text_list no_list;

/* Token classification */

static enum status prepare_entities(struct task_call *call, struct error *err)
{
    (void)err;
    add_list(call, "ignore_labels");
    return ST_OK;
}

static void write_entities(const struct task_call *call, struct json_writer *json,
                           struct row_run rows)
{
    static const struct reply_column of_groups[] = {{"entity", "entity_group"},
                                                    {"score", NULL},
                                                    {"word", NULL},
                                                    {"start", NULL},
                                                    {"end", NULL},
                                                    {0}};
    static const struct reply_column of_tokens[] = {{"entity", NULL},
                                                    {"score", NULL},
                                                    {"index", NULL},
                                                    {"word", NULL},
                                                    {"start", NULL},
                                                    {"end", NULL},
                                                    {0}};

    /* The model has checked it. */
    const struct parameter *strategy = task_find_parameter(call, "aggregation_strategy");
    bool has_groups = !strategy || strcasecmp(strategy->string, "none") != 0;
    write_rows(call, json, has_groups ? of_groups : of_tokens, rows);
}

static enum status encode_entities(struct task_call *call, struct json_writer *json,
                                   struct error *err)
{
    (void)err;
    return write_results(call, json, write_entities);
}

void serve_token_classification(const struct api_call *call)
{
    static const char *const passed[] = {"aggregation_strategy", "stride", NULL};
    static const struct request_field fields[] = {
        {"ignore_labels", .read = field_read_any_text_list},
        {0},
    };
    static const struct task_route route = {
        .port = "text",
        .read_inputs = task_read_texts,
        .passed = passed,
        .fields = fields,
        TASK_OPTIONS(no_list),
        .prepare = prepare_entities,
        .encode = encode_entities,
    };
    task_serve(call, &route);
}

/* Question answering */

static enum status read_questions(struct field_reader *reader, const struct json_tree *value,
                                  void *place)
{
    return task_read_pairs(reader, value, place, (const char *[]){"question", "context"});
}

static void write_answers(const struct task_call *call, struct json_writer *json,
                          struct row_run rows)
{
    static const struct reply_column columns[] = {
        {"answer", NULL}, {"score", NULL}, {"start", NULL}, {"end", NULL}, {0}};

    if (*(const size_t *)call->options > 1)
        write_rows(call, json, columns, rows);
    else
        write_row(call, json, columns, rows.begin);
}

static enum status prepare_answers(struct task_call *call, struct error *err)
{
    (void)err;
    size_t top_count = *(const size_t *)call->options;
    task_add_parameter(call, (struct parameter){"top_k", PARAMETER_UINT, .natural = top_count});
    return ST_OK;
}

static enum status encode_answers(struct task_call *call, struct json_writer *json,
                                  struct error *err)
{
    (void)err;
    return write_results(call, json, write_answers);
}

void serve_question_answering(const struct api_call *call)
{
    static const char *const passed[] = {
        "align_to_words", "doc_stride",  "handle_impossible_answer",
        "max_answer_len", "max_seq_len", NULL};

    /* The pipeline ignores max_question_len too: it never cuts a question. */
    static const struct request_field fields[] = {
        {"top_k", .read = field_read_count},
        HARMLESS_FIELD("max_question_len"),
        {0},
    };
    static const size_t usual_top_count = 1;
    static const struct task_route route = {
        .read_inputs = read_questions,
        .passed = passed,
        .fields = fields,
        TASK_OPTIONS(usual_top_count),
        .prepare = prepare_answers,
        .encode = encode_answers,
    };
    task_serve(call, &route);
}

/* Fill-mask */

static enum status prepare_fillings(struct task_call *call, struct error *err)
{
    (void)err;
    add_list(call, "targets");
    return ST_OK;
}

/* A text with several masks gets a list for each. */
static void write_fillings(const struct task_call *call, struct json_writer *json,
                           struct row_run rows)
{
    static const struct reply_column columns[] = {
        {"score", NULL}, {"token", NULL}, {"token_str", NULL}, {"sequence", NULL}, {0}};

    struct row_run first = take_rows(call, &rows, "mask_index", 0);
    bool has_several = rows.begin < rows.end;
    if (has_several)
        json_begin_array(json, NULL);
    write_rows(call, json, columns, first);
    for (size_t mask = 1; rows.begin < rows.end; mask++)
        write_rows(call, json, columns, take_rows(call, &rows, "mask_index", mask));
    if (has_several)
        json_end_array(json);
}

static enum status encode_fillings(struct task_call *call, struct json_writer *json,
                                   struct error *err)
{
    (void)err;
    return write_results(call, json, write_fillings);
}

void serve_fill_mask(const struct api_call *call)
{
    static const char *const passed[] = {"top_k", NULL};
    static const struct request_field fields[] = {{"targets", .read = field_read_text_list}, {0}};
    static const struct task_route route = {
        .port = "masked_text",
        .read_inputs = task_read_texts,
        .passed = passed,
        .fields = fields,
        TASK_OPTIONS(no_list),
        .prepare = prepare_fillings,
        .encode = encode_fillings,
    };
    task_serve(call, &route);
}
