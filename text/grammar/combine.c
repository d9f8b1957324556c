/* combine.c: turns schemas into values and rules.
 *
 * A value must satisfy a set of schemas at once: one, its parts, and what it refers to. Each choice
 * among them is taken in turn, which leaves sets of plain assertions, the leaves. A leaf gives one
 * rule for each type that all its schemas allow, and its items and members are sets again. Sets are
 * remembered, so a recursive schema ends in a cycle of rules. */
#include "base/utf8.h"
#include "text/grammar/numbers.h"
#include "text/grammar/rule.h"

#define MAX_CONJUNCTS 64

struct schema_set {
    size_t count;
    const struct json_schema *items[MAX_CONJUNCTS];
};

struct combination {
    const struct json_schema **schemas;
    size_t count;
    struct grammar_value value;
};

static enum status set_add(struct grammar_builder *builder, struct schema_set *set,
                           const struct json_schema *schema)
{
    TRY(work_spend(&builder->work, 1 + set->count / 4));
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i] == schema)
            return ST_OK;
    if (!schema)
        return ST_OK;
    if (set->count == MAX_CONJUNCTS)
        return work_refuse(&builder->work);

    set->items[set->count++] = schema;
    for (size_t i = 0; i < schema->parts.count; i++)
        TRY(set_add(builder, set, schema->parts.items[i]));
    return ST_OK;
}

static size_t set_bytes(const struct schema_set *set)
{
    return set->count * sizeof(const struct json_schema *);
}

static bool has_set(const void *entry, const void *key)
{
    const struct combination *combination = entry;
    const struct schema_set *set = key;
    return combination->count == set->count &&
           memcmp(combination->schemas, set->items, set_bytes(set)) == 0;
}

static enum status remember(struct grammar_builder *builder, struct table *table,
                            const struct schema_set *set, struct combination **out, bool *is_new)
{
    struct grammar_work *work = &builder->work;
    TRY(work_spend(work, 16 + set->count));
    uint64_t hash = hash_bytes(0, set->items, set_bytes(set));
    *out = table_find(table, hash, has_set, set);
    *is_new = !*out;
    if (*out)
        return ST_OK;

    TRY(WORK_NEW(work, arena, *out, 1));
    TRY(WORK_NEW(work, arena, (*out)->schemas, set->count));
    memcpy((*out)->schemas, set->items, set_bytes(set));
    (*out)->count = set->count;
    (*out)->value.height = UNREACHABLE;
    return table_add(table, &work->arena, hash, *out) ? ST_OK : fail_no_memory(work->err);
}

/* The value gets its rules later. */
static enum status value_for(struct grammar_builder *builder, const struct schema_set *set,
                             const struct grammar_value **out)
{
    struct combination *combination;
    bool is_new;
    TRY(remember(builder, &builder->known_values, set, &combination, &is_new));
    *out = &combination->value;
    if (!is_new)
        return ST_OK;
    return WORK_APPEND(&builder->work, arena, builder->values, builder->value_count, combination);
}

static struct count_range narrowed(struct count_range a, struct count_range b)
{
    return (struct count_range){MAX(a.least, b.least), MIN(a.most, b.most)};
}

static enum status add_text(struct grammar_builder *builder, struct grammar_value *value,
                            enum rule_kind kind, const struct dfa *dfa, struct count_range length)
{
    const struct grammar_rule *rule;
    TRY(rule_for_text(builder, kind, dfa, length, &rule));
    return value_add_rule(builder, value, rule);
}

static enum status add_literals(struct grammar_builder *builder, unsigned types,
                                struct grammar_value *value)
{
    static const char *const patterns[] = {"^null$", "^false$", "^true$"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (!(types & TYPE_NULL << i))
            continue;
        const struct dfa *dfa;
        TRY(schema_pattern(&builder->reader, text_of(patterns[i]), &dfa));
        TRY(add_text(builder, value, RULE_ATOM, dfa, ANY_LENGTH));
    }
    return ST_OK;
}

