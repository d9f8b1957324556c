#include "formats/pbtxt.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/log.h"
#include "base/macros.h"
#include "formats/pbtxt_scanner.h"

#define MAX_DEPTH 64
#define MAX_TEXT_BYTES (4 * MIB)

struct pbtxt_place {
    struct pbtxt_place *next;
    const void *part;
    const char *at;
};

struct pbtxt_parser {
    struct pbtxt *document;
    struct scanner scanner;
    bool is_json;
    struct error *err;
};

/* What any field can hold. */
union scalar {
    int32_t int32;
    uint32_t uint32;
    int64_t int64;
    uint64_t uint64;
    float real;
    const void *pointer;
};

/* Places */

static void blame_at(const struct pbtxt *document, const char *at, struct error *err)
{
    size_t line = 1, column = 1;
    for (const char *before = document->text.bytes; before < at; before++) {
        bool ends_line = *before == '\n' || (*before == '\r' && before[1] != '\n');
        line += ends_line;
        column = ends_line ? 1 : column + ((*before & 0xC0) != 0x80);
    }
    error_prefix(err, "%s:%zu:%zu", document->origin, line, column);
}

static const struct pbtxt_place *place_of(const struct pbtxt *document, const void *part)
{
    const struct pbtxt_place *place = document->places;
    while (place && place->part != part)
        place = place->next;
    return place;
}

bool pbtxt_gave(const struct pbtxt *document, const void *member)
{
    return place_of(document, member) != NULL;
}

void pbtxt_blame(const struct pbtxt *document, const void *part, struct error *err)
{
    const struct pbtxt_place *place = place_of(document, part);
    if (place)
        blame_at(document, place->at, err);
    else
        error_prefix(err, "%s", document->origin);
}

static enum status note_place(struct pbtxt_parser *parser, const void *part)
{
    struct pbtxt *document = parser->document;
    struct pbtxt_place *place = ARENA_NEW(document->arena, struct pbtxt_place, 1);
    if (!place)
        return arena_fail(document->arena, parser->err);

    *place = (struct pbtxt_place){document->places, part, parser->scanner.start};
    document->places = place;
    return ST_OK;
}

/* Tokens */

static enum status advance(struct pbtxt_parser *parser)
{
    return scanner_advance(&parser->scanner, parser->err);
}

static enum status expected(const struct pbtxt_parser *parser, const char *what)
{
    return scanner_expected(&parser->scanner, what, parser->err);
}

/* Moves past the current token if it is one of these marks. */
static enum status skip_mark(struct pbtxt_parser *parser, const char *marks)
{
    const struct scanner *scanner = &parser->scanner;
    return scanner->kind == SYMBOL_MARK && strchr(marks, *scanner->start) ? advance(parser) : ST_OK;
}

static bool is_at_word(const struct pbtxt_parser *parser)
{
    enum symbol_kind kind = parser->scanner.kind;
    return kind == SYMBOL_WORD || (kind == SYMBOL_STRING && parser->is_json);
}

/* The mark that closes the one at hand, or NUL. */
static char closer_of(const struct scanner *scanner)
{
    static const char pairs[] = "{}<>[]";
    for (const char *pair = pairs; *pair; pair += 2)
        if (scanner_is_at(scanner, pair[0]))
            return pair[1];
    return '\0';
}

/* Scalars */

static enum status read_integer(struct pbtxt_parser *parser, ProtobufCType type, union scalar *out)
{
    bool is_signed = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_INT64;
    bool is_narrow = type == PROTOBUF_C_TYPE_INT32 || type == PROTOBUF_C_TYPE_UINT32;
    const char *text = parser->scanner.text;

    char *end;
    errno = 0;
    union scalar wide = {.uint64 = is_signed ? (uint64_t)strtoll(text, &end, 0)
                                             : strtoull(text, &end, 0)};
    bool fits = !is_narrow || (is_signed ? wide.int64 == (int32_t)wide.int64
                                         : wide.uint64 == (uint32_t)wide.uint64);
    if (!is_at_word(parser) || end == text || *end || errno || !fits ||
        (!is_signed && strchr(text, '-')))
        return expected(parser, is_signed ? "an integer" : "an integer from 0 up");

