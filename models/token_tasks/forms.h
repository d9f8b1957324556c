/* forms.h: the text models that find things among a text's tokens. token_task.h tells how.
 *
 * Each gives a table, with an output for each column. The first is `text_index`, which tells whose
 * a row is. Places in a text count characters. docs/tasks.md lists the parameters. */
#pragma once

#include "models/text/draft.h"

/* Their programs give logits [1,S,width]: for each label, or for an answer's start and end. */
extern const struct text_form token_classifier_form, question_answerer_form;

/* Its program takes mask_positions, and gives their logits as the draft's `mask_output`. */
extern const struct text_form mask_filler_form;