static enum status add_number(struct grammar_builder *builder, const struct schema_set *leaf,
                              unsigned types, struct grammar_value *value)
{
    const struct dfa *dfa = NULL, *syntax = NULL;
    bool is_listed = false;
    for (size_t i = 0; i < leaf->count; i++) {
        TRY(dfa_intersect(&builder->work, &dfa, leaf->items[i]->numbers));
        is_listed |= leaf->items[i]->listed_numbers.count > 0;
    }

    const char *pattern = !(types & TYPE_FRACTION) ? INTEGER_PATTERN
                          : is_listed              ? NULL
                          : dfa                    ? DECIMAL_PATTERN
                                                   : NUMBER_PATTERN;
    if (pattern)
        TRY(schema_pattern(&builder->reader, text_of(pattern), &syntax));
    TRY(dfa_intersect(&builder->work, &dfa, syntax));
    return add_text(builder, value, RULE_ATOM, dfa, ANY_LENGTH);
}

static enum status add_string(struct grammar_builder *builder, const struct schema_set *leaf,
                              struct grammar_value *value)
{
    const struct dfa *dfa = NULL;
    struct count_range length = ANY_LENGTH;
    for (size_t i = 0; i < leaf->count; i++) {
        TRY(dfa_intersect(&builder->work, &dfa, leaf->items[i]->strings));
        length = narrowed(length, leaf->items[i]->length);
    }
    if (!dfa)
        TRY(schema_pattern(&builder->reader, text_of(""), &dfa));
    return add_text(builder, value, RULE_STRING, dfa, length);
}

static enum status add_array(struct grammar_builder *builder, const struct schema_set *leaf,
                             struct grammar_value *value)
{
    struct grammar_rule *rule;
    TRY(rule_create(builder, RULE_ARRAY, &rule));
    struct array_rule *array = &rule->array;
    *array = (struct array_rule){.count = ANY_LENGTH};
    for (size_t i = 0; i < leaf->count; i++) {
        array->prefix_count = MAX(array->prefix_count, (uint32_t)leaf->items[i]->prefix.count);
        array->count = narrowed(array->count, leaf->items[i]->item_count);
    }

    TRY(WORK_NEW(&builder->work, arena, array->items, array->prefix_count + 1));
    for (uint32_t index = 0; index <= array->prefix_count; index++) {
        struct schema_set set = {0};
        for (size_t i = 0; i < leaf->count; i++) {
            const struct json_schema *schema = leaf->items[i];
            TRY(set_add(builder, &set,
                        index < schema->prefix.count ? schema->prefix.items[index]
                                                     : schema->items));
        }
        TRY(value_for(builder, &set, &array->items[index]));
    }
    return value_add_rule(builder, value, rule);
}

/* Whether one of the leaf's first `count` schemas passes the test. */
static bool any_of(const struct schema_set *leaf, size_t count,
                   bool (*test)(const struct json_schema *, const char *), const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (test(leaf->items[i], name))
            return true;
    return false;
}

static enum status add_member(struct grammar_builder *builder, const struct schema_set *leaf,
                              const char *name, struct object_rule *object)
{
    struct member_rule member = {.name = name, .hash = EMPTY_KEY_HASH};
    for (size_t at = 0; name[at];)
        member.hash = key_hash_add(member.hash, utf8_next(name, &at));
    member.next_required =
        any_of(leaf, leaf->count, schema_requires, name) ? object->count : NO_LIMIT;

    struct schema_set set = {0};
    for (size_t i = 0; i < leaf->count; i++)
        TRY(set_add(builder, &set, schema_of_member(leaf->items[i], name)));
    TRY(value_for(builder, &set, &member.value));
    TRY(rule_for_word(builder, RULE_STRING, text_of(name), &member.key));
    return WORK_APPEND(&builder->work, arena, object->members, object->count, member);
}

