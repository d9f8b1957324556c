#include "text/tokenizer/normalizer.h"

#include "base/macros.h"
#include "text/tokenizer/unicode.h"

#define REPLACEMENT_CHARACTER 0xFFFD

static size_t map_clean(int32_t character, int32_t *out)
{
    unsigned classes = unicode_classes(character);
    out[0] = classes & IS_WHITESPACE ? ' ' : character;
    return !(classes & IS_CONTROL) && character != REPLACEMENT_CHARACTER;
}

static size_t map_pad_ideographs(int32_t character, int32_t *out)
{
    if (!unicode_is_ideograph(character)) {
        out[0] = character;
        return 1;
    }

    out[0] = out[2] = ' ';
    out[1] = character;
    return 3;
}

static size_t map_drop_nonspacing(int32_t character, int32_t *out)
{
    out[0] = character;
    return !unicode_is(character, IS_NONSPACING);
}

static size_t map_drop_marks(int32_t character, int32_t *out)
{
    out[0] = character;
    return !unicode_is(character, IS_MARK);
}

/* Maps a run of the ASCII at `*position` and moves past it. The output has room for it. */
static void map_ascii(const struct rewrite *rewrite, size_t *position)
{
    const int8_t *map = rewrite->step->ascii_map;
    struct text_piece input = rewrite->input;
    char *bytes = rewrite->output->bytes.items;
    struct text_range *origins = rewrite->output->origins.items;
    size_t length = rewrite->output->length;

    size_t i = *position;
    size_t end = MIN(input.text.length, i + SCRATCH_RUN_BYTES);
    for (; i < end && utf8_is_ascii(input.text.bytes[i]); i++) {
        int8_t mapped = map[(uint8_t)input.text.bytes[i]];
        bytes[length] = (char)mapped;
        if (origins)
            origins[length] = input.origins[i];
        length += mapped != NO_CHARACTER;
    }
    rewrite->output->length = length;
    *position = i;
}

static enum status run_map(const struct rewrite *rewrite)
{
    struct text text = rewrite->input.text;
    for (size_t position = 0, counted = 0; position < text.length;) {
        TRY(scratch_spend(rewrite->scratch, position - counted));
        counted = position;
        if (utf8_is_ascii(text.bytes[position])) {
            TRY(builder_reserve(rewrite->scratch, rewrite->output, text.length - position));
            map_ascii(rewrite, &position);
            continue;
        }

        struct text_range origin = piece_origin(&rewrite->input, position);
        int32_t mapped[MAX_EXPANSION];
        size_t count = rewrite->step->map(utf8_next(text.bytes, &position), mapped);
        for (size_t i = 0; i < count; i++)
            TRY(builder_add_character(rewrite->scratch, rewrite->output, mapped[i], origin));
    }
    return ST_OK;
}

static bool map_passes_cut(const struct normalizer_step *step, struct cut *cut)
{
    int32_t left[MAX_EXPANSION];
    int32_t right[MAX_EXPANSION];
    size_t left_count = step->map(cut->left, left);
    if (left_count == 0 || step->map(cut->right, right) == 0)
        return false;

    cut->left = left[left_count - 1];
    cut->right = right[0];
    return true;
}

static enum status run_strip(const struct rewrite *rewrite)
{
    struct text text = rewrite->input.text;
    size_t begin = rewrite->step->strips_left ? unicode_skip_whitespace(text, 0) : 0;
    size_t end = rewrite->step->strips_right
                     ? unicode_skip_whitespace_back(text, text.length, begin)
                     : text.length;
    return builder_copy(rewrite->scratch, rewrite->output, &rewrite->input, begin, end);
}

static bool strip_passes_cut(const struct normalizer_step *step, struct cut *cut)
{
    return !unicode_is(cut->left, IS_WHITESPACE) &&
           !(step->strips_left && unicode_is(cut->right, IS_WHITESPACE));
}

static enum status run_replace(const struct rewrite *rewrite)
{
    const struct text_piece *input = &rewrite->input;
    struct match match = {0};
    while (match.end < input->text.length) {
        size_t position = match.end;
        TRY(pattern_find(&rewrite->step->pattern, rewrite->scratch, input->text, position, &match));
        TRY(scratch_spend(rewrite->scratch, match.end - position));
        TRY(builder_copy(rewrite->scratch, rewrite->output, input, position, match.begin));
        if (match.begin < match.end)
            TRY(builder_add_text(rewrite->scratch, rewrite->output, rewrite->step->content,
                                 piece_origin(input, match.end - 1)));
    }
    return ST_OK;
}

