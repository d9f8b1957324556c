/* normal_form.c: NFC, NFD, NFKC and NFKD.
 *
 * Origins are handed out as the library does it: by position, not by identity. Each character that
 * is written takes the origin of the next one read, and uses up as many as it stands for. So marks
 * that change places leave their origins behind. */
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/unicode.h"

#define COMBINING_CLASSES 256

struct classed_character {
    int32_t character;
    uint8_t combining_class;
    uint8_t stands_for; /* characters of the input; 0 for the later parts of a decomposition */
};

/* A starter and the marks after it wait here, since the next character may reorder or join them. */
struct pending_marks {
    const struct rewrite *rewrite;
    struct scratch_array *units;
    size_t count;
    size_t origin_position; /* in the input, of the next character whose origin is unused */
};

/* A stable counting sort, so that a long run of marks takes linear time. */
static enum status sort_marks(struct pending_marks *window)
{
    size_t count = window->count;
    struct classed_character *units = window->units->items;
    size_t ordered = 1;
    while (ordered < count && units[ordered - 1].combining_class <= units[ordered].combining_class)
        ordered++;
    if (ordered >= count)
        return ST_OK;

    TRY(scratch_reserve(window->rewrite->scratch, window->units, 2 * count, sizeof *units));
    units = window->units->items;
    const struct classed_character *unsorted = memcpy(units + count, units, count * sizeof *units);

    uint32_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[unsorted[i].combining_class + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        units[starts[unsorted[i].combining_class]++] = unsorted[i];
    return ST_OK;
}

static bool join(struct classed_character *starter, struct classed_character next)
{
    int32_t composed = unicode_compose(starter->character, next.character);
    if (starter->combining_class != 0 || composed == NO_CHARACTER)
        return false;

    starter->character = composed;
    starter->stands_for += next.stands_for;
    return true;
}

static void compose_marks(struct pending_marks *window)
{
    struct classed_character *units = window->units->items;
    size_t kept = 1;
    for (size_t i = 1; i < window->count; i++) {
        bool is_blocked = units[kept - 1].combining_class >= units[i].combining_class;
        if (is_blocked || !join(&units[0], units[i]))
            units[kept++] = units[i];
    }
    window->count = kept;
}

/* Puts the window into its final form, once no more marks can follow. */
static enum status settle(struct pending_marks *window)
{
    if (window->count < 2)
        return ST_OK;

    TRY(sort_marks(window));
    if (window->rewrite->step->composes)
        compose_marks(window);
    return ST_OK;
}

static enum status write_out(struct pending_marks *window)
{
    const struct rewrite *rewrite = window->rewrite;
    const struct classed_character *units = window->units->items;
    for (size_t i = 0; i < window->count; i++) {
        TRY(scratch_spend(rewrite->scratch, 1));
        size_t position = window->origin_position;
        bool takes_previous = units[i].stands_for == 0 && position > 0;
        TRY(builder_add_character(rewrite->scratch, rewrite->output, units[i].character,
                                  piece_origin(&rewrite->input, position - takes_previous)));
        window->origin_position = text_advance(rewrite->input.text, position, units[i].stands_for);
    }
    window->count = 0;
    return ST_OK;
}

static enum status add_unit(struct pending_marks *window, struct classed_character unit)
{
    if (unit.combining_class == 0) {
        TRY(settle(window));
        if (window->rewrite->step->composes && window->count == 1 &&
            join(window->units->items, unit))
            return ST_OK;
        TRY(write_out(window));
    }

    TRY(scratch_reserve(window->rewrite->scratch, window->units, window->count + 1, sizeof unit));
    ((struct classed_character *)window->units->items)[window->count++] = unit;
    return ST_OK;
}

/* Normalizes from `*position` up to the next ASCII after it. Nothing joins or passes ASCII from
 * the left, so the window ends there. */
static enum status normalize_stretch(const struct rewrite *rewrite, size_t *position)
{
    struct text text = rewrite->input.text;
    struct pending_marks window = {rewrite, &rewrite->state->marks, 0, *position};
    do {
        TRY(scratch_spend(rewrite->scratch, 2));
        int32_t parts[MAX_EXPANSION];
        size_t count =
            unicode_decompose(utf8_next(text.bytes, position), rewrite->step->compatibility, parts);
        for (size_t i = 0; i < count; i++)
            TRY(add_unit(&window, (struct classed_character){
                                      parts[i], unicode_combining_class(parts[i]), i == 0}));
    } while (*position < text.length && !utf8_is_ascii(text.bytes[*position]));

    TRY(settle(&window));
    return write_out(&window);
}

static enum status run_normal_form(const struct rewrite *rewrite)
{
    struct text text = rewrite->input.text;
    for (size_t position = 0; position < text.length;) {
        /* The last of a run of ASCII may take the marks after it. */
        size_t end = position + utf8_ascii_length(text.bytes + position, text.length - position);
        end -= end > position && end < text.length;
        TRY(builder_copy(rewrite->scratch, rewrite->output, &rewrite->input, position, end));

        position = end;
        if (position < text.length)
            TRY(normalize_stretch(rewrite, &position));
    }
    return ST_OK;
}

/* Whether it is sure to stay after, and apart from, whatever comes before it. */
static bool stands_alone(int32_t character)
{
    bool is_trailing_jamo = character >= 0x1160 && character <= 0x11FF;
    return !unicode_is(character, IS_MARK) && !is_trailing_jamo;
}

static bool normal_form_passes_cut(const struct normalizer_step *step, struct cut *cut)
{
    int32_t left[MAX_EXPANSION];
    int32_t right[MAX_EXPANSION];
    size_t left_count = unicode_decompose(cut->left, step->compatibility, left);
    unicode_decompose(cut->right, step->compatibility, right);
    if (!stands_alone(left[0]) || !stands_alone(right[0]))
        return false;

    cut->right = right[0];
    if (!step->composes) {
        cut->left = left[left_count - 1];
        return true;
    }

    cut->left = left[0];
    for (size_t i = 1; i < left_count && cut->left != NO_CHARACTER; i++)
        cut->left = unicode_compose(cut->left, left[i]);

    /* The right side must not change by taking a mark, as "<", "=" and ">" can. */
    bool takes_no_mark = unicode_is(cut->right, IS_WHITESPACE | IS_PUNCTUATION) &&
                         (cut->right < '<' || cut->right > '>');
    return cut->left != NO_CHARACTER && takes_no_mark;
}

struct normalizer_step normal_form_step(bool composes, bool compatibility)
{
    return (struct normalizer_step){
        .run = run_normal_form,
        .passes_cut = normal_form_passes_cut,
        .keeps_ascii = true,
        .composes = composes,
        .compatibility = compatibility,
    };
}