    *out = is_narrow ? (union scalar){.uint32 = (uint32_t)wide.uint64} : wide;
    return ST_OK;
}

static enum status read_float(struct pbtxt_parser *parser, union scalar *out)
{
    if (!is_at_word(parser))
        return expected(parser, "a number");

    const char *text = parser->scanner.text;
    char *end;
    out->real = strtof(text, &end);
    if (end == text || (*end && strcasecmp(end, "f") != 0) || !isfinite(out->real))
        return expected(parser, "a finite number");
    return ST_OK;
}

static enum status read_bool(struct pbtxt_parser *parser, union scalar *out)
{
    static const char *const words[] = {"false", "true", "f", "t", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words) && is_at_word(parser); i++) {
        if (strcasecmp(parser->scanner.text, words[i]) == 0) {
            out->int32 = (int32_t)(i % 2);
            return ST_OK;
        }
    }
    return expected(parser, "true or false");
}

static enum status read_enum(struct pbtxt_parser *parser, const ProtobufCEnumDescriptor *type,
                             union scalar *out)
{
    const char *text = parser->scanner.text;
    const ProtobufCEnumValue *value =
        read_integer(parser, PROTOBUF_C_TYPE_INT32, out) == ST_OK
            ? protobuf_c_enum_descriptor_get_value(type, out->int32)
            : protobuf_c_enum_descriptor_get_value_by_name(type, text);
    if (value) {
        out->int32 = value->value;
        return ST_OK;
    }

    struct error choices = {"one of"};
    for (size_t i = 0; i < type->n_values; i++)
        error_append(&choices, " %s", type->values[i].name);
    return expected(parser, choices.text);
}

static enum status read_scalar(struct pbtxt_parser *parser, const ProtobufCFieldDescriptor *field,
                               union scalar *out)
{
    if (field->type == PROTOBUF_C_TYPE_STRING && parser->scanner.kind != SYMBOL_STRING)
        return expected(parser, "a string in quotes");

    if (field->type == PROTOBUF_C_TYPE_STRING)
        out->pointer = parser->scanner.text;
    else if (field->type == PROTOBUF_C_TYPE_BOOL)
        TRY(read_bool(parser, out));
    else if (field->type == PROTOBUF_C_TYPE_FLOAT)
        TRY(read_float(parser, out));
    else if (field->type == PROTOBUF_C_TYPE_ENUM)
        TRY(read_enum(parser, field->descriptor, out));
    else
        TRY(read_integer(parser, field->type, out));
    return advance(parser);
}

static size_t scalar_bytes(ProtobufCType type)
{
    if (type == PROTOBUF_C_TYPE_STRING || type == PROTOBUF_C_TYPE_MESSAGE)
        return sizeof(void *);
    return type == PROTOBUF_C_TYPE_INT64 || type == PROTOBUF_C_TYPE_UINT64 ? 8 : 4;
}

/* Fields that the schema has */

static enum status read_fields(struct pbtxt_parser *parser, ProtobufCMessage *message, char closer);

static void *member_at(ProtobufCMessage *message, unsigned offset)
{
    return (char *)message + offset;
}

static enum status store(struct pbtxt_parser *parser, ProtobufCMessage *message,
                         const ProtobufCFieldDescriptor *field, union scalar value)
{
    size_t size_bytes = scalar_bytes(field->type);
    void *member = member_at(message, field->offset);
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
            *(uint32_t *)member_at(message, field->quantifier_offset) = field->id;
        memcpy(member, &value, size_bytes);
        return ST_OK;
    }

    size_t *count = member_at(message, field->quantifier_offset);
    char *array;
    memcpy(&array, member, sizeof array);
    if (!(array = arena_grow(parser->document->arena, array, *count, size_bytes)))
        return arena_fail(parser->document->arena, parser->err);

    memcpy(array + (*count)++ * size_bytes, &value, size_bytes);
    memcpy(member, &array, sizeof array);
    return ST_OK;
}

