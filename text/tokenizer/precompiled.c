/* precompiled.c: SentencePiece's normalization map.
 *
 * The map is a 32-bit size, a Darts double array of that size, and the replacements, each ending in
 * a NUL. It is applied as the library applies it, which is not as SentencePiece does: a short
 * grapheme is replaced whole by the entry for its shortest prefix, and any other goes a character
 * at a time. */
#include <utf8proc.h>

#include "base/macros.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/unicode.h"

#define SHORT_GRAPHEME_BYTES 5

struct charsmap {
    const uint8_t *units; /* little-endian, 32 bits each */
    size_t unit_count;
    struct text replacements;
    bool keeps[ASCII_COUNT]; /* has no entry, and is a grapheme if more ASCII follows */
};

static uint32_t load_u32(const uint8_t *bytes)
{
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Outside the array is a unit that no label matches, and whose value is out of range. */
static uint32_t unit_at(const struct charsmap *map, uint32_t index)
{
    return index < map->unit_count ? load_u32(map->units + 4 * (size_t)index) : UINT32_MAX;
}

static uint32_t unit_offset(uint32_t unit)
{
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

/* The replacement for the shortest prefix that has one. `bytes` is NULL if none has. */
static struct text look_up(const struct charsmap *map, struct text key)
{
    const uint32_t label_mask = 0x800000FF;
    const uint32_t has_value = 0x100;

    uint32_t index = unit_offset(unit_at(map, 0));
    for (size_t i = 0; i < key.length && key.bytes[i] != '\0'; i++) {
        uint8_t label = (uint8_t)key.bytes[i];
        uint32_t unit = unit_at(map, index ^ label);
        if ((unit & label_mask) != label)
            break;

        index ^= label ^ unit_offset(unit);
        if (unit & has_value) {
            uint32_t start = unit_at(map, index) & INT32_MAX;
            if (start >= map->replacements.length ||
                utf8_is_continuation(map->replacements.bytes[start]))
                break;
            const char *replacement = map->replacements.bytes + start;
            return (struct text){replacement, strlen(replacement)};
        }
    }
    return (struct text){0};
}

/* The characters of a replacement take the origins of those that they replace in turn, and any
 * further ones take the last again. */
struct writer {
    const struct rewrite *rewrite;
    size_t origin_position; /* in the input, of the next character whose origin is unused */
    size_t extra_bytes;     /* of the last character written, if it was such a further one */
};

static enum status write_replacement(struct writer *writer, struct text replacement,
                                     size_t replaced_count)
{
    const struct rewrite *rewrite = writer->rewrite;
    struct piece_builder *output = rewrite->output;
    if (!rewrite->input.origins)
        return builder_add_text(rewrite->scratch, output, replacement, (struct text_range){0});

    for (size_t position = 0; position < replacement.length;) {
        bool is_extra = replaced_count == 0;
        struct text character = {replacement.bytes + position,
                                 utf8_width(replacement.bytes[position])};
        TRY(builder_add_text(rewrite->scratch, output, character,
                             rewrite->input.origins[writer->origin_position - is_extra]));

        writer->origin_position =
            text_advance(rewrite->input.text, writer->origin_position, !is_extra);
        writer->extra_bytes = is_extra ? character.length : 0;
        replaced_count -= !is_extra;
        position += character.length;
    }

    /* The library charges dropped characters to the one before. At the very start there is none,
     * and all later origins lag. */
    if (replaced_count > 0 && output->length > 0) {
        output->length -= writer->extra_bytes;
        builder_commit(output, writer->extra_bytes,
                       rewrite->input.origins[writer->origin_position]);
        writer->origin_position =
            text_advance(rewrite->input.text, writer->origin_position, replaced_count);
        writer->extra_bytes = 0;
    }
    return ST_OK;
}

static enum status write_grapheme(struct writer *writer, struct text grapheme)
{
    const struct charsmap *map = writer->rewrite->step->charsmap;
    if (grapheme.length <= SHORT_GRAPHEME_BYTES &&
        grapheme.length > utf8_width(grapheme.bytes[0])) {
        struct text replacement = look_up(map, grapheme);
        if (replacement.bytes)
            return write_replacement(writer, replacement,
                                     utf8_count(grapheme.bytes, grapheme.length));
    }

    for (size_t position = 0; position < grapheme.length;) {
        struct text character = {grapheme.bytes + position, utf8_width(grapheme.bytes[position])};
        TRY(scratch_spend(writer->rewrite->scratch, character.length));
        struct text replacement = look_up(map, character);
        TRY(write_replacement(writer, replacement.bytes ? replacement : character, 1));
        position += character.length;
    }
    return ST_OK;
}

static enum status find_grapheme_end(const struct rewrite *rewrite, size_t position, size_t *end)
{
    struct text text = rewrite->input.text;
    utf8proc_int32_t state = 0;
    int32_t previous = utf8_next(text.bytes, &position);
    for (size_t next = position; position < text.length; position = next) {
        int32_t character = utf8_next(text.bytes, &next);
        if (utf8proc_grapheme_break_stateful(previous, character, &state))
            break;
        previous = character;
        TRY(scratch_spend(rewrite->scratch, next - position));
    }
    *end = position;
    return ST_OK;
}

/* The end of a run of the ASCII graphemes from `position` on that stay as they are. */
static size_t kept_ascii_end(const struct charsmap *map, struct text text, size_t position)
{
    size_t end = position;
    size_t limit = MIN(text.length, position + SCRATCH_RUN_BYTES);
    while (end < limit && utf8_is_ascii(text.bytes[end]) && map->keeps[(uint8_t)text.bytes[end]])
        end++;
    return end - (end > position && end < text.length && !utf8_is_ascii(text.bytes[end]));
}

static enum status run_precompiled(const struct rewrite *rewrite)
{
    struct text text = rewrite->input.text;
    struct writer writer = {.rewrite = rewrite};
    for (size_t position = 0, end; position < text.length; position = end) {
        end = kept_ascii_end(rewrite->step->charsmap, text, position);
        struct text kept = {text.bytes + position, end - position};
        TRY(scratch_spend(rewrite->scratch, 1 + kept.length));
        if (kept.length > 0) {
            TRY(write_replacement(&writer, kept, kept.length));
        } else {
            TRY(find_grapheme_end(rewrite, position, &end));
            TRY(write_grapheme(&writer, (struct text){text.bytes + position, end - position}));
        }
    }
    return ST_OK;
}

/* Replaces the character by the first or the last of those that it becomes, if there are any. */
static bool map_edge(const struct charsmap *map, int32_t *character, bool takes_last)
{
    char bytes[UTF8_MAX_BYTES];
    struct text replacement = look_up(map, (struct text){bytes, utf8_encode(*character, bytes)});
    if (replacement.length > 0)
        *character = takes_last ? utf8_before(replacement.bytes, replacement.length)
                                : utf8_at(replacement.bytes, 0);
    return !replacement.bytes || replacement.length > 0;
}

static bool precompiled_passes_cut(const struct normalizer_step *step, struct cut *cut)
{
    /* Origins that lag would have to do so across the cut. */
    if (cut->needs_exact_origins || cut->before_left == NO_CHARACTER ||
        cut->after_right == NO_CHARACTER)
        return false;

    /* Both must be graphemes of their own. Whether a joiner joins depends on what precedes it. */
    const int32_t zero_width_joiner = 0x200D;
    return cut->before_left != zero_width_joiner && cut->left != zero_width_joiner &&
           utf8proc_grapheme_break(cut->before_left, cut->left) &&
           utf8proc_grapheme_break(cut->left, cut->right) &&
           utf8proc_grapheme_break(cut->right, cut->after_right) &&
           map_edge(step->charsmap, &cut->left, true) &&
           map_edge(step->charsmap, &cut->right, false);
}

/* `out` has room for as many bytes as `text` has. */
static bool decode_base64(struct text text, uint8_t *out, size_t *length)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

    while (text.length > 0 && text.bytes[text.length - 1] == '=')
        text.length--;

    uint32_t bits = 0;
    *length = 0;
    for (size_t i = 0; i < text.length; i++) {
        const char *digit = memchr(digits, text.bytes[i], sizeof digits - 1);
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - digits);
        if (i % 4 != 0)
            out[(*length)++] = (uint8_t)(bits >> (6 - 2 * (i % 4)));
    }
    return true;
}