/* The declared properties in their order, and then those that are only required. */
static enum status add_members(struct grammar_builder *builder, const struct schema_set *leaf,
                               struct object_rule *object)
{
    for (size_t i = 0; i < leaf->count; i++) {
        TRY(work_spend(&builder->work, 16 * leaf->count * leaf->items[i]->property_count));
        for (size_t j = 0; j < leaf->items[i]->property_count; j++) {
            const char *name = leaf->items[i]->properties[j].name;
            if (!any_of(leaf, i, schema_declares, name))
                TRY(add_member(builder, leaf, name, object));
        }
    }
    for (size_t i = 0; i < leaf->count; i++) {
        const struct string_list *required = &leaf->items[i]->required;
        TRY(work_spend(&builder->work, 16 * leaf->count * required->count));
        for (size_t j = 0; j < required->count; j++) {
            const char *name = required->items[j];
            if (!any_of(leaf, leaf->count, schema_declares, name) &&
                !any_of(leaf, i, schema_requires, name) &&
                (j == 0 || strcmp(required->items[j - 1], name) != 0))
                TRY(add_member(builder, leaf, name, object));
        }
    }
    return ST_OK;
}

/* Where properties are listed, others are written only if the schema asks for them. */
static enum status describe_others(struct grammar_builder *builder, const struct schema_set *leaf,
                                   struct member_rule *others)
{
    static const struct grammar_value nothing = {.height = UNREACHABLE};
    struct schema_set set = {0};
    bool lists_properties = false;
    for (size_t i = 0; i < leaf->count; i++) {
        TRY(set_add(builder, &set, leaf->items[i]->additional));
        lists_properties |= leaf->items[i]->lists_properties;
    }

    /* Our own reader, which tool calls go through, takes no U+0000 in a key. */
    const struct dfa *dfa;
    TRY(schema_pattern(&builder->reader, text_of("^[^\\0]*$"), &dfa));
    TRY(rule_for_text(builder, RULE_STRING, dfa, ANY_LENGTH, &others->key));
    others->value = &nothing;
    return lists_properties && set.count == 0 ? ST_OK : value_for(builder, &set, &others->value);
}

static enum status add_object(struct grammar_builder *builder, const struct schema_set *leaf,
                              struct grammar_value *value)
{
    struct grammar_rule *rule;
    TRY(rule_create(builder, RULE_OBJECT, &rule));
    struct object_rule *object = &rule->object;
    *object = (struct object_rule){0};
    TRY(add_members(builder, leaf, object));

    struct member_rule others = {.next_required = object->count};
    TRY(describe_others(builder, leaf, &others));
    TRY(WORK_APPEND(&builder->work, arena, object->members, object->count, others));
    object->count--;

    for (struct member_rule *member = object->members + object->count; member > object->members;
         member--)
        member[-1].next_required = MIN(member[-1].next_required, member->next_required);
    return value_add_rule(builder, value, rule);
}

static enum status compile_leaf(struct grammar_builder *builder, const struct schema_set *leaf,
                                struct grammar_value *value)
{
    unsigned types = TYPE_ANY, concerns = 0;
    for (size_t i = 0; i < leaf->count; i++) {
        types &= leaf->items[i]->types;
        concerns |= leaf->items[i]->concerns;
    }

    /* Whoever gives `properties` and no `type` still wants an object. */
    if (types == TYPE_ANY && concerns)
        types = concerns;

    TRY(add_literals(builder, types, value));
    if (types & TYPE_NUMBER)
        TRY(add_number(builder, leaf, types, value));
    if (types & TYPE_STRING)
        TRY(add_string(builder, leaf, value));
    if (types & TYPE_ARRAY)
        TRY(add_array(builder, leaf, value));
    return types & TYPE_OBJECT ? add_object(builder, leaf, value) : ST_OK;
}

static enum status add_leaf(struct grammar_builder *builder, const struct schema_set *set,
                            struct grammar_value *value)
{
    struct schema_set leaf = {0};
    for (size_t i = 0; i < set->count; i++)
        if (set->items[i]->types != TYPE_ANY || set->items[i]->concerns)
            leaf.items[leaf.count++] = set->items[i];