/* Gives the field a new, empty message. */
static enum status add_message(struct pbtxt_parser *parser, ProtobufCMessage *parent,
                               const ProtobufCFieldDescriptor *field, ProtobufCMessage **out)
{
    const ProtobufCMessageDescriptor *type = field->descriptor;
    if (!(*out = arena_alloc(parser->document->arena, type->sizeof_message)))
        return arena_fail(parser->document->arena, parser->err);

    protobuf_c_message_init(type, *out);
    TRY(note_place(parser, *out));
    return store(parser, parent, field, (union scalar){.pointer = *out});
}

static enum status read_value(struct pbtxt_parser *parser, ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field)
{
    if (field->type != PROTOBUF_C_TYPE_MESSAGE) {
        union scalar value = {0};
        TRY(read_scalar(parser, field, &value));
        return store(parser, message, field, value);
    }

    char closer = closer_of(&parser->scanner);
    if (!closer || closer == ']')
        return expected(parser, "'{'");

    ProtobufCMessage *inner;
    TRY(add_message(parser, message, field, &inner));
    TRY(advance(parser));
    return read_fields(parser, inner, closer);
}

static enum status read_list(struct pbtxt_parser *parser, ProtobufCMessage *message,
                             const ProtobufCFieldDescriptor *field)
{
    TRY(advance(parser));
    while (!scanner_is_at(&parser->scanner, ']')) {
        TRY(read_value(parser, message, field));
        if (!scanner_is_at(&parser->scanner, ',') && !scanner_is_at(&parser->scanner, ']'))
            return expected(parser, "',' or ']'");
        TRY(skip_mark(parser, ","));
    }
    return advance(parser);
}

bool pbtxt_is_map(const ProtobufCFieldDescriptor *field)
{
    const ProtobufCMessageDescriptor *type = field->descriptor;
    return field->type == PROTOBUF_C_TYPE_MESSAGE && type->n_fields == 2 &&
           strcmp(type->fields[0].name, "key") == 0;
}

static enum status read_json_map(struct pbtxt_parser *parser, ProtobufCMessage *message,
                                 const ProtobufCFieldDescriptor *field)
{
    TRY(advance(parser));
    while (!scanner_is_at(&parser->scanner, '}')) {
        ProtobufCMessage *entry;
        TRY(add_message(parser, message, field, &entry));
        for (size_t i = 0; i < 2; i++) {
            TRY(read_value(parser, entry, &entry->descriptor->fields[i]));
            TRY(skip_mark(parser, i == 0 ? ":" : ","));
        }
    }
    return advance(parser);
}

/* `seen` has a bit for each field of the message that has had its value. */
static enum status read_field(struct pbtxt_parser *parser, ProtobufCMessage *message,
                              const ProtobufCFieldDescriptor *field, uint64_t *seen)
{
    uint64_t bit = UINT64_C(1) << (field - message->descriptor->fields);
    bool is_repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
    if (!is_repeated && *seen & bit)
        return fail(parser->err, ST_INVALID, "%s is given twice", field->name);
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF &&
        *(uint32_t *)member_at(message, field->quantifier_offset) != 0)
        return fail(parser->err, ST_INVALID, "%s rules out the field before it", field->name);
    *seen |= bit;

    TRY(note_place(parser, member_at(message, field->offset)));
    TRY(advance(parser));
    TRY(skip_mark(parser, ":"));

    const struct scanner *scanner = &parser->scanner;
    if (parser->is_json && scanner->kind == SYMBOL_WORD && strcmp(scanner->text, "null") == 0)
        return advance(parser);
    if (parser->is_json && pbtxt_is_map(field) && scanner_is_at(scanner, '{'))
        return read_json_map(parser, message, field);
    if (is_repeated && scanner_is_at(scanner, '['))
        return read_list(parser, message, field);
    return read_value(parser, message, field);
}

/* Fields that it lacks */

/* JSON may spell "max_batch_size" as "maxBatchSize". */
static bool is_named(const struct pbtxt_parser *parser, const char *name)
{
    const char *given = parser->scanner.text;
    for (; *name; name++, given++) {
        if (parser->is_json && *name == '_' && *given == toupper((unsigned char)name[1]))
            name++;
        else if (*name != *given)
            return false;
    }
    return *given == '\0';
}