static enum status parse_charsmap(struct charsmap *map, const uint8_t *bytes, size_t length,
                                  struct error *err)
{
    const size_t header_bytes = 4;
    if (length < header_bytes || load_u32(bytes) > length - header_bytes)
        return fail(err, ST_INVALID, "\"precompiled_charsmap\" is truncated");

    size_t array_bytes = load_u32(bytes);
    map->units = bytes + header_bytes;
    map->unit_count = array_bytes / 4;
    struct text replacements = {(const char *)map->units + array_bytes,
                                length - header_bytes - array_bytes};
    if (utf8_valid_length(replacements.bytes, replacements.length) < replacements.length)
        return fail(err, ST_INVALID, "\"precompiled_charsmap\" holds invalid UTF-8");
    map->replacements = replacements;

    for (int i = 0; i < ASCII_COUNT; i++)
        map->keeps[i] = i != '\r' && !look_up(map, (struct text){&(char){(char)i}, 1}).bytes;
    return ST_OK;
}

enum status precompiled_load(struct tokenizer_loader *loader, const json_t *spec,
                             struct normalizer_step *step)
{
    TRY(spec_require(loader, spec, "precompiled_charsmap", JSON_STRING, &spec));

    /* Zeroed, and longer than what is decoded, so that the last replacement ends. */
    struct text encoded = spec_string(spec);
    uint8_t *bytes = arena_calloc(loader->arena, encoded.length + 1, 1);
    struct charsmap *map = ARENA_NEW(loader->arena, struct charsmap, 1);
    if (!bytes || !map)
        return arena_fail(loader->arena, loader->err);

    size_t length;
    if (!decode_base64(encoded, bytes, &length))
        return fail(loader->err, ST_INVALID, "\"precompiled_charsmap\" is not base64");
    TRY(parse_charsmap(map, bytes, length, loader->err));

    *step = (struct normalizer_step){
        .run = run_precompiled, .passes_cut = precompiled_passes_cut, .charsmap = map};
    return ST_OK;
}
