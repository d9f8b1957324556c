/* dict.c: dicts, which keep their keys in the order of insertion. Clients choose those keys, so
 * they are found by a binary search, which has no bad case, and not by a hash. */
#include "text/template/object.h"

/* Keys of different ranks are never equal. */
static int rank_of(struct jinja *jinja, struct object key)
{
    if (!object_is(key, KEY_KINDS))
        object_reject(jinja, key, "a string, a number or none as a key");
    return object_is(key, NUMBER_KINDS) ? OBJECT_INTEGER : key.kind;
}

static int order_keys(struct jinja *jinja, struct object a, struct object b)
{
    int difference = rank_of(jinja, a) - rank_of(jinja, b);
    if (difference != 0 || object_is(a, KIND(NONE) | KIND(UNDEFINED)))
        return difference;
    return objects_order(jinja, a, b);
}

/* Returns whether there were any. */
static bool drop_repeated_keys(struct jinja *jinja, struct dict *dict)
{
    for (size_t i = dict->count; i-- > 1;) {
        uint32_t earlier = dict->order[i - 1];
        uint32_t later = dict->order[i];
        if (order_keys(jinja, dict->keys[earlier], dict->keys[later]) == 0) {
            dict->values[earlier] = dict->values[later];
            dict->keys[later].kind = OBJECT_ABSENT;
        }
    }

    uint32_t old_count = dict->count;
    dict->count = 0;
    for (size_t i = 0; i < old_count; i++)
        if (dict->keys[i].kind != OBJECT_ABSENT) {
            dict->keys[dict->count] = dict->keys[i];
            dict->values[dict->count++] = dict->values[i];
        }
    return dict->count < old_count;
}

static void index_keys(struct jinja *jinja, struct dict *dict)
{
    do {
        struct object keys = object_array(OBJECT_LIST, dict->keys, dict->count);
        dict->order = objects_sort(jinja, keys, order_keys);
    } while (drop_repeated_keys(jinja, dict));
}

static struct dict allocate(struct jinja *jinja, size_t count)
{
    struct object *objects = jinja_alloc(jinja, 2 * count, sizeof *objects);
    return (struct dict){objects, objects + count, .count = (uint32_t)count};
}

struct object dict_make(struct jinja *jinja, const struct object *pairs, size_t pair_count)
{
    struct dict *dict = JINJA_NEW(jinja, struct dict, 1);
    *dict = allocate(jinja, pair_count);
    for (size_t i = 0; i < pair_count; i++) {
        rank_of(jinja, pairs[2 * i]);
        dict->keys[i] = pairs[2 * i];
        dict->values[i] = pairs[2 * i + 1];
    }

    index_keys(jinja, dict);
    return (struct object){OBJECT_DICT, .count = dict->count, .dict = dict};
}

struct object *dict_find(struct jinja *jinja, const struct dict *dict, struct object key)
{
    rank_of(jinja, key);
    for (size_t low = 0, high = dict->count; low < high;) {
        size_t middle = (low + high) / 2;
        int order = order_keys(jinja, key, dict->keys[dict->order[middle]]);
        if (order == 0)
            return &dict->values[dict->order[middle]];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NULL;
}

void dict_set(struct jinja *jinja, struct dict *dict, struct object key, struct object value)
{
    struct object *place = dict_find(jinja, dict, key);
    if (place) {
        *place = value;
        return;
    }

    struct dict larger = allocate(jinja, dict->count + 1);
    memcpy(larger.keys, dict->keys, dict->count * sizeof key);
    memcpy(larger.values, dict->values, dict->count * sizeof value);
    larger.keys[dict->count] = key;
    larger.values[dict->count] = value;
    index_keys(jinja, &larger);
    *dict = larger;
}

struct object dict_pairs(struct jinja *jinja, const struct dict *dict)
{
    struct object *pairs = JINJA_NEW(jinja, struct object, dict->count);
    for (size_t i = 0; i < dict->count; i++)
        pairs[i] = object_tuple(jinja, (struct object[]){dict->keys[i], dict->values[i]}, 2);
    return object_array(OBJECT_LIST, pairs, dict->count);
}