static bool text_holds(struct text text, int32_t character)
{
    for (size_t position = 0; position < text.length;)
        if (utf8_next(text.bytes, &position) == character)
            return true;
    return false;
}

static bool replace_passes_cut(const struct normalizer_step *step, struct cut *cut)
{
    if (pattern_is_repeated_space(&step->pattern))
        return cut->left != ' ' && (cut->right != ' ' || text_equals(step->content, " "));

    struct text literal = step->pattern.literal;
    return literal.length > 0 && !text_holds(literal, cut->left) &&
           !text_holds(literal, cut->right);
}

static enum status run_prepend(const struct rewrite *rewrite)
{
    const struct text_piece *input = &rewrite->input;
    TRY(builder_add_text(rewrite->scratch, rewrite->output, rewrite->step->content,
                         piece_origin(input, 0)));
    return builder_copy(rewrite->scratch, rewrite->output, input, 0, input->text.length);
}

/* Takes over the step, also if it fails. */
static enum status add_step(struct tokenizer_loader *loader, struct normalizer *normalizer,
                            struct normalizer_step step)
{
    if (normalizer->count == MAX_STEPS) {
        pattern_fini(&step.pattern);
        return fail(loader->err, ST_UNSUPPORTED, "more than %d steps", MAX_STEPS);
    }
    normalizer->steps[normalizer->count++] = step;
    return ST_OK;
}

static struct normalizer_step map_step(size_t (*map)(int32_t character, int32_t *out))
{
    struct normalizer_step step = {
        .run = run_map, .passes_cut = map_passes_cut, .map = map, .keeps_ascii = true};
    for (int32_t character = 0; character < ASCII_COUNT; character++) {
        int32_t mapped[MAX_EXPANSION];
        step.ascii_map[character] = (int8_t)(map(character, mapped) > 0 ? mapped[0] : NO_CHARACTER);
        step.keeps_ascii &= step.ascii_map[character] == character;
    }
    return step;
}

static enum status add_map(struct tokenizer_loader *loader, struct normalizer *normalizer,
                           size_t (*map)(int32_t character, int32_t *out))
{
    return add_step(loader, normalizer, map_step(map));
}

static enum status load_bert(struct tokenizer_loader *loader, const json_t *spec, void *normalizer)
{
    bool cleans = true;
    bool pads_ideographs = true;
    bool lowercases = true;
    TRY(spec_bool(loader, spec, "clean_text", &cleans));
    TRY(spec_bool(loader, spec, "handle_chinese_chars", &pads_ideographs));
    TRY(spec_bool(loader, spec, "lowercase", &lowercases));
    bool strips_accents = lowercases;
    TRY(spec_bool(loader, spec, "strip_accents", &strips_accents));

    if (cleans)
        TRY(add_map(loader, normalizer, map_clean));
    if (pads_ideographs)
        TRY(add_map(loader, normalizer, map_pad_ideographs));
    if (strips_accents) {
        TRY(add_step(loader, normalizer, normal_form_step(false, false)));
        TRY(add_map(loader, normalizer, map_drop_nonspacing));
    }
    return lowercases ? add_map(loader, normalizer, unicode_lowercase) : ST_OK;
}

static enum status load_normal_form(struct tokenizer_loader *loader, const json_t *spec,
                                    void *normalizer)
{
    const char *name = json_string_value(spec_get(spec, "type"));
    return add_step(loader, normalizer, normal_form_step(strchr(name, 'C'), strchr(name, 'K')));
}

static enum status load_lowercase(struct tokenizer_loader *loader, const json_t *spec,
                                  void *normalizer)
{
    (void)spec;
    return add_map(loader, normalizer, unicode_lowercase);
}

static enum status load_strip_accents(struct tokenizer_loader *loader, const json_t *spec,
                                      void *normalizer)
{
    (void)spec;
    return add_map(loader, normalizer, map_drop_marks);
}

static enum status load_strip(struct tokenizer_loader *loader, const json_t *spec, void *normalizer)
{
    struct normalizer_step step = {.run = run_strip,
                                   .passes_cut = strip_passes_cut,
                                   .strips_left = true,
                                   .strips_right = true};
    TRY(spec_bool(loader, spec, "strip_left", &step.strips_left));
    TRY(spec_bool(loader, spec, "strip_right", &step.strips_right));
    return add_step(loader, normalizer, step);
}

static enum status load_replace(struct tokenizer_loader *loader, const json_t *spec,
                                void *normalizer)
{
    struct normalizer_step step = {.run = run_replace, .passes_cut = replace_passes_cut};
    TRY(spec_text(loader, spec, "content", &step.content));
    TRY(pattern_load(loader, spec, &step.pattern));
    return add_step(loader, normalizer, step);
}

