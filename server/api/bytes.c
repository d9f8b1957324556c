#include "server/api/bytes.h"

#include <inttypes.h>
#include <string.h>

/* Moves the first element of `rest` into `out`. Returns false if it is cut short. */
static bool take_element(struct text *rest, struct text *out)
{
    uint32_t length;
    if (rest->length < sizeof length)
        return false;
    memcpy(&length, rest->bytes, sizeof length);
    if (length > rest->length - sizeof length)
        return false;

    *out = (struct text){rest->bytes + sizeof length, length};
    *rest = (struct text){out->bytes + length, rest->length - sizeof length - length};
    return true;
}

enum status bytes_unpack(struct text packed, const struct shape *shape, struct arena *arena,
                         struct tensor *out, struct error *err)
{
    int64_t count = shape_elements(shape);
    if ((uint64_t)count > packed.length / sizeof(uint32_t))
        return fail(err, ST_INVALID,
                    "BYTES %s takes at least %" PRId64 " bytes, a 4-byte length before each "
                    "element, but the binary data has %zu",
                    shape_text(shape).text, 4 * count, packed.length);

    struct text *elements = ARENA_NEW(arena, struct text, (size_t)count);
    if (!elements)
        return arena_fail(arena, err);

    struct text rest = packed;
    for (int64_t i = 0; i < count; i++)
        if (!take_element(&rest, &elements[i]))
            return fail(err, ST_INVALID,
                        "element %" PRId64 " runs past the %zu bytes of binary data; each element "
                        "of BYTES has a 4-byte little-endian length before it",
                        i, packed.length);
    if (rest.length > 0)
        return fail(err, ST_INVALID, "BYTES %s ends after %zu bytes, but the binary data has %zu",
                    shape_text(shape).text, packed.length - rest.length, packed.length);

    *out = tensor_dense(elements, DT_BYTES, shape);
    return ST_OK;
}
