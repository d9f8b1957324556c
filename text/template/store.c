#include "text/template/store.h"

#define MIN_ROOM_BYTES 64
#define WORD_BITS 64

struct store {
    char *base, *limit; /* all of its memory */
    char *begin, *end;  /* the part in use */
    uint64_t *marks;    /* a bit for each byte from `base` */
};

bool store_is_literal(struct stored_span span, size_t position)
{
    if (!span.store)
        return span.is_literal;

    size_t bit = (size_t)(span.text.bytes - span.store->base) + position;
    return span.store->marks[bit / WORD_BITS] >> bit % WORD_BITS & 1;
}

size_t store_origin_end(struct stored_span span, size_t position)
{
    if (!span.store)
        return span.text.length;

    uint64_t same = store_is_literal(span, position) ? UINT64_MAX : 0;
    while (position < span.text.length) {
        size_t bit = (size_t)(span.text.bytes - span.store->base) + position;
        uint64_t others = (span.store->marks[bit / WORD_BITS] ^ same) >> bit % WORD_BITS;
        if (others)
            return MIN(position + (size_t)__builtin_ctzll(others), span.text.length);
        position += WORD_BITS - bit % WORD_BITS;
    }
    return span.text.length;
}

static void mark(struct store *store, size_t begin, size_t end)
{
    while (begin < end) {
        size_t count = MIN(WORD_BITS - begin % WORD_BITS, end - begin);
        store->marks[begin / WORD_BITS] |= UINT64_MAX >> (WORD_BITS - count) << begin % WORD_BITS;
        begin += count;
    }
}

static void put(struct jinja *jinja, struct store *store, char *place, struct stored_span span)
{
    if (span.text.length == 0)
        return;

    jinja_spend_bytes(jinja, span.text.length);
    memcpy(place, span.text.bytes, span.text.length);
    store->begin = MIN(store->begin, place);
    store->end = MAX(store->end, place + span.text.length);

    size_t offset = (size_t)(place - store->base);
    for (size_t begin = 0, end; begin < span.text.length; begin = end) {
        jinja_spend(jinja, 1);
        end = store_origin_end(span, begin);
        if (store_is_literal(span, begin))
            mark(store, offset + begin, offset + end);
    }
}

/* An empty store, which can take twice the length. */
static struct store *create(struct jinja *jinja, size_t length, bool grows_at_front)
{
    size_t room_bytes = MAX(length, MIN_ROOM_BYTES);
    size_t front_bytes = grows_at_front ? room_bytes : 0;
    size_t size_bytes = front_bytes + length + room_bytes;

    struct store *store = JINJA_NEW(jinja, struct store, 1);
    store->base = jinja_alloc(jinja, size_bytes, 1);
    store->limit = store->base + size_bytes;
    store->begin = store->end = store->base + front_bytes;
    store->marks = JINJA_NEW(jinja, uint64_t, DIV_CEIL(size_bytes, WORD_BITS));
    return store;
}

struct stored_span store_join(struct jinja *jinja, struct stored_span left,
                              struct stored_span right)
{
    size_t length = left.text.length + right.text.length;

    struct store *store = left.store;
    if (store && left.text.bytes + left.text.length == store->end &&
        right.text.length <= (size_t)(store->limit - store->end)) {
        put(jinja, store, store->end, right);
        return (struct stored_span){{left.text.bytes, length}, .store = store};
    }

    store = right.store;
    if (store && right.text.bytes == store->begin &&
        left.text.length <= (size_t)(store->begin - store->base)) {
        put(jinja, store, store->begin - left.text.length, left);
        return (struct stored_span){{store->begin, length}, .store = store};
    }

    store = create(jinja, length, right.store && right.text.length > left.text.length);
    put(jinja, store, store->end, left);
    put(jinja, store, store->end, right);
    return (struct stored_span){{store->begin, length}, .store = store};
}
