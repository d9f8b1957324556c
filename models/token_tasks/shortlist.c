/* shortlist.c: it has room for twice as many as are wanted, and drops the worse half when full. */
#include "models/token_tasks/shortlist.h"

#include <math.h>
#include <stdlib.h>

enum status shortlist_init(struct shortlist *list, size_t wanted, struct arena *arena,
                           struct error *err)
{
    *list = (struct shortlist){ARENA_NEW(arena, struct scored_choice, 2 * wanted), .wanted = wanted,
                               .floor = -INFINITY};
    return list->choices ? ST_OK : arena_fail(arena, err);
}

void shortlist_clear(struct shortlist *list)
{
    list->count = 0;
    list->floor = -INFINITY;
}

static int compare_choices(const void *first, const void *second)
{
    const struct scored_choice *a = first, *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    if (a->first != b->first)
        return a->first < b->first ? -1 : 1;
    return (a->last > b->last) - (a->last < b->last);
}

void shortlist_settle(struct shortlist *list)
{
    qsort(list->choices, list->count, sizeof *list->choices, compare_choices);
    if (list->count >= list->wanted) {
        list->count = list->wanted;
        list->floor = list->choices[list->count - 1].score;
    }
}

void shortlist_offer(struct shortlist *list, struct scored_choice choice)
{
    if (choice.score < list->floor)
        return;

    list->choices[list->count++] = choice;
    if (list->count == 2 * list->wanted)
        shortlist_settle(list);
}