    struct combination *known;
    bool is_new;
    TRY(remember(builder, &builder->known_leaves, &leaf, &known, &is_new));
    if (is_new)
        TRY(compile_leaf(builder, &leaf, &known->value));
    for (size_t i = 0; i < known->value.count; i++)
        TRY(value_add_rule(builder, value, known->value.rules[i]));
    return ST_OK;
}

/* Takes each choice of the schemas from `index` on. */
static enum status branch(struct grammar_builder *builder, struct schema_set *set, size_t index,
                          struct grammar_value *value)
{
    while (index < set->count && set->items[index]->choices.count == 0)
        index++;
    if (index == set->count)
        return add_leaf(builder, set, value);

    const struct schema_list *choices = &set->items[index]->choices;
    size_t count = set->count;
    for (size_t i = 0; i < choices->count; i++) {
        TRY(set_add(builder, set, choices->items[i]));
        TRY(branch(builder, set, index + 1, value));
        set->count = count;
    }
    return ST_OK;
}

static uint32_t height_of_rule(struct grammar_work *work, const struct grammar_rule *rule)
{
    uint32_t inside = 0;
    if (rule->kind == RULE_ARRAY) {
        const struct array_rule *array = &rule->array;
        inside = array->count.least > array->count.most ? UNREACHABLE : 0;
        for (uint32_t i = 0; i < array->count.least && i <= array->prefix_count; i++, work->steps++)
            inside = MAX(inside, array->items[i]->height);
    } else if (rule->kind == RULE_OBJECT) {
        for (uint32_t i = 0; i < rule->object.count; i++, work->steps++)
            if (rule->object.members[i].next_required == i)
                inside = MAX(inside, rule->object.members[i].value->height);
    } else {
        return rule->height;
    }
    return MIN(inside + 1, UNREACHABLE);
}

/* Heights start out unreachable and fall, so what only an endless value satisfies stays so. */
static enum status settle_heights(struct grammar_builder *builder)
{
    for (bool has_fallen = true; has_fallen;) {
        has_fallen = false;
        for (uint32_t i = builder->settled_rule_count; i < builder->rule_count; i++) {
            TRY(work_spend(&builder->work, 1));
            builder->rules[i]->height = height_of_rule(&builder->work, builder->rules[i]);
        }
        for (uint32_t i = builder->settled_value_count; i < builder->value_count; i++) {
            struct grammar_value *value = &builder->values[i]->value;
            TRY(work_spend(&builder->work, 1 + value->count));
            for (size_t j = 0; j < value->count; j++) {
                has_fallen |= value->rules[j]->height < value->height;
                value->height = MIN(value->height, value->rules[j]->height);
            }
        }
    }
    builder->settled_rule_count = builder->rule_count;
    builder->settled_value_count = builder->value_count;
    return ST_OK;
}

enum status grammar_compile(struct grammar_builder *builder, const struct json_tree *tree,
                            bool must_be_object, const struct grammar_value **out)
{
    const struct json_schema *schema;
    struct json_schema *object = NULL;
    TRY(schema_read(&builder->reader, tree, &schema));
    if (must_be_object)
        TRY(schema_create(&builder->reader, TYPE_OBJECT, &object));

    struct schema_set set = {0};
    TRY(set_add(builder, &set, schema));
    TRY(set_add(builder, &set, object));
    TRY(value_for(builder, &set, out));

    for (uint32_t i = builder->settled_value_count; i < builder->value_count; i++) {
        struct combination *combination = builder->values[i];
        set.count = combination->count;
        memcpy(set.items, combination->schemas, set_bytes(&set));
        TRY(branch(builder, &set, 0, &combination->value));
    }
    TRY(settle_heights(builder));

    if ((*out)->height == UNREACHABLE)
        return fail(builder->work.err, ST_INVALID, "no %s that can be written satisfies it",
                    must_be_object ? "object" : "value");
    return ST_OK;
}
