#include "text/tokenizer/post_processor.h"

#include <ctype.h>

#include "text/tokenizer/vocabulary.h"

static enum status add_slot(struct tokenizer_loader *loader, struct token_layout *layout,
                            struct token_slot slot)
{
    if (layout->count == MAX_STEPS)
        return fail(loader->err, ST_UNSUPPORTED, "a template has more than %d parts", MAX_STEPS);
    layout->slots[layout->count++] = slot;
    layout->special_count += slot.kind == SLOT_SPECIAL;
    return ST_OK;
}

static enum status add_slots(struct tokenizer_loader *loader, struct token_layout *layout,
                             const char *parts, int32_t opening, int32_t closing)
{
    for (int32_t type_id = 0; *parts; parts++) {
        if (isdigit((unsigned char)*parts)) {
            type_id = *parts - '0';
            continue;
        }
        enum token_slot_kind kind = *parts == 'A'   ? SLOT_FIRST
                                    : *parts == 'B' ? SLOT_SECOND
                                                    : SLOT_SPECIAL;
        int32_t id = *parts == 'C' ? opening : closing;
        if (kind == SLOT_SPECIAL && id < 0)
            return fail(loader->err, ST_INVALID,
                        "the token that %s a text is not in the vocabulary",
                        *parts == 'C' ? "opens" : "closes");
        TRY(add_slot(loader, layout, (struct token_slot){kind, type_id, id}));
    }
    return ST_OK;
}

enum status post_processor_set_layout(struct tokenizer_loader *loader,
                                      const struct layout_pattern *pattern, int32_t opening,
                                      int32_t closing, struct post_processor *processor)
{
    processor->single = processor->pair = (struct token_layout){0};
    TRY(add_slots(loader, &processor->single, pattern->single, opening, closing));
    return add_slots(loader, &processor->pair, pattern->pair, opening, closing);
}

static enum status check_no_layout(struct tokenizer_loader *loader,
                                   const struct post_processor *processor)
{
    if (processor->single.count == 0)
        return ST_OK;
    return fail(loader->err, ST_UNSUPPORTED, "a second template after another is not supported");
}

static enum status read_id(struct tokenizer_loader *loader, const json_t *value, const char *name,
                           int32_t *id)
{
    if (!spec_is_count(value) || json_integer_value(value) > MAX_TOKEN_ID)
        return fail(loader->err, ST_INVALID, "\"%s\" has no id from 0 to %d", name, MAX_TOKEN_ID);
    *id = (int32_t)json_integer_value(value);
    return ST_OK;
}

static enum status load_fixed(struct tokenizer_loader *loader, const json_t *spec, const char *pair,
                              struct post_processor *processor)
{
    int32_t classifier;
    int32_t separator;
    TRY(check_no_layout(loader, processor));
    TRY(read_id(loader, json_array_get(spec_get(spec, "cls"), 1), "cls", &classifier));
    TRY(read_id(loader, json_array_get(spec_get(spec, "sep"), 1), "sep", &separator));
    return post_processor_set_layout(loader, &(struct layout_pattern){"CAS", pair}, classifier,
                                     separator, processor);
}

static enum status load_trim(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    bool trims = true;
    bool spares_prefix = true;
    TRY(spec_bool(loader, spec, "trim_offsets", &trims));
    TRY(spec_bool(loader, spec, "add_prefix_space", &spares_prefix));

    struct post_processor *processor = target;
    if (processor->trim_count == MAX_STEPS)
        return fail(loader->err, ST_UNSUPPORTED, "more than %d steps", MAX_STEPS);
    if (trims)
        processor->trim_spares_prefix[processor->trim_count++] = spares_prefix;
    return ST_OK;
}

static enum status load_bert(struct tokenizer_loader *loader, const json_t *spec, void *processor)
{
    return load_fixed(loader, spec, "CAS1BS", processor);
}

static enum status load_roberta(struct tokenizer_loader *loader, const json_t *spec,
                                void *processor)
{
    TRY(load_trim(loader, spec, processor));
    return load_fixed(loader, spec, "CASSBS", processor);
}

