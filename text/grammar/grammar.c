/* grammar.c: builds the script that surrounds a grammar's values. */
#include <stdlib.h>

#include "text/grammar/outline.h"
#include "text/grammar/rule.h"

#define SPACE "[ \\t\\r\\n]*"

/* All that the reader of a bare value might take for JSON, as it is or as Python prints it. */
static const char *const lookalikes[] = {
    [JSON_KIND_OTHER] = "^" SPACE "-?[0-9]+(\\.[0-9]+)?([eE][+-]?[0-9]+)?" SPACE "$",
    [JSON_KIND_NULL] = "^" SPACE "(null|None)" SPACE "$",
    [JSON_KIND_BOOL] = "^" SPACE "([tT]rue|[fF]alse)" SPACE "$",
    [JSON_KIND_ARRAY] = "^" SPACE "\\[",
    [JSON_KIND_OBJECT] = "^" SPACE "\\{",
};

enum status grammar_add_place(struct grammar_builder *builder, bool is_final,
                              struct grammar_place **out)
{
    TRY(work_spend(&builder->work, 8));
    TRY(WORK_NEW(&builder->work, arena, *out, 1));
    (*out)->is_final = is_final;
    return ST_OK;
}

static enum status add_symbol(struct grammar_builder *builder, struct grammar_place *from,
                              int64_t symbol, struct grammar_place **to)
{
    TRY(work_spend(&builder->work, 4));
    struct script_edge *edge = from->edges;
    while (edge && edge->symbol != symbol)
        edge = edge->next;
    if (edge && *to)
        return fail(builder->work.err, ST_INVALID, "its name comes twice");
    if (edge) {
        *to = edge->target;
        return ST_OK;
    }

    if (!*to)
        TRY(grammar_add_place(builder, false, to));
    TRY(WORK_NEW(&builder->work, arena, edge, 1));
    *edge = (struct script_edge){symbol, *to, from->edges};
    from->edges = edge;
    return ST_OK;
}

enum status grammar_add_word(struct grammar_builder *builder, struct grammar_place *from,
                             struct text word, struct grammar_place **to)
{
    for (size_t i = 0; i + 1 < word.length; i++) {
        struct grammar_place *next = NULL;
        TRY(add_symbol(builder, from, (uint8_t)word.bytes[i], &next));
        from = next;
    }
    if (word.length > 0)
        return add_symbol(builder, from, (uint8_t)word.bytes[word.length - 1], to);
    *to = from;
    return ST_OK;
}

enum status grammar_add_special_token(struct grammar_builder *builder, struct grammar_place *from,
                                      int32_t id, struct grammar_place **to)
{
    return add_symbol(builder, from, (int64_t)FIRST_TOKEN_SYMBOL + id, to);
}

void grammar_add_value(struct grammar_place *from, const struct grammar_value *value,
                       struct grammar_place *to)
{
    from->value = value;
    from->after_value = to;
}

static enum status exclude(struct grammar_builder *builder, const struct dfa **dfa,
                           const char *pattern)
{
    const struct dfa *excluded;
    TRY(schema_pattern(&builder->reader, text_of(pattern), &excluded));
    return dfa_subtract(&builder->work, dfa, excluded);
}

static enum status make_bare(struct grammar_builder *builder, const struct grammar_rule *rule,
                             struct bare_value bare, const struct grammar_rule **out)
{
    const struct dfa *dfa = rule->text.dfa;
    if (rule->kind == RULE_STRING) {
        unsigned kinds = schema_member_kinds(bare.schema, bare.name, &builder->work.steps);
        TRY(exclude(builder, &dfa, bare.closer));
        for (size_t kind = 0; kind < COUNT_OF(lookalikes); kind++)
            if (lookalikes[kind] && kinds & KIND_BIT(kind))
                TRY(exclude(builder, &dfa, lookalikes[kind]));
    }
    return rule_for_text(builder, RULE_BARE, dfa, rule->text.length, out);
}

enum status grammar_add_bare_value(struct grammar_builder *builder, struct grammar_place *from,
                                   struct bare_value bare, struct grammar_place *to)
{
    struct grammar_value *texts, *containers;
    TRY(WORK_NEW(&builder->work, arena, texts, 1));
    TRY(WORK_NEW(&builder->work, arena, containers, 1));
    for (size_t i = 0; i < bare.value->count; i++) {
        const struct grammar_rule *rule = bare.value->rules[i];
        if (rule->kind == RULE_ATOM || rule->kind == RULE_STRING)
            TRY(make_bare(builder, rule, bare, &rule));
        if (rule->height < UNREACHABLE)
            TRY(value_add_rule(builder, rule->kind == RULE_BARE ? texts : containers, rule));
    }
    if (texts->count + containers->count == 0)
        return fail(builder->work.err, ST_UNSUPPORTED,
                    "a parameter has no value that this model's format can write");

    struct grammar_place *after_container, *next_line = NULL;
    TRY(grammar_add_place(builder, false, &after_container));
    TRY(grammar_add_word(builder, after_container, text_of("\n"), &next_line));
    TRY(grammar_add_word(builder, next_line, text_of(bare.closer), &to));
    grammar_add_value(from, containers, after_container);

    from->bare = texts;
    from->after_bare = to;
    return rule_for_word(builder, RULE_BARE, text_of(bare.closer), &from->closer);
}

enum status grammar_list_members(struct grammar_builder *builder,
                                 const struct grammar_value *object,
                                 const struct grammar_member **out, size_t *count)
{
    if (object->count != 1)
        return fail(builder->work.err, ST_UNSUPPORTED,
                    "this model's format cannot write a choice among several objects");

    const struct object_rule *rule = &object->rules[0]->object;
    struct grammar_member *members;
    TRY(WORK_NEW(&builder->work, arena, members, rule->count));
    *out = members;
    *count = 0;
    for (uint32_t i = 0; i < rule->count; i++) {
        const struct member_rule *member = &rule->members[i];
        if (member->value->height < UNREACHABLE)
            members[(*count)++] =
                (struct grammar_member){member->name, member->value, member->next_required == i};
    }
    return ST_OK;
}

enum status grammar_build(grammar_build_fn *build, const void *context, struct grammar **out,
                          struct error *err)
{
    struct grammar *grammar = calloc(1, sizeof *grammar);
    if (!grammar)
        return fail_no_memory(err);

    struct grammar_builder builder = {.work.err = err, .reader.work = &builder.work};
    struct grammar_place *start = NULL;
    enum status status = grammar_add_place(&builder, false, &start);
    if (status == ST_OK)
        status = build(&builder, start, context, err);

    arena_fini(&builder.work.scratch);
    *grammar = (struct grammar){builder.work.arena, start, .rule_count = builder.rule_count};
    if (status == ST_OK)
        *out = grammar;
    else
        grammar_destroy(grammar);
    return status;
}

void grammar_destroy(struct grammar *grammar)
{
    arena_fini(&grammar->arena);
    free(grammar);
}