/* Counts the tokens of the value, so that `[]` can be told from something. */
static enum status skip_value(struct pbtxt_parser *parser, int depth, size_t *count)
{
    char closer = closer_of(&parser->scanner);
    if (depth > MAX_DEPTH)
        return fail(parser->err, ST_INVALID, "the nesting is over %d deep", MAX_DEPTH);
    if (!closer && parser->scanner.kind != SYMBOL_WORD && parser->scanner.kind != SYMBOL_STRING)
        return expected(parser, depth > 0 ? "a value or a closing bracket" : "a value");

    *count += closer != ']';
    TRY(advance(parser));
    while (closer && !scanner_is_at(&parser->scanner, closer)) {
        TRY(skip_value(parser, depth + 1, count));
        TRY(skip_mark(parser, ":,;"));
    }
    return closer ? advance(parser) : ST_OK;
}

static enum status skip_stranger(struct pbtxt_parser *parser,
                                 const ProtobufCMessageDescriptor *type)
{
    const struct pbtxt_stranger *stranger = parser->document->strangers;
    while (stranger->name && !is_named(parser, stranger->name))
        stranger++;
    if (!stranger->name)
        return fail(parser->err, ST_INVALID, "%s has no field '%.60s'", type->short_name,
                    parser->scanner.text);

    const char *start = parser->scanner.start;
    size_t count = 0;
    TRY(advance(parser));
    TRY(skip_mark(parser, ":"));
    TRY(skip_value(parser, 0, &count));

    if (count > 0 && stranger->refusal) {
        parser->scanner.start = start;
        return fail(parser->err, ST_UNSUPPORTED, "%s: %s", stranger->name, stranger->refusal);
    }
    if (count > 0 && parser->document->warns) {
        struct error warning;
        error_set(&warning, "%s means nothing to tensord, and is skipped", stranger->name);
        blame_at(parser->document, start, &warning);
        log_warning("%s", warning.text);
    }
    return ST_OK;
}

/* Messages. No schema that we read is recursive, so its depth bounds ours. */

/* Up to and past `closer`; NUL stands for the end of the text. */
static enum status read_fields(struct pbtxt_parser *parser, ProtobufCMessage *message, char closer)
{
    const ProtobufCMessageDescriptor *type = message->descriptor;
    uint64_t seen = 0;

    while (closer ? !scanner_is_at(&parser->scanner, closer) : parser->scanner.kind != SYMBOL_END) {
        if (!is_at_word(parser))
            return expected(parser,
                            closer ? "a field's name or a closing brace" : "a field's name");

        size_t index = 0;
        while (index < type->n_fields && !is_named(parser, type->fields[index].name))
            index++;
        TRY(index < type->n_fields ? read_field(parser, message, &type->fields[index], &seen)
                                   : skip_stranger(parser, type));
        TRY(skip_mark(parser, ",;"));
    }
    return advance(parser);
}

static enum status read_document(struct pbtxt_parser *parser, ProtobufCMessage *message)
{
    TRY(advance(parser));
    parser->is_json = scanner_is_at(&parser->scanner, '{');
    if (!parser->is_json)
        return read_fields(parser, message, '\0');

    TRY(advance(parser));
    TRY(read_fields(parser, message, '}'));
    return parser->scanner.kind == SYMBOL_END ? ST_OK : expected(parser, "the end");
}

enum status pbtxt_read(struct pbtxt *document, ProtobufCMessage *message, struct error *err)
{
    struct text text = document->text;
    if (text.length > MAX_TEXT_BYTES)
        return fail(err, ST_TOO_LARGE, "%s has %zu bytes, over the limit of %zu", document->origin,
                    text.length, MAX_TEXT_BYTES);

    struct pbtxt_parser parser = {
        .document = document,
        .scanner = {.at = text.bytes, .end = text.bytes + text.length, .arena = document->arena},
        .err = err,
    };
    enum status status = read_document(&parser, message);
    if (status != ST_OK)
        blame_at(document, parser.scanner.start, err);
    return status;
}
