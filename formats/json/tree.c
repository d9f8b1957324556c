#include "formats/json/tree.h"

#include "formats/json/writer.h"

static enum status read_child(struct json_reader *reader, void *target)
{
    struct json_tree *parent = target;
    const char *key = NULL;
    if (parent->kind == JSON_KIND_OBJECT)
        TRY(json_read_key(reader, &key));

    struct json_tree child;
    TRY(json_read_tree(reader, &child));
    return json_tree_add(reader->arena, parent, key, child)
               ? ST_OK
               : arena_fail(reader->arena, reader->err);
}

static enum status read_spelling(struct json_reader *reader, struct text *out)
{
    const char *begin = reader->at;
    TRY(json_skip(reader));

    size_t length = (size_t)(reader->at - begin);
    *out = (struct text){arena_strndup(reader->arena, begin, length), length};
    return out->bytes ? ST_OK : arena_fail(reader->arena, reader->err);
}

enum status json_read_tree(struct json_reader *reader, struct json_tree *out)
{
    *out = (struct json_tree){.kind = json_peek(reader)};
    switch (out->kind) {
    case JSON_KIND_OBJECT:
        return json_read_members(reader, read_child, out);
    case JSON_KIND_ARRAY:
        return json_read_array(reader, read_child, out);
    case JSON_KIND_STRING:
        return json_read_text(reader, &out->text);
    case JSON_KIND_BOOL:
        return json_read_bool(reader, &out->is_true);
    case JSON_KIND_OTHER:
        return read_spelling(reader, &out->text);
    default:
        return json_skip(reader);
    }
}

const struct json_tree *json_tree_member(const struct json_tree *object, const char *key)
{
    if (!object || object->kind != JSON_KIND_OBJECT)
        return NULL;

    for (size_t i = object->count; i-- > 0;)
        if (strcmp(object->children[i].key, key) == 0)
            return object->children[i].kind == JSON_KIND_NULL ? NULL : &object->children[i];
    return NULL;
}

bool json_tree_is(const struct json_tree *tree, const char *string)
{
    return tree && tree->kind == JSON_KIND_STRING && text_equals(tree->text, string);
}

struct json_tree json_tree_string(struct text text)
{
    return (struct json_tree){.kind = JSON_KIND_STRING, .text = text};
}

bool json_tree_add(struct arena *arena, struct json_tree *parent, const char *key,
                   struct json_tree child)
{
    struct json_tree *children = arena_grow(arena, parent->children, parent->count, sizeof child);
    if (!children)
        return false;

    child.key = key;
    children[parent->count++] = child;
    parent->children = children;
    return true;
}

static void write_children(struct json_writer *json, const struct json_tree *parent)
{
    for (size_t i = 0; i < parent->count; i++)
        json_write_tree(json, parent->children[i].key, &parent->children[i]);
}

void json_write_tree(struct json_writer *json, const char *key, const struct json_tree *tree)
{
    switch (tree->kind) {
    case JSON_KIND_OBJECT:
        json_begin_object(json, key);
        write_children(json, tree);
        json_end_object(json);
        break;
    case JSON_KIND_ARRAY:
        json_begin_array(json, key);
        write_children(json, tree);
        json_end_array(json);
        break;
    case JSON_KIND_STRING:
        json_write_text(json, key, tree->text);
        break;
    case JSON_KIND_BOOL:
        json_write_bool(json, key, tree->is_true);
        break;
    case JSON_KIND_OTHER:
        json_write_verbatim(json, key, tree->text.bytes);
        break;
    default:
        json_write_null(json, key);
    }
}