static enum status load_prepend(struct tokenizer_loader *loader, const json_t *spec,
                                void *normalizer)
{
    struct normalizer_step step = {.run = run_prepend};
    TRY(spec_text(loader, spec, "prepend", &step.content));
    return add_step(loader, normalizer, step);
}

static enum status load_precompiled(struct tokenizer_loader *loader, const json_t *spec,
                                    void *normalizer)
{
    struct normalizer_step step;
    TRY(precompiled_load(loader, spec, &step));
    return add_step(loader, normalizer, step);
}

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *normalizer);

static const struct component_type normalizer_types[] = {
    {"BertNormalizer", "clean_text handle_chinese_chars strip_accents lowercase", load_bert},
    {"NFC", "", load_normal_form},
    {"NFD", "", load_normal_form},
    {"NFKC", "", load_normal_form},
    {"NFKD", "", load_normal_form},
    {"Lowercase", "", load_lowercase},
    {"StripAccents", "", load_strip_accents},
    {"Strip", "strip_left strip_right", load_strip},
    {"Replace", "pattern content", load_replace},
    {"Prepend", "prepend", load_prepend},
    {"Precompiled", "precompiled_charsmap", load_precompiled},
    {"Sequence", "normalizers", load_sequence},
    {0},
};

static enum status load_sequence(struct tokenizer_loader *loader, const json_t *spec,
                                 void *normalizer)
{
    return spec_load_each(loader, normalizer_types, spec, "normalizers", normalizer);
}

static void join_ascii_maps(struct normalizer *normalizer)
{
    struct normalizer_step joined = {.run = run_map, .keeps_ascii = true};
    for (int character = 0; character < ASCII_COUNT; character++) {
        int8_t *mapped = &joined.ascii_map[character];
        *mapped = (int8_t)character;
        for (size_t i = 0; i < normalizer->count; i++) {
            const struct normalizer_step *step = &normalizer->steps[i];
            if (!step->map && !step->keeps_ascii)
                return;
            if (step->map && *mapped != NO_CHARACTER)
                *mapped = step->ascii_map[*mapped];
        }
        joined.keeps_ascii &= *mapped == character;
    }
    normalizer->for_ascii = joined;
}

enum status normalizer_load(struct tokenizer_loader *loader, const json_t *spec,
                            struct normalizer *normalizer)
{
    TRY(spec_load(loader, normalizer_types, spec, normalizer));
    if (normalizer->count > 1)
        join_ascii_maps(normalizer);
    return ST_OK;
}

void normalizer_add_lowercase(const json_t *spec, const struct normalizer *normalizer,
                              struct normalizer *lowercasing)
{
    *lowercasing = (struct normalizer){0};
    if (!spec_find_step(spec, "normalizers", "Lowercase"))
        lowercasing->steps[lowercasing->count++] = map_step(unicode_lowercase);
    for (size_t i = 0; i < normalizer->count; i++)
        lowercasing->steps[lowercasing->count++] = normalizer->steps[i];
    if (lowercasing->count > 1)
        join_ascii_maps(lowercasing);
}

void normalizer_fini(struct normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->count; i++)
        pattern_fini(&normalizer->steps[i].pattern);
}

static bool is_ascii(struct text text)
{
    return utf8_ascii_length(text.bytes, text.length) == text.length;
}

enum status normalizer_run(const struct normalizer *normalizer, struct scratch *scratch,
                           struct normalizer_state *state, struct text_piece *piece)
{
    bool is_one_map = normalizer->for_ascii.run && is_ascii(piece->text);
    const struct normalizer_step *step = is_one_map ? &normalizer->for_ascii : normalizer->steps;
    const struct normalizer_step *end = step + (is_one_map ? 1 : normalizer->count);

    for (size_t turn = 0; step < end && piece->text.length > 0; step++) {
        struct text text = piece->text;
        if (step->keeps_ascii && is_ascii(text))
            continue;

        struct piece_builder *output = &state->outputs[turn++ % 2];
        output->length = 0;
        TRY(builder_reserve(scratch, output, text.length));
        TRY(step->run(&(struct rewrite){step, scratch, state, *piece, output}));
        *piece = builder_piece(output);
    }
    return ST_OK;
}

bool normalizer_passes_cut(const struct normalizer *normalizer, struct cut *cut)
{
    for (size_t i = 0; i < normalizer->count; i++) {
        const struct normalizer_step *step = &normalizer->steps[i];
        if (!step->passes_cut || !step->passes_cut(step, cut))
            return false;
        cut->before_left = cut->after_right = NO_CHARACTER;
    }
    return true;
}
