/* onnx_ops.c: prints the table of ops in docs/onnx.md, from the importers' own tables. */
#include <stdio.h>

#include "models/onnx/import.h"

int main(void)
{
    printf("| Family | Ops |\n|---|---|\n");
    for (const struct onnx_family *family = onnx_families; family->title; family++) {
        printf("| %s", family->title);
        if (*family->domain)
            printf(" (`%s`)", family->domain);

        for (const struct onnx_op *op = family->ops; op->name; op++)
            printf("%s%s", op == family->ops ? " | " : ", ", op->name);
        printf(" |\n");
    }
    return 0;
}