static enum status add_special(struct tokenizer_loader *loader, const json_t *spec,
                               const char *name, int32_t type_id, struct token_layout *layout)
{
    const json_t *ids = spec_get(spec_get(spec_get(spec, "special_tokens"), name), "ids");
    if (!json_is_array(ids))
        return fail(loader->err, ST_INVALID, "\"special_tokens\" has no ids for \"%s\"", name);

    for (size_t i = 0; i < json_array_size(ids); i++) {
        struct token_slot slot = {SLOT_SPECIAL, type_id, 0};
        TRY(read_id(loader, json_array_get(ids, i), name, &slot.id));
        TRY(add_slot(loader, layout, slot));
    }
    return ST_OK;
}

static enum status add_part(struct tokenizer_loader *loader, const json_t *spec, const json_t *part,
                            struct token_layout *layout)
{
    static const char *const text_names[] = {[SLOT_FIRST] = "A", [SLOT_SECOND] = "B", NULL};

    TRY(spec_check_options(loader, part, "Sequence SpecialToken"));
    bool is_text = spec_get(part, "Sequence") != NULL;
    TRY(spec_require(loader, part, is_text ? "Sequence" : "SpecialToken", JSON_OBJECT, &part));
    TRY(spec_check_options(loader, part, "id type_id"));

    const json_t *name;
    int32_t type_id = 0;
    TRY(spec_require(loader, part, "id", JSON_STRING, &name));
    TRY(spec_count(loader, part, "type_id", &type_id));
    if (!is_text)
        return add_special(loader, spec, json_string_value(name), type_id, layout);

    int kind = SLOT_FIRST;
    TRY(spec_choice(loader, part, "id", text_names, &kind));
    return add_slot(loader, layout, (struct token_slot){(enum token_slot_kind)kind, type_id, 0});
}

/* Each text must appear once, or a limit on the tokens could not be kept. */
static enum status load_layout(struct tokenizer_loader *loader, const json_t *spec, const char *key,
                               size_t second_count, struct token_layout *layout)
{
    const json_t *parts;
    TRY(spec_require(loader, spec, key, JSON_ARRAY, &parts));
    for (size_t i = 0; i < json_array_size(parts); i++)
        TRY(add_part(loader, spec, json_array_get(parts, i), layout));

    size_t counts[SLOT_SPECIAL + 1] = {0};
    for (size_t i = 0; i < layout->count; i++)
        counts[layout->slots[i].kind]++;
    if (counts[SLOT_FIRST] != 1 || counts[SLOT_SECOND] != second_count)
        return fail(loader->err, ST_UNSUPPORTED, "\"%s\" must hold each of its texts once", key);
    return ST_OK;
}

static enum status load_template(struct tokenizer_loader *loader, const json_t *spec, void *target)
{
    struct post_processor *processor = target;
    TRY(check_no_layout(loader, processor));
    TRY(load_layout(loader, spec, "single", 0, &processor->single));
    return load_layout(loader, spec, "pair", 1, &processor->pair);
}

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *processor);

/* ByteLevel's use_regex acts only in a pre-tokenizer. */
static const struct component_type processor_types[] = {
    {"TemplateProcessing", "single pair special_tokens", load_template},
    {"BertProcessing", "cls sep", load_bert},
    {"RobertaProcessing", "cls sep trim_offsets add_prefix_space", load_roberta},
    {"ByteLevel", "trim_offsets add_prefix_space use_regex", load_trim},
    {"Sequence", "processors", load_sequence},
    {0},
};

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *processor)
{
    return spec_load_each(loader, processor_types, spec, "processors", processor);
}

enum status post_processor_load(struct tokenizer_loader *loader, const json_t *spec,
                                struct post_processor *processor)
{
    TRY(spec_load(loader, processor_types, spec, processor));
    if (processor->single.count > 0)
        return ST_OK;
    return post_processor_set_layout(loader, &(struct layout_pattern){"A", "A1B"}, 0, 0, processor);
}
