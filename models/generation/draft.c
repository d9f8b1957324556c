#include "models/generation/draft.h"

#include "base/macros.h"

/* Fewer tokens than this repeat by chance, and more than that tell nothing new. */
#define SHORTEST_MATCH 3
#define LONGEST_MATCH 12

size_t drafter_guess(const struct drafter *drafter, int32_t *tokens, size_t length, size_t most)
{
    /* The latest of the longest matches. It ends before `source`. */
    size_t longest = 0, source = 0;
    for (size_t end = length - 1; end > 0 && longest < LONGEST_MATCH && most > 0; end--) {
        size_t match = 0;
        while (match < MIN(end, LONGEST_MATCH) &&
               tokens[end - 1 - match] == tokens[length - 1 - match])
            match++;
        if (match > longest) {
            longest = match;
            source = end;
        }
    }

    /* Each miss asks for more evidence, and a longer match earns a longer draft. */
    if (longest < MIN(SHORTEST_MATCH + drafter->misses, LONGEST_MATCH))
        return 0;
    size_t count = longest < LONGEST_MATCH ? MIN(longest - 1, most) : most;

    /* The source may run into the guesses, which then repeat. */
    for (size_t i = 0; i < count; i++)
        tokens[length + i] = tokens[source + i];
    return count;
}
